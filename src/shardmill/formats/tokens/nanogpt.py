"""The layout that nanoGPT trains on as it is."""

import pickle
import shlex
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Self

from shardmill.errors import InputError, redact
from shardmill.formats.tokens.base import ItemFacts
from shardmill.formats.tokens.binary import BinaryFormat
from shardmill.options.corpus import CorpusOptions
from shardmill.storage import files

if TYPE_CHECKING:
    from shardmill.text.frozen import FrozenTokenizer

# It reads ids as uint16.
_LARGEST_VOCABULARY = 1 << 16
# Without meta.pkl it assumes GPT-2's tokenizer, and only then can its sample.py decode text.
_OWN_VOCABULARY = 50_257
# Its default. Each set must be longer.
_BLOCK_SIZE = 1024


class NanoGpt(BinaryFormat):
    """train.bin, val.bin and meta.pkl, for nanoGPT.

    nanoGPT ignores the .idx files, but without them nothing could tell the items apart.
    """

    stems = ("train", "val")
    needs_separator = reads_across_items = needs_validation_set = True

    def for_tokenizer(self, tokenizer: "FrozenTokenizer", warnings: list[str]) -> Self:
        if tokenizer.vocab_size > _LARGEST_VOCABULARY:
            raise InputError(
                f"nanoGPT reads ids as uint16, but {tokenizer.name} has {tokenizer.vocab_size:,} tokens. "
                f"Use a tokenizer with at most {_LARGEST_VOCABULARY:,}, or --format megatron."
            )
        return replace(self, dtype="<u2", vocabulary_file="meta.pkl" * (tokenizer.vocab_size != _OWN_VOCABULARY))

    def vocabulary(self, tokenizer: "FrozenTokenizer") -> bytes:
        return pickle.dumps({"vocab_size": tokenizer.vocab_size}, protocol=4)

    def advice(self, options: CorpusOptions, sets: Mapping[str, ItemFacts], repeats: bool) -> tuple[str, list[str]]:
        name = min(sets, key=lambda name: sets[name]["tokens"])
        tokens = sets[name]["tokens"]
        if not tokens:
            raise InputError(
                "nanoGPT needs a validation set, and no document was chosen for it. Raise --valid_fraction."
            )
        command = f"python train.py {shlex.quote(f'--dataset={redact(files.absolute(options.output))}')}"
        if tokens > _BLOCK_SIZE:
            return command, []
        finding = (
            f"{name}.bin has {tokens:,} tokens, too few for nanoGPT's usual block size of {_BLOCK_SIZE:,}, so the "
            "training command lowers it. Add more text, or change --valid_fraction."
        )
        return f"{command} --block_size={tokens - 1}", [finding]
