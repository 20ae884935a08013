"""The names of the asm flow's files, which are those of fairseq-preprocess."""

import re
from collections.abc import Collection
from typing import NamedTuple

from shardmill.options.asm import AsmOptions
from shardmill.storage.publishing.output import Claim

SPLITS = ("train", "valid", "test")
TOKENIZER_FILE = "asm_tokens.json"


class Side(NamedTuple):
    """One input file, such as train.asm. Text of no language has an empty suffix."""

    split: str
    suffix: str

    @property
    def name(self) -> str:
        return with_suffix(self.split, self.suffix)


def with_suffix(stem: str, suffix: str) -> str:
    return f"{stem}.{suffix}" if suffix else stem


def stem_of(options: AsmOptions, side: Side) -> str:
    split, suffix = side
    return f"{split}.{options.source_lang}-{options.target_lang}.{suffix}" if suffix else split


def dictionary_file(suffix: str) -> str:
    return f"{with_suffix('dict', suffix)}.txt"


def asm_claim(options: AsmOptions, kept: Collection[str], foreign: Collection[str]) -> Claim:
    """`kept` are files of earlier runs that stay. `foreign` are dictionaries that are the user's, and stay so."""
    source = options.source_lang
    suffixes = [source] if options.only_source else [source, options.target_lang]
    sides = [Side(split, suffix) for split in options.prefixes or SPLITS for suffix in suffixes]
    names = {*kept, *map(dictionary_file, suffixes)} - set(foreign)
    if not options.dict_only:
        names |= {f"{stem_of(options, side)}.{kind}" for side in sides for kind in ("bin", "idx")}
    if options.tokenizer != "none":
        names |= {TOKENIZER_FILE, *(side.name for side in sides if side.suffix == source)}
    writes = "|".join(map(re.escape, sorted(names)))
    if options.keep_earlier:
        return Claim(writes)
    # fairseq infers the language pair from any such name, and goes on to train1, train2 and so on.
    return Claim(writes, r"[^.]*\.[^.-]*-[^.-]*\..*\.(bin|idx)" if source else r"train\d+\.(bin|idx)")
