"""The layout that InfoXLM's trainer reads, and what `corpus` and `tlm` both have to know of that trainer."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from shardmill.errors import InputError, redact
from shardmill.formats.tokens.base import ItemFacts
from shardmill.formats.tokens.binary import BinaryFormat
from shardmill.formats.tokens.fairseq import Fairseq
from shardmill.options.corpus import CorpusOptions
from shardmill.storage import files
from shardmill.storage.publishing import manifest
from shardmill.storage.publishing.output import Claim

if TYPE_CHECKING:
    from shardmill.text.frozen import FrozenTokenizer

# The only data set that it opens in each folder, whichever split it is asked for.
TRAINING_STEM = "train.0"
# The longest sequence that its models take.
POSITIONS = 512
# The contrastive task joins two pairs into one training example.
XLCO_ITEMS_PER_EXAMPLE = 4


class InfoXlm(Fairseq):
    """train.0.bin, train.0.idx and dict.txt, with blocks of sentences for InfoXLM's masked language model."""

    stems = (TRAINING_STEM, "valid.0")
    needs_separator = False
    block_length = POSITIONS

    def claim(self, stems: Iterable[str], packed: bool = False, labelled: bool = False) -> Claim:
        # Unlike fairseq's own tasks, its trainer loads no further files.
        return BinaryFormat.claim(self, stems, packed, labelled)

    def advice(self, options: CorpusOptions, sets: Mapping[str, ItemFacts], repeats: bool) -> tuple[str, list[str]]:
        return "", unreadable_findings(sets[TRAINING_STEM]["longest"], self.dtype, "Leave out --seq_len.")

    def check(self, options: CorpusOptions, warnings: list[str]) -> None:
        if options.valid_fraction:
            warnings.append(
                f"InfoXLM's trainer reads only {TRAINING_STEM}, even for validation, so it will not use valid.0. "
                "fairseq's own masked LM task can use it, with --valid-subset valid.0."
            )


def examples_in(folder: str, tokenizer: "FrozenTokenizer") -> int:
    """How many training examples the folder of --match supplies, or 0 without that option."""
    if not folder:
        return 0
    found = manifest.read_whole(f"{files.absolute(folder)}/{manifest.NAME}")
    if not found or f"{TRAINING_STEM}.idx" not in found["files"]:
        raise InputError(
            f"--match {redact(folder)} holds no output of `tlm` or `corpus --format infoxlm`. Make it first."
        )
    details: dict[str, Any] = dict(found["details"])
    if details["tokenizer"]["vocabulary"] != tokenizer.vocab_size:
        raise InputError(
            f"--match {redact(folder)} was made with {details['tokenizer']['name']}, and this run uses "
            f"{tokenizer.name}. The trainer has one vocabulary, so use one tokenizer for all its folders."
        )
    items: int = details.get(TRAINING_STEM, details)["items"]
    return items // XLCO_ITEMS_PER_EXAMPLE if found["options"].get("layout") == "xlco" else items


def unreadable_findings(longest: int, dtype: str, remedy: str) -> list[str]:
    """`longest` is the longest sequence that the trainer can make of the items."""
    findings = []
    if longest > POSITIONS:
        findings.append(
            f"InfoXLM's trainer will fail on this output: it gets sequences of up to {longest:,} tokens, and its "
            f"models have {POSITIONS} positions. {remedy}"
        )
    if dtype == "<u4":
        findings.append(
            "InfoXLM's trainer cannot open this output, because --legacy stores the ids of a large vocabulary as "
            "uint32. To train with it, leave out --legacy."
        )
    return findings
