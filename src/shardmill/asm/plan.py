"""What the asm flow settles before its first task."""

from dataclasses import dataclass, field

from shardmill.asm import assembly
from shardmill.asm.dictionaries import DictionaryRule
from shardmill.asm.earlier import earlier_files
from shardmill.asm.inputs import input_shards, one_file
from shardmill.asm.names import SPLITS as SPLITS
from shardmill.asm.names import TOKENIZER_FILE as TOKENIZER_FILE
from shardmill.asm.names import Side as Side
from shardmill.asm.names import asm_claim, dictionary_file
from shardmill.asm.names import stem_of as stem_of
from shardmill.errors import InputError
from shardmill.formats import fairseq_dictionary
from shardmill.options.asm import AsmOptions
from shardmill.runtime.plan import Plan
from shardmill.storage import files
from shardmill.storage.blobs import Blob
from shardmill.storage.inputs.lines import read_lines
from shardmill.storage.inputs.shards import Shard, cut
from shardmill.storage.workspace import Workspace


@dataclass(frozen=True)
class AsmPlan(Plan):
    shards: dict[Side, list[Shard]]
    # The text of the tokenizer to reuse, if any.
    saved: str
    # For each suffix that is written: its rule, and the suffixes whose training text it counts.
    dictionaries: dict[str, tuple[DictionaryRule, list[str]]]
    # With --keep_earlier: the files of earlier runs, and the given dictionaries that another tool put in the output.
    earlier: dict[str, list[Blob]] = field(default_factory=dict)
    foreign: tuple[str, ...] = ()

    def training_shards(self, suffix: str) -> list[Shard]:
        return [shard for split in ("train", "valid") for shard in self.shards.get(Side(split, suffix), [])]


def plan_asm(space: Workspace[AsmOptions]) -> AsmPlan:
    options = space.options
    shards = input_shards(space)
    earlier = earlier_files(space.output) if options.keep_earlier else {}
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
    saved, warnings = assembly.without_dropout(assembly.restored(name, files.read_bytes(url)))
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
