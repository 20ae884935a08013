"""The asm flow's files, named as fairseq-preprocess names them. Inputs are found in a folder or by prefix."""

import re
from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from shardmill.errors import InputError
from shardmill.options.asm import AsmOptions
from shardmill.readers.text.opening import plain_texts
from shardmill.storage import files
from shardmill.storage.inputs.finding import InputFile, listed
from shardmill.storage.inputs.shards import Shard, cut
from shardmill.storage.inputs.sources import Source
from shardmill.storage.inputs.unpacking import SUFFIXES
from shardmill.storage.publishing.output import Claim
from shardmill.storage.workspace import Workspace

SPLITS = ("train", "valid", "test")
TOKENIZER_FILE = "asm_tokens.json"

_VALIDATION_NAMES = ("valid", "val", "validation", "dev")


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


def input_shards(space: Workspace[AsmOptions]) -> dict[Side, list[Shard]]:
    options = space.options
    texts = _texts_in_folder(space) if options.input else _texts_by_prefix(space)
    shards = {}
    for split in dict.fromkeys(side.split for side in texts):
        source, target = Side(split, options.source_lang), Side(split, options.target_lang)
        if target != source and target in texts:
            aligned = space.aligned([texts[source]], [texts[target]], keep_blank=True)
            shards[source] = [shard for shard, _ in aligned]
            shards[target] = [shard for _, shard in aligned]
        else:
            with_blank_lines = replace(texts[source], stop=texts[source].size)
            shards[source] = cut([with_blank_lines], options.shard_bytes)
            if not options.only_source:
                space.warnings.append(f"There is no {target.name}, so {split} has a source side only.")
    return shards


def one_file(space: Workspace[AsmOptions], name: str) -> InputFile:
    found = space.files([name])
    if len(found) > 1:
        raise InputError(f"{name} matches {len(found)} files. Give exactly one.")
    return found[0]


def _texts_in_folder(space: Workspace[AsmOptions]) -> dict[Side, Source]:
    options = space.options
    source, target, folder = options.source_lang, options.target_lang, options.input.rstrip("/")
    suffixes = [source] if options.only_source and not options.joined_dictionary else [source, target]
    sides = [Side(split, suffix) for split in SPLITS for suffix in suffixes]
    names = {split: split for split in SPLITS}
    found = (name for name in _VALIDATION_NAMES if _spellings(f"{folder}/{with_suffix(name, source)}"))
    names["valid"] = next(found, "valid")
    stems = {side: f"{folder}/{with_suffix(names[side.split], side.suffix)}" for side in sides}
    texts = {side: text for side in sides if (text := _find(space, stems[side]))}
    needed = ["train"] if options.needs_training_text or not texts else []
    for side in (Side(split, source) for split in [*needed, *(side.split for side in texts)]):
        if side not in texts:
            raise InputError(f"{options.input} has no {side.name}. Check the path. For other suffixes, pass -s and -t.")
    return texts


def _texts_by_prefix(space: Workspace[AsmOptions]) -> dict[Side, Source]:
    options = space.options
    counts_target = options.joined_dictionary and not (options.srcdict or options.tgtdict)
    texts = {}
    for split, prefix in options.prefixes.items():
        reads_target = not options.only_source or (counts_target and split == "train")
        for suffix in [options.source_lang, options.target_lang][: 1 + reads_target]:
            if not (text := _find(space, name := with_suffix(prefix, suffix))):
                advice = "Check -s and -t" if suffix == options.source_lang else "Check -t, or pass --only_source"
                raise InputError(
                    f"There is no file {name}. "
                    f"--{split.rstrip('0123456789')}pref takes a file's path without the language suffix. {advice}."
                )
            texts[Side(split, suffix)] = text
    return texts


def _find(space: Workspace[AsmOptions], stem: str) -> Source | None:
    if not (names := _spellings(stem)):
        return None
    if len(names) > 1:
        space.warnings.append(f"Of {listed(names)}, only {listed(names[:1])} is read.")
    return plain_texts(space, [one_file(space, names[0])], "Save it as plain text, with one example per line.")[0]


def _spellings(stem: str) -> list[str]:
    """The file, plain or compressed."""
    return [stem + archive for archive in ("", *SUFFIXES) if files.exists(stem + archive)]
