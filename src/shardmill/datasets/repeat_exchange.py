"""Finding repeats by two exchanges: one brings equal hashes together, and one takes each repeat back to its shard.

A record's place is one uint64, with the number of its shard above its row. So places sort in the input's order.
"""

from collections.abc import Sequence

import numpy as np

from shardmill.datasets.exchange import KEY
from shardmill.datasets.records import Records
from shardmill.datasets.repeats import RepeatFacts
from shardmill.ragged import Array
from shardmill.storage import files
from shardmill.storage.cache.receipts import Receipt, Sink

# A hash and a place.
BYTES_PER_RECORD = 24
_ROW_BITS = 32


def first_place(shard: int) -> int:
    return shard << _ROW_BITS


def hashed_records(shards: Sequence[Receipt], name: str, first_shard: int) -> Records:
    """The `place` of each record, with the first half of its hash as the key."""

    def read(number: int) -> Records:
        shard, first = shards[number], np.uint64(first_place(first_shard + number))
        key, rest = shard[f"{name}_hashes"].T
        return Records({KEY: key, "rest": rest, "place": first + shard[f"{name}_rows"].astype(np.uint64)})

    return Records.concatenate(files.in_threads(read, range(len(shards)), files.SMALL_REQUESTS))


def repeats_among(records: Records, original_shards: int) -> Records:
    """The place of each repeat's `original`, with its own place as the key.

    With `original_shards`, that many shards at the start are a set of their own. Then a repeat is a record of the
    other shards that occurs in that set, and the other shards are numbered from 0 again.
    """
    order = np.lexsort((records.arrays["rest"], records.arrays[KEY]))
    keys, rests, places = (records.arrays[name][order] for name in (KEY, "rest", "place"))
    is_first = np.append(True, (keys[1:] != keys[:-1]) | (rests[1:] != rests[:-1]))
    originals = places[is_first][np.cumsum(is_first) - 1]
    boundary = np.uint64(first_place(original_shards))
    is_repeat = (originals < boundary) & (places >= boundary) if original_shards else ~is_first
    return Records({KEY: places[is_repeat] - boundary, "original": originals[is_repeat]})


def store_repeats(sink: Sink, ordered: Records, first_shard: int, stop_shard: int) -> RepeatFacts:
    """Store the `rows` of repeats that are sorted by place, and the `offsets` at which each shard's rows begin."""
    shards, rows = _shards_and_rows(ordered.arrays[KEY])
    sink.array("rows", rows)
    sink.array("offsets", np.searchsorted(shards, np.arange(first_shard, stop_shard + 1)))
    first = np.concatenate([ordered.arrays[KEY][:1], ordered.arrays["original"][:1]])
    return {"first": np.column_stack(_shards_and_rows(first)).tolist(), "shards": [first_shard, stop_shard]}


def _shards_and_rows(places: Array) -> tuple[Array, Array]:
    return (places >> np.uint64(_ROW_BITS)).astype(np.int64), places.astype(np.uint32)
