"""Records that occur twice, anywhere in the input, found by their 64-bit hashes.

The range of hashes is cut into slices. Each task takes a few slices of every shard, so that none holds all hashes.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypedDict

import numpy as np

from shardmill.ragged import Array, offsets_of
from shardmill.report.summary import CountFacts
from shardmill.storage import files
from shardmill.storage.cache.receipts import Receipt, Sink

_SLICE_BITS = 10
_SLICES = 1 << _SLICE_BITS
RECORDS_PER_TASK = 1 << 22

# The first slice that a task takes, and the one after its last.
Slices = tuple[int, int]
# The number of a shard, and a row in it.
Place = list[int]


class RepeatFacts(TypedDict, total=False):
    # The first repeat, and the record that it repeats. Absent where there is none.
    first: list[Place]


@dataclass(frozen=True)
class Repeats:
    """Every occurrence of a record but the first."""

    found: list[Receipt[RepeatFacts]]

    @property
    def count(self) -> int:
        return sum(part.blobs["rows"].rows for part in self.found)

    @property
    def first(self) -> tuple[Place, Place]:
        """The first repeat, and the record that it repeats."""
        place, original = min(part.facts["first"] for part in self.found if part.facts)
        return place, original


def write_keys(sink: Sink, name: str, hashes: Array, rows: Array) -> None:
    """Store a shard's records, at 12 bytes each, so that a task can read one slice of them."""
    slices = (hashes >> np.uint64(64 - _SLICE_BITS)).astype(np.uint16)
    order = np.argsort(slices, kind="stable")
    sink.array(f"{name}_hashes", hashes[order])
    sink.array(f"{name}_rows", rows[order].astype(np.uint32))
    sink.array(f"{name}_edges", offsets_of(np.bincount(slices, minlength=_SLICES)).astype(np.uint32))


def slices_per_task(shards: Sequence[Receipt], name: str) -> list[Slices]:
    records = sum(shard.blobs[f"{name}_rows"].rows for shard in shards)
    tasks = min(_SLICES, records // RECORDS_PER_TASK + 1)
    return [(_SLICES * task // tasks, _SLICES * (task + 1) // tasks) for task in range(tasks)]


def repeated_rows(found: Sequence[Receipt], shard: int) -> Array:
    def rows(part: Receipt) -> Array:
        return part.blobs["rows"].array(*part.blobs["offsets"].array(shard, shard + 2).tolist())

    return np.sort(np.concatenate(files.in_threads(rows, found, files.SMALL_REQUESTS)))


def without_repeats(sink: Sink, shard: Receipt[CountFacts], rows: Array) -> CountFacts:
    """A shard's counts once these rows are dropped. The rows are stored for their listing."""
    sink.array("dropped_duplicate", rows)
    before = shard.facts
    return {
        "read": before["read"],
        "kept": before["kept"] - len(rows),
        "dropped": before["dropped"] | {"duplicate": len(rows)},
    }


def is_among(hashes: Array, ordered: Array) -> Array:
    if not len(ordered):
        return np.zeros(len(hashes), bool)
    found: Array = ordered.take(np.searchsorted(ordered, hashes), mode="clip") == hashes
    return found


class HashedRecords:
    """Some slices of every shard. Records with one hash stand in the input's order."""

    def __init__(self, shards: Sequence[Receipt], name: str, slices: Slices) -> None:
        def read(shard: Receipt) -> tuple[Array, Array]:
            first, *_, last = shard.blobs[f"{name}_edges"].array(slices[0], slices[1] + 1).tolist()
            return shard.blobs[f"{name}_hashes"].array(first, last), shard.blobs[f"{name}_rows"].array(first, last)

        hashes, rows = zip(*files.in_threads(read, shards, files.SMALL_REQUESTS), strict=True)
        self._hashes, self._rows = np.concatenate(hashes), np.concatenate(rows)
        self._starts = offsets_of([len(of_shard) for of_shard in rows])

    def later_occurrences(self) -> Array:
        ordered = np.sort(self._hashes)
        # Only the records whose hash recurs need the slower, stable sort.
        suspects = np.flatnonzero(is_among(self._hashes, ordered[1:][ordered[1:] == ordered[:-1]]))
        firsts = np.unique(self._hashes[suspects], return_index=True)[1]
        return np.delete(suspects, firsts)

    def also_in(self, originals: "HashedRecords") -> Array:
        return np.flatnonzero(is_among(self._hashes, np.sort(originals._hashes)))

    def write(self, sink: Sink, repeats: Array, originals: "HashedRecords") -> RepeatFacts:
        """Store the `rows` of these records, and the `offsets` at which each shard's rows begin."""
        offsets = np.searchsorted(repeats, self._starts)
        sink.array("rows", self._rows[repeats])
        sink.array("offsets", offsets)
        if not len(repeats):
            return {}
        in_first_shard = repeats[: offsets[offsets > 0][0]]
        first = in_first_shard[self._rows[in_first_shard].argmin()]
        original = np.argmax(originals._hashes == self._hashes[first])
        return {"first": [self._place(first), originals._place(original)]}

    def _place(self, index: np.intp) -> Place:
        return [int(np.searchsorted(self._starts, index, side="right")) - 1, int(self._rows[index])]
