from typing import ClassVar, Literal, Self

from pydantic import model_validator

from shardmill.options.common import CommonOptions, WritesToFolder
from shardmill.options.declare import Location, Locations, option, options_class


@options_class
class TlmOptions(WritesToFolder, CommonOptions):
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
    directions: Literal["both", "forward"] = option("both", "`both` adds each pair again with its sides swapped.")
    legacy: bool = option(False, "Write what InfoXLM's script writes, byte for byte, defects included.")
    bos_token: str = option("", "The token that starts an item, in place of the tokenizer's CLS.")
    eos_token: str = option("", "The token that ends each side, in place of the tokenizer's SEP.")
    dedup: bool = option(False, "Drop each pair whose two sides have both occurred in one earlier pair.")
    max_ratio: float = option(
        0.0, "Drop a pair if one side has more than this many times the other's tokens. 0 means no limit.", ge=0
    )
    exclude: Locations = option([], "Evaluation sets, as lines or TSV. Drop a pair if either side is in one.")

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        given = bool(self.input_src), bool(self.input_trg), bool(self.input_tsv)
        if given not in ((True, True, False), (False, False, True)):
            raise ValueError("give both --input_src and --input_trg, or --input_tsv alone")
        if 0 < self.max_length < 5:
            raise ValueError("--max_length must be at least 5: three special tokens, and one of each side")
        if 0 < self.max_ratio < 1:
            raise ValueError("--max_ratio must be at least 1: it is the longer side over the shorter")
        return self

    @property
    def input_patterns(self) -> list[str]:
        return [*self.input_src, *self.input_trg, *self.input_tsv, *self.exclude]
