"""What the asm flow settles before its first task."""

import re
from dataclasses import dataclass, replace
from typing import NamedTuple

from shardmill.asm import assembly
from shardmill.asm.dictionaries import DictionaryRule
from shardmill.errors import InputError
from shardmill.formats import fairseq_dictionary
from shardmill.options.asm import AsmOptions
from shardmill.runtime.flow.plan import Plan, Workspace
from shardmill.storage import files
from shardmill.storage.inputs.compression import SUFFIXES
from shardmill.storage.inputs.lines import read_lines
from shardmill.storage.inputs.patterns import InputFile, listed
from shardmill.storage.inputs.shards import Shard, cut
from shardmill.storage.inputs.sources import Source
from shardmill.storage.publishing.output import Claim

SPLITS = ("train", "valid", "test")
TOKENIZER_FILE = "asm_tokens.json"


class Side(NamedTuple):
    """One input file, such as train.asm."""

    split: str
    suffix: str


@dataclass(frozen=True)
class AsmPlan(Plan):
    shards: dict[Side, list[Shard]]
    # The text of the tokenizer to reuse, if any.
    saved: str
    # For each suffix that is written: its rule, and the suffixes whose training text it counts.
    dictionaries: dict[str, tuple[DictionaryRule, list[str]]]

    def training_shards(self, suffix: str) -> list[Shard]:
        return [shard for split in ("train", "valid") for shard in self.shards.get(Side(split, suffix), [])]


def stem_of(options: AsmOptions, side: Side) -> str:
    split, suffix = side
    return f"{split}.{options.source_lang}-{options.target_lang}.{suffix}"


def plan_asm(space: Workspace[AsmOptions]) -> AsmPlan:
    options = space.options
    shards = _shards(space, _input_texts(space))
    return AsmPlan(
        claim=_claim(options),
        width=sum(map(len, shards.values())),
        shards=shards,
        dictionaries=_dictionaries(space, shards),
        saved="" if options.tokenizer in ("", "none") else _saved_tokenizer(space, options.tokenizer),
    )


def _input_texts(space: Workspace[AsmOptions]) -> dict[Side, Source]:
    options = space.options
    source, target = options.source_lang, options.target_lang
    suffixes = [source] if options.only_source and not options.joined_dictionary else [source, target]
    texts = {
        Side(split, suffix): text for split in SPLITS for suffix in suffixes if (text := _find(space, split, suffix))
    }
    for split in ["train", *(side.split for side in texts)]:
        if Side(split, source) not in texts:
            raise InputError(f"{options.input} has no {split}.{source}. For other suffixes, pass -s and -t.")
    if Side("valid", source) not in texts:
        stems = [f"{options.input.rstrip('/')}/{split}.{source}" for split in ("val", "validation", "dev")]
        if unread := [name for stem in stems for name in _spellings(stem)]:
            space.warnings.append(f"Not read: {listed(unread)}. The validation split must be named valid.{source}.")
    return texts


def _shards(space: Workspace[AsmOptions], texts: dict[Side, Source]) -> dict[Side, list[Shard]]:
    options = space.options
    shards = {}
    for split in SPLITS:
        source, target = Side(split, options.source_lang), Side(split, options.target_lang)
        if target in texts:
            aligned = space.aligned([texts[source]], [texts[target]], keep_blank=True)
            shards[source] = [shard for shard, _ in aligned]
            shards[target] = [shard for _, shard in aligned]
        elif source in texts:
            with_blank_lines = replace(texts[source], stop=texts[source].size)
            shards[source] = cut([with_blank_lines], options.shard_bytes)
            if not options.only_source:
                space.warnings.append(f"There is no {split}.{target.suffix}, so {split} has a source side only.")
    return shards


def _saved_tokenizer(space: Workspace[AsmOptions], name: str) -> str:
    url = files.absolute(name)
    # The output's own tokenizer is published again, so it is no input that the run must keep clear of.
    if not (
        url == space.output.prefix + TOKENIZER_FILE and TOKENIZER_FILE in space.output.recorded() and files.exists(url)
    ):
        url = _one_file(space, name).url
    saved, warnings = assembly.without_dropout(assembly.restored(name, files.read_bytes(url)))
    space.warnings += warnings
    return saved


def _one_file(space: Workspace[AsmOptions], name: str) -> InputFile:
    found = space.files([name])
    if len(found) > 1:
        raise InputError(f"{name} stands for {len(found)} files. Name one.")
    return found[0]


def _find(space: Workspace[AsmOptions], split: str, suffix: str) -> Source | None:
    stem = f"{space.options.input.rstrip('/')}/{split}.{suffix}"
    if not (names := _spellings(stem)):
        return None
    if len(names) > 1:
        space.warnings.append(f"Of {listed(names)}, only {listed(names[:1])} is read.")
    return space.plain_texts([_one_file(space, names[0])], "Save it as an example a line.")[0]


def _spellings(stem: str) -> list[str]:
    """The file, plain or compressed."""
    return [stem + archive for archive in ("", *SUFFIXES) if files.exists(stem + archive)]


def _dictionaries(
    space: Workspace[AsmOptions], shards: dict[Side, list[Shard]]
) -> dict[str, tuple[DictionaryRule, list[str]]]:
    options = space.options
    source, target = options.source_lang, options.target_lang

    def rule(threshold: int, size: int, name: str, counted: list[str]) -> tuple[DictionaryRule, list[str]]:
        given = _given_dictionary(space, name) if name else None
        if not name and (lacking := [suffix for suffix in counted if Side("train", suffix) not in shards]):
            raise InputError(
                f"{options.input} has no train.{lacking[0]} to build a dictionary from. Add it, or --tgtdict."
            )
        return DictionaryRule(threshold, size, options.padding_factor, given), [] if name else counted

    has_target = not options.only_source and any(suffix == target for _, suffix in shards)
    if options.joined_dictionary:
        joined = rule(options.thresholdsrc, options.nwordssrc, options.srcdict or options.tgtdict, [source, target])
        return dict.fromkeys([source, target] if has_target else [source], joined)
    rules = {source: rule(options.thresholdsrc, options.nwordssrc, options.srcdict, [source])}
    if has_target:
        rules[target] = rule(options.thresholdtgt, options.nwordstgt, options.tgtdict, [target])
    return rules


def _given_dictionary(space: Workspace[AsmOptions], name: str) -> fairseq_dictionary.Entries:
    [text] = space.texts([_one_file(space, name)])
    lines = [line for shard in cut([text], text.size + 1) for line in read_lines(shard).texts.strings()]
    return fairseq_dictionary.parse(text.name, "\n".join(lines))


def _claim(options: AsmOptions) -> Claim:
    source, target, splits = options.source_lang, options.target_lang, f"({'|'.join(SPLITS)})"
    sides = source if options.only_source else f"({source}|{target})"
    writes = rf"dict\.{sides}\.txt|{splits}\.{source}-{target}\.{sides}\.(bin|idx)"
    if options.tokenizer != "none":
        writes += rf"|{re.escape(TOKENIZER_FILE)}|{splits}\.{source}"
    # fairseq infers the language pair from any such name, and goes on to train1, train2 and so on.
    return Claim(writes, r"[^.]*\.[^.-]*-[^.-]*\..*\.(bin|idx)")
