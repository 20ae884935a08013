"""The stages that find repeated records, and clusters of records that share a key.

Each shard has stored its records' hashes under `name`, in slices that each cover one range of hash values.
"""

from collections.abc import Callable, Sequence

import numpy as np

from shardmill.arrange import repeats
from shardmill.arrange.exchange import FAN, KEY, Bucket, Partition, PileFacts, write_pile
from shardmill.arrange.repeats import (
    BYTES_PER_RECORD,
    EARLIER,
    HashedRecords,
    RepeatFacts,
    Repeats,
    Slices,
    answered,
    are_kept,
    first_place,
    hashed_records,
    joined,
    links_of,
    matches,
    matches_in_shard,
    questions,
    repeats_among,
    runs_per_task,
    slices_per_task,
    store_links,
    store_repeats,
    to_firsts,
)
from shardmill.runtime.run import Run
from shardmill.runtime.stage import Work, stage
from shardmill.storage.cache import Receipt, Sink
from shardmill.tasks.arrange import into_buckets


def find_repeats(run: Run, shards: Sequence[Receipt], name: str) -> Repeats:
    """In: all shards. Out: the records that repeat an earlier record."""
    parts = slices_per_task(shards, name)
    if len(parts) > FAN:
        return _by_exchange(run, [], "", shards, name)
    return Repeats(run.each(duplicates(shards, name, part) for part in parts))


def find_overlap(
    run: Run, originals: Sequence[Receipt], originals_name: str, shards: Sequence[Receipt], name: str
) -> Repeats:
    """In: two sets of shards. Out: the records of `shards` that also occur in `originals`."""
    if not (originals and shards):
        return Repeats([])
    parts = max(slices_per_task(originals, originals_name), slices_per_task(shards, name), key=len)
    if len(parts) > FAN:
        return _by_exchange(run, originals, originals_name, shards, name)
    return Repeats(run.each(overlap(originals, originals_name, shards, name, part) for part in parts))


@stage(version=2)
def duplicates(sink: Sink, shards: Sequence[Receipt], name: str, part: Slices) -> RepeatFacts:
    """In: some slices of every shard's hashes. Out: the rows that repeat an earlier record."""
    records = HashedRecords(shards, name, part)
    return records.write(sink, records.later_occurrences(), originals=records)


@stage(version=2)
def overlap(
    sink: Sink, originals: Sequence[Receipt], originals_name: str, shards: Sequence[Receipt], name: str, part: Slices
) -> RepeatFacts:
    """In: some slices of two sets' hashes. Out: the rows of `shards` that occur in `originals`."""
    original_records = HashedRecords(originals, originals_name, part)
    records = HashedRecords(shards, name, part)
    return records.write(sink, records.also_in(original_records), originals=original_records)


def _by_exchange(
    run: Run, originals: Sequence[Receipt], originals_name: str, shards: Sequence[Receipt], name: str
) -> Repeats:
    """Used when there are too many tasks for each one to read from every shard.

    It finds the records that also occur in `originals` or, if that is empty, the duplicates within `shards`.
    """
    runs, original_runs = runs_per_task(shards, name), runs_per_task(originals, originals_name)
    bucket_bytes = repeats.RECORDS_PER_TASK * BYTES_PER_RECORD
    by_hash = Partition.of_hashes((len(original_runs) + len(runs)) * bucket_bytes, bucket_bytes)
    by_place = Partition([first_place(each.start) for each in runs])

    sets = (originals, originals_name, original_runs, 0), (shards, name, runs, len(originals))
    hashes = run.each(
        partition_hashes(members[each.start : each.stop], stored_as, shards_before + each.start, by_hash.cuts())
        for members, stored_as, runs_of_set, shards_before in sets
        for each in runs_of_set
    )
    buckets = into_buckets(run, hashes, by_hash, bucket_bytes)
    matched = run.each(match_hashes(bucket, len(originals), by_place.cuts()) for bucket in buckets if bucket.packets)
    returned = zip(into_buckets(run, matched, by_place, bucket_bytes), runs, strict=True)
    return Repeats(
        run.each(collect_repeats(bucket, each.start, each.stop) for bucket, each in returned if bucket.packets)
    )


@stage(version=2, batch=4)
def partition_hashes(sink: Sink, shards: Sequence[Receipt], name: str, first_shard: int, cuts: list[int]) -> PileFacts:
    """In: consecutive shards. Out: a pile of their records, divided by hash."""
    return write_pile(sink, hashed_records(shards, name, first_shard), cuts)


@stage(version=2, batch=4)
def match_hashes(sink: Sink, bucket: Bucket, original_shards: int, cuts: list[int]) -> PileFacts:
    """In: all records in a range of hashes. Out: a pile of the repeats among them, divided by shard."""
    return write_pile(sink, repeats_among(bucket.unsorted(), original_shards), cuts)


@stage(version=2, batch=16)
def collect_repeats(sink: Sink, bucket: Bucket, first_shard: int, stop_shard: int) -> RepeatFacts:
    """In: all repeats in consecutive shards. Out: their rows, shard by shard."""
    return store_repeats(sink, bucket.load(), first_shard, stop_shard)


def find_clusters(
    run: Run, keyed: Sequence[Receipt], kept: Sequence[Receipt], first_rows: list[int], bucket_bytes: int
) -> list[Receipt]:
    """In: every shard's keys, and its records. Out: for each shard, the rows that are not the first of their cluster.

    `shardmill.arrange.repeats` explains how links join the clusters of different shards.
    """
    # Each key travels with the number of its record, which is as large.
    total_bytes = 2 * sum(shard.blobs["keys"].size for shard in keyed)
    by_hash, by_shard = Partition.of_hashes(total_bytes, bucket_bytes), Partition(first_rows)
    clusters = run.each(partition_keys(*shard, by_hash.cuts()) for shard in zip(keyed, kept, first_rows, strict=True))
    buckets = into_buckets(run, clusters, by_hash, bucket_bytes)
    piles = run.each(match_keys(bucket, by_shard.cuts()) for bucket in buckets if bucket.packets)

    def pass_on(piles: list[Receipt[PileFacts]], work: Callable[..., Work[PileFacts]]) -> None:
        # Links and questions only move to earlier shards, so the rounds end.
        while piles:
            buckets = into_buckets(run, piles, by_shard, bucket_bytes)
            arrived = {n: each for n, each in enumerate(buckets) if each.packets}
            piles = run.each(work(clusters[n], each, first_rows[n], by_shard.cuts()) for n, each in arrived.items())
            for number, pile in zip(arrived, piles, strict=True):
                clusters[number] = pile

    pass_on(piles, cluster)
    dropping = [n for n, each in enumerate(clusters) if each.blobs["dropped"].rows]
    pass_on(run.each(follow_links(clusters[n], None, first_rows[n], by_shard.cuts()) for n in dropping), follow_links)
    return list(clusters)


@stage(version=2, batch=8)
def partition_keys(sink: Sink, keyed: Receipt, kept: Receipt, first_row: int, cuts: list[int]) -> PileFacts:
    """In: a shard's keys. Out: a pile of the distinct keys of its kept records, and the clusters within the shard."""
    chosen = are_kept(kept, keyed["rows"])
    keys, links = matches_in_shard((first_row + keyed["rows"][chosen]).astype(np.uint64), keyed["keys"][chosen])
    store_links(sink, links, first_row)
    return write_pile(sink, keys, cuts)


@stage(version=3, batch=4)
def match_keys(sink: Sink, bucket: Bucket, cuts: list[int]) -> PileFacts:
    """In: the keys in one range. Out: a pile of links between records that share a key."""
    _, links = matches(bucket.unsorted())
    return write_pile(sink, to_firsts(links), cuts)


@stage(version=4, batch=16)
def cluster(sink: Sink, known: Receipt, arrived: Bucket, first_row: int, cuts: list[int]) -> PileFacts:
    """In: a shard's clusters, and new links. Out: its updated clusters, and a pile of links for earlier shards."""
    links, for_earlier = joined(links_of(known[KEY], known[EARLIER]), arrived.unsorted(), first_row)
    store_links(sink, links, first_row)
    return write_pile(sink, for_earlier, cuts)


@stage(version=1, batch=16)
def follow_links(sink: Sink, known: Receipt, arrived: Bucket | None, first_row: int, cuts: list[int]) -> PileFacts:
    """In: a shard's clusters, and any questions and answers about their firsts. Out: the same, one round later."""
    links = links_of(known[KEY], known[EARLIER])
    if arrived is None:
        return write_pile(sink, questions(links, first_row), cuts)
    links, sent = answered(links, arrived.unsorted(), first_row)
    store_links(sink, links, first_row)
    return write_pile(sink, sent, cuts)
