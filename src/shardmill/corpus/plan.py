"""What the corpus flow settles before its first task."""

from dataclasses import dataclass
from itertools import groupby

from shardmill.corpus.documents import Kind, kind_of
from shardmill.corpus.items import Wrapping
from shardmill.datasets.dropped import listing_pattern
from shardmill.datasets.tokenizer_plan import (
    fits_fairseq,
    no_dictionary_warning,
    resolved_tokenizer,
    special_id,
    unknown_id,
    within_reach,
)
from shardmill.formats.indexed import dtype_for
from shardmill.options.corpus import CorpusOptions
from shardmill.runtime.flow.plan import Plan, Workspace
from shardmill.storage import files
from shardmill.storage.inputs.line_map import LineMap, Span
from shardmill.storage.inputs.parquet import is_parquet
from shardmill.storage.inputs.shards import Shard, cut
from shardmill.storage.inputs.sources import Source
from shardmill.storage.publishing.output import Claim
from shardmill.text.frozen import FrozenTokenizer


@dataclass(frozen=True)
class CorpusPlan(Plan):
    shards: list[tuple[Shard, Kind]]
    tokenizer: FrozenTokenizer
    wrapping: Wrapping
    # The stem of each set's files, training first.
    sets: list[str]
    has_dictionary: bool
    # Whether the trainer joins documents end to end, and nothing that we add would show where one ends.
    lacks_separator: bool = False

    def spans(self, lines: LineMap) -> list[list[Span]]:
        """The lines of each shard."""
        return [lines.spans(shard) for shard, _ in self.shards]


def plan_corpus(space: Workspace[CorpusOptions]) -> CorpusPlan:
    options = space.options
    tokenizer = resolved_tokenizer(space, options.tokenizer)
    wrapping = _wrapping(space, tokenizer)
    is_fairseq = options.format == "fairseq"
    has_dictionary = is_fairseq and fits_fairseq(tokenizer)
    if is_fairseq and not has_dictionary:
        space.warnings.append(no_dictionary_warning(tokenizer))
    sets = ["train" if is_fairseq else "corpus"]
    if options.valid_fraction:
        sets.append("valid")
    shards = _shards(space)
    return CorpusPlan(
        claim=_claim(options, sets, has_dictionary),
        width=len(shards),
        shards=shards,
        tokenizer=within_reach(space, tokenizer),
        wrapping=wrapping,
        sets=sets,
        has_dictionary=has_dictionary,
        lacks_separator=options.format == "megatron" and not (wrapping.before or wrapping.after),
    )


def _wrapping(space: Workspace[CorpusOptions], tokenizer: FrozenTokenizer) -> Wrapping:
    options = space.options
    before, after = (tokenizer.prefix_ids, tokenizer.suffix_ids) if options.add_special_tokens else ((), ())
    if options.append_eod or options.eod_token:
        eod = special_id(
            tokenizer, flag="eod_token", token=options.eod_token, own_id=tokenizer.eos_id, role="end-of-document"
        )
        if options.append_eod:
            after += (eod,)
        else:
            space.warnings.append("--eod_token is not written, since --append_eod is off.")
    dtype = "" if options.format == "jsonl" else dtype_for(tokenizer.vocab_size)
    marks = [*before, *after, tokenizer.eos_id]
    separators = tuple(sorted({mark for mark in marks if mark is not None}))
    return Wrapping(before=before, after=after, dtype=dtype, unknown=unknown_id(tokenizer), separators=separators)


def _claim(options: CorpusOptions, sets: list[str], has_dictionary: bool) -> Claim:
    suffixes = "jsonl" if options.format == "jsonl" else "bin|idx"
    writes = rf"({'|'.join(sets)})\.({suffixes})"
    if has_dictionary:
        writes += r"|dict\.txt"
    if options.dedup:
        writes += listing_pattern(["duplicate"])
    if options.format == "megatron":
        return Claim(writes, trainer="megatron")
    # fairseq goes on to train1, train2 and so on.
    return Claim(writes, loads=r"train\d+\.(bin|idx)") if options.format == "fairseq" else Claim(writes)


def _shards(space: Workspace[CorpusOptions]) -> list[tuple[Shard, Kind]]:
    options = space.options

    def with_kind(opened: tuple[bool, Source]) -> tuple[Source, Kind]:
        is_text, source = opened
        return source, kind_of(source, options.input_format) if is_text else "parquet"

    opened = space.sources(space.files(options.input), is_text=lambda source: not is_parquet(source))
    filled = files.in_threads(
        with_kind, [(is_text, source) for is_text, source in opened if source.stop > source.start]
    )
    plain = [source.name for source, kind in filled if kind == "text"]
    if 0 < len(plain) < len(filled):
        space.warnings.append(
            f"{len(plain)} of the files, such as {plain[0]}, are read as plain text, a document a line."
        )
    shards: list[tuple[Shard, Kind]] = []
    for kind, of_one_kind in groupby(filled, lambda pair: pair[1]):
        sources = [source for source, _ in of_one_kind]
        if kind == "parquet":
            shards += [(shard, kind) for shard in space.parquet(sources, options.text_key)]
        else:
            shards += [(shard, kind) for shard in cut(sources, options.shard_bytes)]
    return shards
