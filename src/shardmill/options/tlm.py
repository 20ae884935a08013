from typing import ClassVar, Literal, Self

from pydantic import model_validator

from shardmill.options.common import WritesToFolder
from shardmill.options.declare import Location, Locations, NamedValues, option, options_class
from shardmill.options.filters import FILTERS_GROUP, Function
from shardmill.options.mixture import MixtureOptions

_PAIRS = "Files of pairs"


@options_class
class TlmOptions(WritesToFolder, MixtureOptions):
    """Turn parallel text into fairseq .bin/.idx files for translation language modelling."""

    flow: ClassVar[str] = "tlm"

    input_src: Locations = option([], "Source sentences, one per line: files, globs or folders.")
    input_trg: Locations = option([], "Target sentences, aligned with the source line by line.")
    input_tsv: Locations = option([], "In place of the two sides: lines of a source, a tab and a target.")
    output: Location = option("", "Folder for train.0.bin and train.0.idx.", required=True)
    model_name: Location = option(
        "FacebookAI/xlm-roberta-base", "The tokenizer: a Hugging Face name, a folder or a tokenizer's file."
    )
    max_pos: int = option(256, "Each side is cut to max_pos - 2 tokens.", ge=3, lt=2**30)
    max_length: int = option(
        0, "Cap on a whole item, met by trimming the longer side first. 0 means none.", ge=0, lt=2**31
    )
    layout: Literal["tlm", "xlco"] = option(
        "tlm", "`tlm` joins a pair into one item. `xlco` writes its sides as two items, for InfoXLM's --xlco_data."
    )
    directions: Literal["both", "forward"] = option(
        "both", "`both` adds each pair again with its sides swapped. --layout xlco always has one direction."
    )
    legacy: bool = option(False, "Write what InfoXLM's script writes, byte for byte, defects included.")
    bos_token: str = option("", "The token that starts an item, in place of the tokenizer's CLS.")
    eos_token: str = option("", "The token that ends each side, in place of the tokenizer's SEP.")
    dedup: bool = option(False, "Drop each pair whose two sides have both occurred in one earlier pair.")
    max_ratio: float = option(
        0.0, "Drop a pair if one side has more than this many times the other's tokens. 0 means no limit.", ge=0
    )
    exclude: Locations = option([], "Evaluation sets, as lines or TSV. Drop a pair if either side is in one.")
    on_error: Literal["fail", "skip"] = option("fail", "`skip` drops and counts a broken record.")
    filter: Function = option(
        "",
        "Your own `module:function`. Given both sides, it returns True to keep them, False to drop them, or others.",
        group=FILTERS_GROUP,
    )

    input_pairs: Locations = option(
        [], "In place of the two sides: TSV, CSV, JSONL, Parquet, Arrow or TMX files that hold both.", group=_PAIRS
    )
    columns: NamedValues = option(
        [],
        "The source and the target in a file of pairs: numbers from 1, header names, dotted keys or language codes. "
        "With --sources, NAME=A,B gives one source its own.",
        group=_PAIRS,
    )

    @model_validator(mode="after")
    def _columns_are_used(self) -> Self:
        if self.input_pairs and (self.input_src or self.input_trg or self.input_tsv):
            raise ValueError("give --input_pairs alone, without --input_src, --input_trg or --input_tsv")
        of_pairs = [name for name, entries in self.inputs_by_source.items() if 1 in map(len, entries)]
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
            raise ValueError("--max_length must be at least 5: three special tokens, and one of each side")
        if 0 < self.max_ratio < 1:
            raise ValueError("--max_ratio must be at least 1: it is the longer side over the shorter")
        if self.max_length and self.layout == "xlco":
            raise ValueError("with --layout xlco an item is one side, so use --max_pos in place of --max_length")
        return self

    @model_validator(mode="after")
    def _sources_have_one_or_two_paths(self) -> Self:
        for name, entries in self.inputs_by_source.items():
            if any(len(paths) > 2 or not all(paths) for paths in entries):
                raise ValueError(
                    f"--sources: expected {name}=SRC,TRG with no space, or {name}=FILE for a file of pairs. "
                    "Write ? in place of a comma that is part of a path"
                )
        return self

    @property
    def inputs_by_source(self) -> dict[str, list[tuple[str, ...]]]:
        """Each entry is the paths of a source side and a target side, or the one path of a file of pairs."""
        return {
            name: list(dict.fromkeys(tuple(path.strip() for path in entry.split(",")) for entry in entries))
            for name, entries in self.paths_by_source.items()
        }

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
