"""What the corpus flow settles before its first task."""

from dataclasses import dataclass
from itertools import groupby

from shardmill.formats.indexed import dtype_for
from shardmill.options.corpus import CorpusOptions
from shardmill.runtime.flow.plan import Plan, Workspace
from shardmill.storage import files
from shardmill.storage.inputs.parquet import cut_parquet, is_parquet
from shardmill.storage.inputs.shards import Shard, cut
from shardmill.storage.publishing.output import Claim
from shardmill.tasks.corpus.stages import Wrapping
from shardmill.tasks.dropped import listing_pattern
from shardmill.tasks.findings import unknown_id
from shardmill.tasks.tokenizer_plan import fits_fairseq, no_dictionary_warning, special_id, within_reach
from shardmill.text.documents import Kind, kind_of
from shardmill.text.frozen import FrozenTokenizer, freeze


@dataclass(frozen=True)
class CorpusPlan(Plan):
    shards: list[tuple[Shard, Kind]]
    tokenizer: FrozenTokenizer
    wrapping: Wrapping
    # The stem of each set's files, training first.
    sets: list[str]
    has_dictionary: bool


def plan_corpus(space: Workspace[CorpusOptions]) -> CorpusPlan:
    options = space.options
    tokenizer = freeze(options.tokenizer)
    before, after = (tokenizer.prefix_ids, tokenizer.suffix_ids) if options.add_special_tokens else ((), ())
    if options.append_eod or options.eod_token:
        eod = special_id(tokenizer, "eod_token", options.eod_token, tokenizer.eos_id, "end-of-document")
        after += (eod,) * options.append_eod
    if options.eod_token and not options.append_eod:
        space.warnings.append("--eod_token is not written, since --append_eod is off.")
    dtype = "" if options.format == "jsonl" else dtype_for(tokenizer.vocab_size)
    wrapping = Wrapping(before, after, dtype, unknown_id(tokenizer))

    is_fairseq = options.format == "fairseq"
    has_dictionary = is_fairseq and fits_fairseq(tokenizer)
    if is_fairseq and not has_dictionary:
        space.warnings.append(no_dictionary_warning(tokenizer))
    sets = ["train" if is_fairseq else "corpus", *["valid"] * (options.valid_fraction > 0)]
    writes = f"({'|'.join(sets)})\\.({'bin|idx' if wrapping.dtype else 'jsonl'})" + r"|dict\.txt" * has_dictionary
    writes += listing_pattern(["duplicate"] * options.dedup)
    # fairseq goes on to train1, train2 and so on.
    claim = Claim(writes, r"train\d+\.(bin|idx)") if is_fairseq else Claim(writes)
    shards = _shards(space)
    return CorpusPlan(claim, len(shards), shards, within_reach(space, tokenizer), wrapping, sets, has_dictionary)


def _shards(space: Workspace[CorpusOptions]) -> list[tuple[Shard, Kind]]:
    options = space.options
    sources = space.sources(space.files(options.input), is_text=lambda source: not is_parquet(source))
    filled = files.in_threads(
        lambda found: (kind_of(found[1], options.input_format) if found[0] else "parquet", found[1]),
        [(is_text, source) for is_text, source in sources if source.stop > source.start],
    )
    texts = [source.name for kind, source in filled if kind == "text"]
    if 0 < len(texts) < len(filled):
        space.warnings.append(
            f"{len(texts)} of the files, such as {texts[0]}, are read as plain text, a document a line."
        )
    shards: list[tuple[Shard, Kind]] = []
    for kind, group in groupby(filled, lambda pair: pair[0]):
        run, size = [source for _, source in group], options.shard_bytes
        shards += [
            (shard, kind)
            for shard in (cut_parquet(run, options.text_key, size) if kind == "parquet" else cut(run, size))
        ]
    return shards
