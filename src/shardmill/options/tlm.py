import re
from typing import Annotated, ClassVar, Literal, Self

from pydantic import field_validator, model_validator

from shardmill.options.common import WritesToFolder
from shardmill.options.declare import Location, Locations, NamedValues, Parts, option, options_class
from shardmill.options.filters import FILTER_VERSION_HELP, FILTERS_GROUP, STEPS_HELP, Function, StepEntries
from shardmill.options.mixture import MixtureOptions
from shardmill.steps.pairs import PAIR_STEPS

_CODE = r"[A-Za-z]{2,8}([-_][A-Za-z0-9]{2,8})*"
_PAIRS = "Files of pairs"
_TRANSLATION = "The translation layout"


@options_class
class TlmOptions(WritesToFolder, MixtureOptions):
    """Turn parallel text into the data of a translation model, or of InfoXLM."""

    flow: ClassVar[str] = "tlm"

    input_src: Locations = option([], "Source sentences, one per line: files, globs or folders.")
    input_trg: Locations = option([], "Target sentences, aligned with the source line by line.")
    input_tsv: Locations = option(
        [], "Files with one tab-separated source and target per line, instead of --input_src and --input_trg."
    )
    output: Location = option("", "Folder for the training set.", required=True)
    model_name: Location = option(
        "FacebookAI/xlm-roberta-base", "The tokenizer: a Hugging Face name, a folder or a tokenizer file."
    )
    max_pos: int = option(256, "Truncate the source and the target to max_pos - 2 tokens each.", ge=3, lt=2**30)
    max_length: int = option(
        0,
        "Maximum tokens per item, counting both sides and the special tokens. The longer side is truncated first. "
        "0 means no limit.",
        ge=0,
        lt=2**31,
    )
    layout: Literal["tlm", "xlco", "translation"] = option(
        "tlm",
        "`tlm` joins a pair into one item. `xlco` writes its sides as two items, for InfoXLM's --xlco_data. "
        "`translation` keeps the sides apart and whole, in one direction.",
    )
    languages: NamedValues = option(
        [], "The codes of the source's and the target's language, such as `en de`. A source named `en-de` has its own."
    )
    format: Literal["fairseq", "text", "parquet"] = option(
        "fairseq",
        "A folder for fairseq-train, plain text for Marian or OpenNMT, or Parquet for transformers' Seq2SeqTrainer.",
        group=_TRANSLATION,
    )
    valid_fraction: float = option(
        0.0, "Fraction of the pairs to hold out, chosen by a hash of their letters.", ge=0, lt=1, group=_TRANSLATION
    )
    train_tokenizer: int = option(
        0,
        "Train a joint SentencePiece vocabulary of this many pieces on the training pairs, in place of --model_name.",
        ge=0,
        le=1_000_000,
        group=_TRANSLATION,
    )
    directions: Literal["both", "forward"] = option(
        "both",
        "`both` writes each pair twice, once with source and target swapped. "
        "`forward` writes it once, as --layout xlco always does.",
    )
    legacy: bool = option(False, "Reproduce the output of InfoXLM's script byte for byte, including its bugs.")
    bos_token: str = option("", "The token that starts an item, in place of the tokenizer's CLS.")
    eos_token: str = option("", "The token that ends each side, in place of the tokenizer's SEP.")
    dedup: bool = option(False, "Drop each pair whose source and target both equal those of an earlier pair.")
    max_ratio: float = option(
        0.0,
        "Drop a pair if its length ratio (tokens in the longer side over tokens in the shorter) exceeds this. "
        "0 means no limit.",
        ge=0,
    )
    exclude: Locations = option(
        [], "Evaluation sets, as plain text or TSV. Drop a pair if its source or its target occurs in any of them."
    )
    on_error: Literal["fail", "skip"] = option(
        "fail", "What to do with a malformed record: stop the run (`fail`), or drop and count it (`skip`)."
    )
    steps: Annotated[StepEntries, Parts(PAIR_STEPS, is_choice=False)] = option([], STEPS_HELP, group=FILTERS_GROUP)
    filter: Function = option(
        "",
        "Your own `module:function`. It is called with the source and the target, and returns True to keep the pair, "
        "False to drop it, or two strings to replace it.",
        group=FILTERS_GROUP,
    )
    filter_version: str = option("", FILTER_VERSION_HELP, group=FILTERS_GROUP)

    input_pairs: Locations = option(
        [],
        "TSV, CSV, JSONL, Parquet, Arrow or TMX files that hold both sides, instead of --input_src and --input_trg. "
        "Parquet and Arrow need the `parquet` extra.",
        group=_PAIRS,
    )
    columns: NamedValues = option(
        [],
        "Where the source and the target are in a file of pairs: two column numbers (from 1), header names, dotted "
        "keys or language codes. With --sources, NAME=A,B sets them for one named input.",
        group=_PAIRS,
    )

    @model_validator(mode="after")
    def _columns_are_used(self) -> Self:
        if self.input_pairs and (self.input_src or self.input_trg or self.input_tsv):
            raise ValueError("give --input_pairs alone, without --input_src, --input_trg or --input_tsv")
        of_pairs = [name for name, entries in self.paths_by_source.items() if any("," not in each for each in entries)]
        if self.columns and not (self.input_pairs or self.input_tsv or of_pairs):
            raise ValueError("--columns needs a file of pairs, such as --input_pairs")
        for name in self._named_columns:
            if name not in of_pairs:
                known = ", ".join(of_pairs)
                raise ValueError(f"--columns names `{name}`, but the sources with a file of pairs are: {known}")
        for columns in self._named_columns.values() or [self.columns]:
            if columns and not (len(columns) == len(set(columns)) == 2 and all(columns)):
                raise ValueError(
                    "--columns takes two different columns, the source and the target, as in --columns en de, "
                    "or NAME=en,de for each of --sources"
                )
        return self

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        given = bool(self.input_src), bool(self.input_trg), bool(self.input_tsv or self.input_pairs)
        if self.sources and any(given):
            raise ValueError("give --sources or the plain inputs, such as --input_src, not both")
        if not self.sources and given not in ((True, True, False), (False, False, True)):
            raise ValueError(
                "give both --input_src and --input_trg, or --input_tsv alone, or --input_pairs, or --sources"
            )
        if 0 < self.max_length < 5:
            raise ValueError("--max_length must be at least 5: three special tokens and one token per side")
        if 0 < self.max_ratio < 1:
            raise ValueError("--max_ratio must be at least 1: it is the longer side over the shorter")
        if self.max_length and self.layout == "xlco":
            raise ValueError("with --layout xlco an item is one side, so use --max_pos in place of --max_length")
        return self

    @field_validator("languages")
    @classmethod
    def _are_two_codes(cls, codes: list[str]) -> list[str]:
        if codes and not (len(codes) == 2 and all(re.fullmatch(_CODE, code) for code in codes)):
            raise ValueError("expected two codes, such as `en de`")
        return codes

    @model_validator(mode="after")
    def _options_suit_the_layout(self) -> Self:
        changed = set(self.changed_options)
        if self.layout != "translation":
            if names := sorted(changed & {"format", "valid_fraction", "train_tokenizer"}):
                raise ValueError(f"--{names[0]} needs --layout translation")
            return self
        if names := sorted(changed & {"max_pos", "max_length", "legacy", "bos_token", "eos_token", "match"}):
            advice = ". A cut pair is no translation, so drop long ones with --steps length" * names[0].startswith(
                "max"
            )
            raise ValueError(f"--{names[0]} cannot go with --layout translation{advice}")
        if not self.languages or self.languages[0] == self.languages[1]:
            raise ValueError(
                "--layout translation has one direction, and needs two different --languages, such as `en de`"
            )
        if "model_name" in changed and (self.train_tokenizer or self.format == "text"):
            raise ValueError("--model_name is not used with --train_tokenizer or --format text")
        if self.format == "parquet" and (self.train_tokenizer or "model_name" not in changed):
            raise ValueError("--format parquet needs your model's own tokenizer as --model_name")
        if self.max_ratio and self.format == "text":
            raise ValueError("--max_ratio counts tokens, so with --format text use --steps ratio")
        return self

    def languages_of(self, source: str) -> list[str]:
        """Empty if they are not known. A name that is no pair of ISO codes, such as `web-crawl`, tells nothing."""
        own = re.fullmatch("([a-z]{2}|[a-z]{3}_[A-Z][a-z]{3})-([a-z]{2}|[a-z]{3}_[A-Z][a-z]{3})", source)
        return list(own.groups()) if own else self.languages

    @model_validator(mode="after")
    def _sources_have_one_or_two_paths(self) -> Self:
        for name, entries in self.inputs_by_source.items():
            if any(len(paths) > 2 or not all(paths) for paths in entries):
                raise ValueError(
                    f"--sources: expected {name}=SRC,TRG with no space, or {name}=FILE for a file of pairs. "
                    "If a path contains a comma, write the wildcard ? in its place"
                )
        return self

    @property
    def inputs_by_source(self) -> dict[str, list[tuple[str, ...]]]:
        """Each entry is the paths of a source side and a target side, or the one path of a file of pairs."""
        return {
            name: list(dict.fromkeys(tuple(path.strip() for path in entry.split(",")) for entry in entries))
            for name, entries in self.weighted_paths.items()
        }

    @property
    def needs_shuffling(self) -> bool:
        return not self.legacy

    @property
    def copies_a_script(self) -> bool:
        return self.legacy

    @property
    def _named_columns(self) -> dict[str, list[str]]:
        """Empty unless --columns has the form NAME=A,B."""
        named: dict[str, list[str]] = {}
        if self.sources and all("=" in word for word in self.columns):
            for name, _, columns in (word.partition("=") for word in self.columns):
                named.setdefault(name, []).extend(column.strip() for column in columns.split(","))
        return named

    def columns_of(self, source: str) -> list[str]:
        return self._named_columns.get(source, []) if self._named_columns else self.columns

    @property
    def input_patterns(self) -> list[str]:
        named = [path for entries in self.inputs_by_source.values() for paths in entries for path in paths]
        return [*named, *self.input_src, *self.input_trg, *self.input_tsv, *self.input_pairs, *self.exclude]
