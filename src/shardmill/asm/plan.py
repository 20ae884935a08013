"""What the asm flow settles before its first task.

With --keep_earlier, a run adds to its folder: a test set, say, or another language pair.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from shardmill.asm import assembly
from shardmill.asm.inputs import (
    TOKENIZER_FILE,
    Side,
    asm_claim,
    dictionary_file,
    input_shards,
    one_file,
)
from shardmill.asm.symbols import DictionaryRule
from shardmill.errors import InputError
from shardmill.formats import fairseq_dictionary
from shardmill.formats.fairseq_dictionary import name_for
from shardmill.options.asm import AsmOptions
from shardmill.runtime.run import Plan
from shardmill.storage import files
from shardmill.storage.blobs import Blob, Files
from shardmill.storage.inputs.lines import read_lines
from shardmill.storage.inputs.shards import LineMap, Shard, Span, cut
from shardmill.storage.publishing import manifest
from shardmill.storage.publishing.output import Output
from shardmill.storage.workspace import Workspace


@dataclass(frozen=True)
class AsmPlan(Plan):
    shards: dict[Side, list[Shard]]
    # The text of the tokenizer to reuse, if any.
    saved: str
    # For each suffix that is written: its rule, and the suffixes whose training text it counts.
    dictionaries: dict[str, tuple[DictionaryRule, list[str]]]
    # With --keep_earlier: the files of earlier runs, and the given dictionaries that another tool put in the output.
    earlier: Files
    foreign: tuple[str, ...]

    def spans(self, lines: LineMap) -> dict[Side, list[list[Span]]]:
        return {side: [lines.spans(shard) for shard in shards] for side, shards in self.shards.items()}

    def training_shards(self, suffix: str) -> list[Shard]:
        return [shard for split in ("train", "valid") for shard in self.shards.get(Side(split, suffix), [])]


def plan_asm(space: Workspace[AsmOptions]) -> AsmPlan:
    options = space.options
    shards = input_shards(space)
    earlier = _earlier_files(space.output) if options.keep_earlier else {}
    foreign = tuple(name for name in _dictionaries_in_place(space) if name not in earlier)
    in_output = {space.output.prefix + name for name in (*earlier, *foreign)}
    return AsmPlan(
        claim=asm_claim(options, earlier, foreign),
        width=sum(map(len, shards.values())),
        shards=shards,
        dictionaries=_dictionaries(space, shards, in_output),
        saved="" if options.tokenizer in ("", "none") else _saved_tokenizer(space, options.tokenizer),
        earlier=earlier,
        foreign=foreign,
    )


def _saved_tokenizer(space: Workspace[AsmOptions], name: str) -> str:
    url = files.absolute(name)
    # The output's own tokenizer is not registered as an input, since the run refuses to overwrite an input.
    if not (
        url == space.output.prefix + TOKENIZER_FILE and TOKENIZER_FILE in space.output.recorded() and files.exists(url)
    ):
        url = one_file(space, name).url
    saved, warnings = assembly.restored(name, files.read_bytes(url))
    space.warnings += warnings
    return saved


def _dictionaries_in_place(space: Workspace[AsmOptions]) -> list[str]:
    """The given dictionaries that lie where the run would write them."""
    options = space.options
    urls = {dictionary_file(suffix): files.absolute(name) for suffix, name in options.given_dictionaries.items()}
    return [
        name
        for name, url in urls.items()
        if options.keep_earlier and url == space.output.prefix + name and files.exists(url)
    ]


def _dictionaries(
    space: Workspace[AsmOptions], shards: dict[Side, list[Shard]], in_output: set[str]
) -> dict[str, tuple[DictionaryRule, list[str]]]:
    options = space.options
    source, target = options.source_lang, options.target_lang

    def rule(threshold: int, size: int, counted: list[str]) -> tuple[DictionaryRule, list[str]]:
        name = options.given_dictionaries.get(counted[0], "")
        given = _given_dictionary(space, name, in_output) if name else None
        if not name and (lacking := [side for suffix in counted if (side := Side("train", suffix)) not in shards]):
            raise InputError(
                f"{options.input} has no {lacking[0].name} to build a dictionary from. "
                "Add that file, or give --tgtdict."
            )
        return DictionaryRule(threshold, size, options.padding_factor, given), [] if name else counted

    has_target = not options.only_source and any(suffix == target for _, suffix in shards)
    if options.joined_dictionary:
        joined = rule(options.thresholdsrc, options.nwordssrc, list(dict.fromkeys([source, target])))
        return dict.fromkeys([source, target] if has_target else [source], joined)
    rules = {source: rule(options.thresholdsrc, options.nwordssrc, [source])}
    if has_target:
        rules[target] = rule(options.thresholdtgt, options.nwordstgt, [target])
    return rules


def _given_dictionary(space: Workspace[AsmOptions], name: str, in_output: set[str]) -> fairseq_dictionary.Entries:
    # A dictionary that stays in the output is not registered as an input, since inputs may not lie there.
    if files.absolute(name) in in_output:
        return fairseq_dictionary.read(files.absolute(name))
    [text] = space.texts([one_file(space, name)])
    lines = [line for shard in cut([text], text.size + 1) for line in read_lines(shard).texts.strings()]
    return fairseq_dictionary.parse(text.name, "\n".join(lines))


def _earlier_files(output: Output) -> dict[str, list[Blob]]:
    """Each data file that is still there, as parts that lie in place. The ledger outlasts an interrupted publish."""
    record = output.manifest() or manifest.read_whole(output.ledger)
    entries = record["files"] if record and record["flow"] == "asm" else {}
    names = sorted((entries.keys() & output.recorded().keys()) - {manifest.REPORT})
    return {name: manifest.blocks_in(url, entries[name]) for name in names if files.exists(url := output.prefix + name)}


def with_earlier(written: Files, earlier: Mapping[str, list[Blob]]) -> Files:
    """This run's files and the earlier ones. Refuses to keep a .bin file whose dictionary would change."""
    kept = {name: parts for name, parts in earlier.items() if name not in written}
    for name, parts in kept.items():
        if parts and files.stat(parts[0].url)[0] != sum(part.size for part in parts):
            raise InputError(f"{parts[0].url} has been changed since an earlier run wrote it. Move it away.")
        dictionary = name_for(name.removesuffix(".bin"))
        is_rewritten = name.endswith(".bin") and dictionary in written.keys() & earlier.keys()
        if is_rewritten and _digests(written[dictionary]) != _digests(earlier[dictionary]):
            raise InputError(
                f"This run would change {dictionary}, which {name} from an earlier run depends on. Give the earlier "
                "dictionary as --srcdict or --tgtdict, include that set in this run, or choose another output folder."
            )
    return {**kept, **written}


def _digests(parts: Sequence[Blob]) -> list[str]:
    return [digest for part in parts for digest in part.digests]
