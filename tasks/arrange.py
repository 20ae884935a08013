"""The stages that mix, shuffle and pack items. Where an option is off, its function runs no task."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from shardmill.arrange.exchange import (
    KEY,
    Bucket,
    Partition,
    PileFacts,
    fan_for,
    grouped_by_size,
    packets_by_range,
    write_pile,
)
from shardmill.arrange.mixing import (
    NO_SAMPLE,
    MixingRule,
    Mixture,
    Passes,
    SampleFacts,
    Share,
    Unit,
    check_size,
    choose_sample,
    salt_of,
    totals_of,
)
from shardmill.arrange.packing import PackedChunk, Packing, Window, blocks_of, windows_of
from shardmill.arrange.records import (
    IDS,
    RECORDS,
    Chunk,
    CountedChunk,
    SizedChunk,
    SizeFacts,
    Stored,
    store_sizes,
)
from shardmill.formats.tokens.base import TokenFormat
from shardmill.runtime.run import Run
from shardmill.runtime.stage import stage
from shardmill.storage.cache import Receipt, Sink


def mix(run: Run, sources: Mapping[str, list[SizedChunk]], rule: MixingRule) -> Mixture:
    """In: the training items of each source. Out: which of them the output takes, and how often."""
    tokens = rule.targets({name: totals_of(chunks)["tokens"] for name, chunks in sources.items()})

    def shares_of(targets: Mapping[str, int], unit: Unit) -> list[Share]:
        """A source is taken whole as many times as fit in its target. The remainder is a sample of it."""
        divided = {name: divmod(targets[name], totals_of(chunks)[unit]) for name, chunks in sources.items()}
        remainders = {name: remainder for name, (_, remainder) in divided.items() if remainder}
        samples = run.each(
            sample([chunk.measured for chunk in sources[name]], salt_of(rule.seed, name), size, unit)
            for name, size in remainders.items()
        )
        sample_of = {name: each.facts for name, each in zip(remainders, samples, strict=True)}
        return [
            Share(name, sources[name], tokens[name], passes, sample_of.get(name, NO_SAMPLE))
            for name, (passes, _) in divided.items()
        ]

    shares = shares_of(tokens, "tokens")
    if sum(share.taken["items"] for share in shares) < rule.least_items:
        shares = shares_of(rule.item_targets(shares), "items")
    check_size(shares, rule)
    return Mixture(rule, shares)


@stage(version=2, batch=8)
def sample(sink: Sink, measured: Sequence[Receipt[SizeFacts]], salt: int, size: int, unit: Unit) -> SampleFacts:
    """In: the sizes of a source's items. Out: the hash threshold below which items add up to about `size`."""
    return choose_sample(measured, salt, size, unit)


def shuffle(run: Run, passes: Sequence[Passes], mixture: Mixture) -> list[CountedChunk]:
    """In: all items of a mixture. Out: the same items in one uniformly random order."""
    if not mixture.rule.shuffles:
        return [CountedChunk(each.chunk if each.is_whole_chunk else each, each.tokens) for each in passes]
    # A bucket may be twice the size of a shard, since sorting takes less memory than tokenizing.
    bucket_bytes = 2 * mixture.rule.chunk_bytes
    # A wide fan saves a round, and so a copy of the tokens in the cache.
    partition = replace(Partition.of_hashes(mixture.size_in_bytes, bucket_bytes), fan=fan_for(mixture.rule.chunk_bytes))
    piles = run.each(scatter(each, partition.cuts()) for each in passes)
    buckets = into_buckets(run, piles, partition, bucket_bytes)
    return [CountedChunk(each, sum(packet.tokens for packet in each.packets)) for each in buckets if each.packets]


@stage(version=3, batch=4)
def scatter(sink: Sink, passes: Passes, cuts: list[int]) -> PileFacts:
    """In: some items. Out: a pile of them, divided by their positions in the shuffled output."""
    items, places = passes.with_places()
    return write_pile(sink, items.with_arrays(**{KEY: places}), cuts)


def into_buckets(
    run: Run, piles: Sequence[Receipt[PileFacts]], partition: Partition, bucket_bytes: int
) -> list[Bucket]:
    """In: the first round's piles, divided at `partition.cuts()`. Out: every bucket, in key order.

    These are the later rounds of an exchange, which `shardmill.arrange.exchange` explains.
    """
    packets = packets_by_range(piles, partition.parts(partition.whole))
    while wide := [(first, stop) for first, stop in packets if stop - first > 1]:
        groups = {buckets: grouped_by_size(packets.pop(buckets), bucket_bytes) for buckets in wide}
        work = {each: [repartition(group, partition.cuts(each)) for group in groups[each]] for each in wide}
        for buckets, new_piles in run.groups(work).items():
            packets |= packets_by_range(new_piles, partition.parts(buckets))
    return [Bucket(packets[buckets]) for buckets in sorted(packets)]


@stage(version=3, batch=4)
def repartition(sink: Sink, packets: Bucket, cuts: list[int]) -> PileFacts:
    """In: packets for a range of buckets. Out: a pile of packets for narrower ranges."""
    return write_pile(sink, packets.unsorted(), cuts)


def pack(
    sets: Mapping[str, Sequence[CountedChunk]], packing: Packing | None, form: TokenFormat
) -> dict[str, list[PackedChunk]]:
    """In: each set's documents in order, training first. Out: how they are to be packed as they are written."""
    # Where each part becomes a file, windows are needed even without packing, since files must not depend on shards.
    units: Mapping[str, Sequence[Chunk]] = {name: [each.chunk for each in sets[name]] for name in sets}
    if packing or not form.joins_parts:
        seq_len, cuts_items = (packing.seq_len, packing.method == "concat") if packing else (1, False)
        units = {name: windows_of(chunks, seq_len, cuts_items) for name, chunks in sets.items()}
    # Only the training set is ever shuffled.
    packings = dict.fromkeys(sets, packing and replace(packing, is_shuffled=False)) | {next(iter(sets)): packing}
    return {name: [PackedChunk(chunk, packings[name]) for chunk in chunks] for name, chunks in units.items()}


def in_blocks(
    run: Run, sentences: Mapping[str, list[SizedChunk]], bos: int, seq_len: int
) -> dict[str, list[SizedChunk]]:
    """In: the sentences of several sources. Out: blocks of consecutive sentences, each from one source."""
    counted = {name: [each.counted for each in of_source] for name, of_source in sentences.items()}
    windows = {name: windows_of(chunks, seq_len, cuts_items=False) for name, chunks in counted.items()}
    made = run.groups({name: [blocks(window, bos, seq_len) for window in windows[name]] for name in windows})
    return {name: [SizedChunk(Stored(each), each) for each in receipts] for name, receipts in made.items()}


@stage(version=1, batch=4)
def blocks(sink: Sink, sentences: Window, bos: int, seq_len: int) -> SizeFacts:
    """In: a window of sentences. Out: those sentences joined into blocks for masked language modelling."""
    made = blocks_of(sentences.load(), bos, seq_len)
    made.store(sink)
    return {**store_sizes(sink, made.ragged[IDS].lengths), "records": int(made.arrays[RECORDS].sum())}
