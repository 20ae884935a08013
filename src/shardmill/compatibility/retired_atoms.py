"""The released shuffle of the atoms flow, as an exchange of one round with a packet for every bucket."""

from collections.abc import Iterable, Iterator, Sequence
from io import BytesIO
from itertools import pairwise

import numpy as np

from shardmill.atoms.buckets import as_frames, as_records
from shardmill.atoms.checks.flags import flags_of
from shardmill.atoms.checks.survey import survey_of
from shardmill.atoms.cleaning import DROPPED_SLOTS
from shardmill.atoms.facts import Order, ParsedShard, Scattered, ScatterFacts, Survey
from shardmill.atoms.shard_order import ShardOrder
from shardmill.atoms.tally import Sums
from shardmill.datasets.exchange import KEY, Bucket, packets_by_range
from shardmill.datasets.records import Records
from shardmill.formats.frames import Frames
from shardmill.options.common import Engine
from shardmill.ragged import Array
from shardmill.runtime.stages.stage import stage
from shardmill.storage.cache.receipts import NoFacts, Receipt, Sink
from shardmill.tasks import atoms

FILTERED = DROPPED_SLOTS["max_force"]


@stage(version=atoms.scatter.version, batch=4)
def scatter(sink: Sink, parsed: ParsedShard, order: Order, number: int) -> ScatterFacts:
    return atoms.scatter.function(sink, parsed, ShardOrder.of(order, number), order["bucket_edges"][1:-1].tolist())


@stage(version=atoms.write.version, batch=4, publishes=True)
def write(
    sink: Sink,
    scattered: Sequence[Scattered],
    span: tuple[int, int],
    odd: bool,
    weights: dict[str, float],
    engine: Engine,
) -> NoFacts:
    ranges = list(pairwise(range(len(scattered[0].facts["packet_offsets"]))))
    packets = packets_by_range(scattered, ranges)
    return atoms.write.function(sink, [Bucket(packets[each]) for each in ranges[slice(*span)]], odd, weights, engine)


@stage(version=atoms.tally.version, batch=8)
def tally(sink: Sink, parsed: ParsedShard, order: Order, number: int, counted: Receipt | None) -> Sums:
    return atoms.tally.function(sink, parsed, ShardOrder.of(order, number), counted)


def survey(frames: Frames, parsed: ParsedShard, order: Order, number: int) -> Survey:
    shard_order = ShardOrder.of(order, number)
    return survey_of(frames, parsed, shard_order, flags_of(frames, parsed, shard_order))


def slots_of(order: Order, number: int) -> Array:
    return ShardOrder.of(order, number).slots()


def scatter_frames(frames: Frames, slots: Array, bucket_edges: Array) -> Iterator[bytes]:
    records = as_records(frames, slots)
    for start, stop in pairwise(bucket_edges.tolist()):
        packet = BytesIO()
        if len(rows := np.flatnonzero((records.arrays[KEY] >= start) & (records.arrays[KEY] < stop))):
            records.take(rows).write(packet)
        yield packet.getvalue()


def gather(packets: Iterable[bytes]) -> Frames:
    records = Records.concatenate([Records.read(packet) for packet in packets if packet])
    return as_frames(records.take(np.argsort(records.arrays[KEY])))
