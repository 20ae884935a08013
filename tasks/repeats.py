"""Records that occur twice, anywhere in the input, by 64-bit hashes. Each task takes a slice of the hashes."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from shardmill.ragged import Array, offsets_of
from shardmill.runtime.stages.run import Run
from shardmill.runtime.stages.stage import stage
from shardmill.storage import files
from shardmill.storage.cache.receipts import Facts, Receipt, Sink

_SLICE_BITS = 10
_SLICES = 1 << _SLICE_BITS
RECORDS_A_TASK = 1 << 22

Slices = tuple[int, int]


def write_keys(sink: Sink, name: str, hashes: Array, rows: Array) -> None:
    """Store a shard's records, at 12 bytes each, so that a task can read one slice of them."""
    slices = (hashes >> np.uint64(64 - _SLICE_BITS)).astype(np.uint16)
    order = np.argsort(slices, kind="stable")
    sink.array(f"{name}_hashes", hashes[order])
    sink.array(f"{name}_rows", rows[order].astype(np.uint32))
    sink.array(f"{name}_edges", offsets_of(np.bincount(slices, minlength=_SLICES)).astype(np.uint32))


@dataclass(frozen=True)
class Repeats:
    """The later occurrences. A place is the number of a shard and a row in it."""

    found: list[Receipt]

    @classmethod
    def within(cls, run: Run, shards: list[Receipt], name: str) -> Self:
        return cls(run.each(duplicates(shards, name, part) for part in _parts(shards, name)))

    @classmethod
    def of(cls, run: Run, known: list[Receipt], known_name: str, shards: list[Receipt], name: str) -> Self:
        """The records of `shards` that also occur in `known`."""
        parts = _parts(known, known_name) if shards else []
        return cls(run.each(overlap(known, known_name, shards, name, part) for part in parts))

    @property
    def count(self) -> int:
        return sum(part.blobs["rows"].rows for part in self.found)

    @property
    def first(self) -> tuple[list[int], list[int]]:
        """The place of the first repeat, and of the record that it repeats."""
        place, original = min(part.facts["first"] for part in self.found if part.facts)
        return place, original


def repeated_rows(found: list[Receipt], shard: int) -> Array:
    def rows(part: Receipt) -> Array:
        return part.blobs["rows"].array(*part.blobs["offsets"].array(shard, shard + 2).tolist())

    return np.sort(np.concatenate(files.in_threads(rows, found, files.SMALL_REQUESTS)))


def without_repeats(sink: Sink, shard: Receipt, rows: Array) -> Facts:
    """A shard's counts once these rows are dropped, which are stored for their listing."""
    sink.array("dropped_duplicate", rows)
    read, kept, dropped = (shard.facts[name] for name in ("read", "kept", "dropped"))
    return {"read": read, "kept": kept - len(rows), "dropped": dropped | {"duplicate": len(rows)}}


@stage(version=1)
def duplicates(sink: Sink, shards: list[Receipt], name: str, part: Slices) -> Facts:
    keys = _Keys(shards, name, part)
    ordered = np.sort(keys.hashes)
    # Only the records whose hash recurs need the slower, stable sort.
    suspects = np.flatnonzero(is_among(keys.hashes, ordered[1:][ordered[1:] == ordered[:-1]]))
    firsts = np.unique(keys.hashes[suspects], return_index=True)[1]
    return keys.write(sink, np.delete(suspects, firsts), keys)


@stage(version=1)
def overlap(sink: Sink, known: list[Receipt], known_name: str, shards: list[Receipt], name: str, part: Slices) -> Facts:
    originals, keys = _Keys(known, known_name, part), _Keys(shards, name, part)
    return keys.write(sink, np.flatnonzero(is_among(keys.hashes, np.sort(originals.hashes))), originals)


def is_among(hashes: Array, ordered: Array) -> Array:
    if not len(ordered):
        return np.zeros(len(hashes), bool)
    found: Array = ordered.take(np.searchsorted(ordered, hashes), mode="clip") == hashes
    return found


def _parts(shards: list[Receipt], name: str) -> list[Slices]:
    records = sum(shard.blobs[f"{name}_rows"].rows for shard in shards)
    count = min(_SLICES, records // RECORDS_A_TASK + 1)
    return [(_SLICES * part // count, _SLICES * (part + 1) // count) for part in range(count)]


class _Keys:
    """Some slices of every shard. Records with one hash stand in the input's order."""

    def __init__(self, shards: list[Receipt], name: str, part: Slices) -> None:
        def read(shard: Receipt) -> tuple[Array, Array]:
            first, *_, last = shard.blobs[f"{name}_edges"].array(part[0], part[1] + 1).tolist()
            return shard.blobs[f"{name}_hashes"].array(first, last), shard.blobs[f"{name}_rows"].array(first, last)

        hashes, rows = zip(*files.in_threads(read, shards, files.SMALL_REQUESTS), strict=True)
        self.hashes, self._rows = np.concatenate(hashes), np.concatenate(rows)
        self._starts = offsets_of([len(own) for own in rows])

    def write(self, sink: Sink, chosen: Array, originals: "_Keys") -> Facts:
        offsets = np.searchsorted(chosen, self._starts)
        sink.array("rows", self._rows[chosen])
        sink.array("offsets", offsets)
        if not len(chosen):
            return {}
        in_first_shard = chosen[: offsets[offsets > 0][0]]
        first = in_first_shard[self._rows[in_first_shard].argmin()]
        original = np.argmax(originals.hashes == self.hashes[first])
        return {"first": [self._place(first), originals._place(original)]}

    def _place(self, index: np.intp) -> list[int]:
        return [int(np.searchsorted(self._starts, index, side="right")) - 1, int(self._rows[index])]
