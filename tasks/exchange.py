"""The later rounds of an exchange, which sorts records by key across all shards.

A bucket is the records in one range of keys. A pile is one task's output file. It is divided into packets, each of
which holds the records for a range of buckets. The caller writes the first round of piles from its own shards.
`shardmill.arrange.exchange` explains why there can be several rounds.
"""

from collections.abc import Sequence

from shardmill.arrange.exchange import Bucket, Partition, PileFacts, in_loads, packets_by_range, write_pile
from shardmill.runtime.run import Run
from shardmill.runtime.stage import stage
from shardmill.storage.cache import Receipt, Sink


def into_buckets(
    run: Run, piles: Sequence[Receipt[PileFacts]], partition: Partition, bucket_bytes: int
) -> list[Bucket]:
    """In: the first round's piles, divided at `partition.cuts()`. Out: every bucket, in key order."""
    packets = packets_by_range(piles, partition.parts(partition.whole))
    while wide := [(first, stop) for first, stop in packets if stop - first > 1]:
        loads = {buckets: in_loads(packets.pop(buckets), bucket_bytes) for buckets in wide}
        dealt = run.groups({each: [deal(load, partition.cuts(each)) for load in loads[each]] for each in wide})
        for buckets, new_piles in dealt.items():
            packets |= packets_by_range(new_piles, partition.parts(buckets))
    return [Bucket(packets[buckets]) for buckets in sorted(packets)]


@stage(version=2, batch=4)
def deal(sink: Sink, load: Bucket, cuts: list[int]) -> PileFacts:
    """In: packets for a range of buckets. Out: a pile of packets for narrower ranges."""
    return write_pile(sink, load.unsorted(), cuts)
