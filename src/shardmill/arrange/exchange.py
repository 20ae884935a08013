"""Sorting records by key across all shards, with no task holding more than a bucket of them.

A bucket is a range of keys. If each shard wrote a packet for every bucket, the requests would grow with the square of
the data. So a task divides its records into a pile of at most `FAN` packets, each for a range of buckets. Packets for
a range are then divided again, until each range is one bucket. 16 buckets take one round, 256 two, and 4,096 three.
A `Partition` may set a wider fan, which saves rounds at the price of smaller packets.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, Self, TypedDict

import numpy as np

from shardmill.arrange.records import IDS, Records
from shardmill.storage import files
from shardmill.storage.cache import Receipt, Sink

FAN = 16
_WIDEST_FAN = 128
_BYTES_WORTH_A_REQUEST = 250_000
# The column of uint64 that records are sorted by.
KEY = "key"

# The first bucket of a range, and the one after its last.
BucketRange = tuple[int, int]


class PileFacts(TypedDict):
    # Where each packet starts in the pile's file, and where the last one ends.
    packet_offsets: list[int]
    # How many tokens each packet holds, if its records are items.
    packet_tokens: list[int]


def fan_for(pile_bytes: int) -> int:
    """As many packets as a pile of this size can fill."""
    return min(_WIDEST_FAN, max(FAN, pile_bytes // _BYTES_WORTH_A_REQUEST))


@dataclass(frozen=True)
class Partition:
    # The lowest key of each bucket. The first is 0.
    lowest_keys: list[int]
    fan: int = FAN

    @classmethod
    def of_hashes(cls, total_bytes: int, bucket_bytes: int) -> Self:
        """For keys that are spread evenly over all 64 bits."""
        count = max(1, -(-total_bytes // bucket_bytes))
        return cls([(number << 64) // count for number in range(count)])

    @property
    def whole(self) -> BucketRange:
        return 0, len(self.lowest_keys)

    def parts(self, buckets: BucketRange) -> list[BucketRange]:
        first, stop = buckets
        count = min(self.fan, stop - first)
        return list(pairwise(first + (stop - first) * part // count for part in range(count + 1)))

    def cuts(self, buckets: BucketRange | None = None) -> list[int]:
        """The keys at which a pile is cut into packets. By default, those of the first round."""
        return [self.lowest_keys[first] for first, _ in self.parts(buckets or self.whole)[1:]]


class Packet(NamedTuple):
    pile: Receipt
    start: int
    stop: int
    tokens: int = 0

    @property
    def size(self) -> int:
        return self.stop - self.start

    def read(self) -> Records:
        return Records.read(files.read_range(self.pile.blobs["packets"].url, self.start, self.stop))


class Bucket(NamedTuple):
    """Packets in the order of the shards that they came from. A bucket that no record fell in has none."""

    packets: list[Packet]

    def unsorted(self) -> Records:
        threads = files.threads_for(self.packets[0].pile.blobs["packets"].url)
        return Records.concatenate(files.in_threads(Packet.read, self.packets, threads))

    def load(self) -> Records:
        """Records with equal keys keep their order."""
        records = self.unsorted()
        return records.take(np.argsort(records.arrays[KEY], kind="stable"))


def write_pile(sink: Sink, records: Records, cuts: Sequence[int]) -> PileFacts:
    packet_of_record = np.searchsorted(np.array(cuts, np.uint64), records.arrays[KEY], side="right")
    offsets = [0]
    with sink.part_path("packets") as path, path.open("wb") as stream:
        for packet in range(len(cuts) + 1):
            if len(rows := np.flatnonzero(packet_of_record == packet)):
                records.take(rows).write(stream)
            offsets.append(stream.tell())
    sizes = records.ragged[IDS].lengths if IDS in records.ragged else np.zeros(len(records))
    tokens = np.bincount(packet_of_record, sizes, len(cuts) + 1).astype(np.int64)
    return {"packet_offsets": offsets, "packet_tokens": tokens.tolist()}


def packets_by_range(
    piles: Iterable[Receipt[PileFacts]], ranges: Sequence[BucketRange]
) -> dict[BucketRange, list[Packet]]:
    found: dict[BucketRange, list[Packet]] = {buckets: [] for buckets in ranges}
    for pile in piles:
        # A packet goes into a task's arguments and cache key, so it carries only what reading it needs.
        blobs = {"packets": pile.blobs["packets"]}
        bare: Receipt = Receipt(pile.stage, pile.key, blobs, facts={}, task_run_id=pile.task_run_id)
        packets = zip(ranges, pairwise(pile.facts["packet_offsets"]), pile.facts["packet_tokens"], strict=True)
        for buckets, (start, stop), tokens in packets:
            if stop > start:
                found[buckets].append(Packet(bare, start, stop, tokens))
    return found


def grouped_by_size(packets: Sequence[Packet], most_bytes: int) -> list[Bucket]:
    """Group consecutive packets so that each group fits in one task's memory."""
    groups: list[Bucket] = []
    room = 0
    for packet in packets:
        if packet.size > room:
            groups.append(Bucket([]))
            room = most_bytes
        groups[-1].packets.append(packet)
        room -= packet.size
    return groups
