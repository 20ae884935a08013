"""Records that occur twice, anywhere in the input, found by their 128-bit hashes.

The range of hashes is cut into slices. Each task takes a few slices of every shard, so that none holds all hashes.
That suits a few tasks. For more, two exchanges give the same result with fewer reads.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import TypedDict

import numpy as np

from shardmill.arrange.exchange import KEY
from shardmill.arrange.records import Records
from shardmill.ragged import Array, is_among, offsets_of, recurs
from shardmill.storage import files
from shardmill.storage.cache import Receipt, Sink

# The name under which `corpus` and `tlm` store the keys of their records.
RECORD = "record"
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
    # The first shard that this part has rows of, and the one after its last. Absent where it covers all shards.
    shards: list[int]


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
        place, original = min(part.facts["first"] for part in self.found if "first" in part.facts)
        return place, original

    def parts_for(self, shard: int) -> list[Receipt[RepeatFacts]]:
        """What `repeats_of` needs for this shard. A task that took all parts would grow with the data."""
        return self._parts_by_shard.get(shard, [])

    @cached_property
    def _parts_by_shard(self) -> dict[int, list[Receipt[RepeatFacts]]]:
        parts: dict[int, list[Receipt[RepeatFacts]]] = {}
        for part in self.found:
            for shard in _shards_of(part):
                parts.setdefault(shard, []).append(part)
        return parts


def _shards_of(part: Receipt[RepeatFacts]) -> range:
    return range(*part.facts.get("shards", [0, part.blobs["offsets"].rows - 1]))


def write_keys(sink: Sink, name: str, hashes: Array, rows: Array) -> None:
    """Store a shard's records so that a task can read one slice of them. `hashes` has two columns."""
    slices = (hashes[:, 0] >> np.uint64(64 - _SLICE_BITS)).astype(np.uint16)
    order = np.argsort(slices, kind="stable")
    sink.array(f"{name}_hashes", hashes.take(order, axis=0))
    sink.array(f"{name}_rows", rows[order].astype(np.uint32))
    sink.array(f"{name}_edges", offsets_of(np.bincount(slices, minlength=_SLICES)).astype(np.uint32))


def are_kept(shard: Receipt, rows: Array) -> Array:
    """Which of the rows are among the records whose keys the shard has stored."""
    return np.isin(rows, shard[f"{RECORD}_rows"], kind="table")


def slices_per_task(shards: Sequence[Receipt], name: str) -> list[Slices]:
    records = sum(shard.blobs[f"{name}_rows"].rows for shard in shards)
    tasks = min(_SLICES, records // RECORDS_PER_TASK + 1)
    return [(_SLICES * task // tasks, _SLICES * (task + 1) // tasks) for task in range(tasks)]


def runs_per_task(shards: Sequence[Receipt], name: str) -> list[range]:
    """Runs of consecutive shards that hold about as many records as one task should."""
    tasks = offsets_of([shard.blobs[f"{name}_rows"].rows for shard in shards])[:-1] // RECORDS_PER_TASK
    firsts = np.flatnonzero(np.diff(tasks, prepend=-1)).tolist()
    return [range(first, stop) for first, stop in pairwise([*firsts, len(shards)])]


def repeats_of(found: Sequence[Receipt[RepeatFacts]], shard: int, column: str) -> Array:
    """The `rows` of a shard's repeats, or the places of their `originals`, in one and the same order."""

    def read(part: Receipt[RepeatFacts]) -> Array:
        at = _shards_of(part).index(shard)
        return part.blobs[column].array(*part.blobs["offsets"].array(at, at + 2).tolist())

    parts = [part for part in found if shard in _shards_of(part)]
    return np.concatenate([np.zeros(0, np.uint32), *files.in_threads(read, parts, files.SMALL_REQUESTS)])


def _whole(hashes: Array) -> Array:
    """Both columns as one value, which sorts more slowly than a number."""
    return hashes.view("S16")[:, 0]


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
        # Only the records whose hash recurs need the slower, stable sort.
        suspects = np.flatnonzero(recurs(self._hashes[:, 0]))
        halves, rests = self._hashes.take(suspects, axis=0).T
        _, firsts, groups = np.unique(halves, return_index=True, return_inverse=True)
        # Sorting by all 128 bits is slower still, and is needed only where the first 64 agree by chance.
        if (rests != rests[firsts][groups]).any():
            firsts = np.unique(_whole(self._hashes[suspects]), return_index=True)[1]
        return np.delete(suspects, firsts)

    def also_in(self, originals: "HashedRecords") -> Array:
        suspects = np.flatnonzero(is_among(self._hashes[:, 0], np.sort(originals._hashes[:, 0])))
        rivals = originals._hashes[is_among(originals._hashes[:, 0], np.sort(self._hashes[suspects, 0]))]
        return suspects[is_among(_whole(self._hashes[suspects]), np.sort(_whole(rivals)))]

    def write(self, sink: Sink, repeats: Array, originals: "HashedRecords") -> RepeatFacts:
        """Store the `rows` of these records, their `originals`, and the `offsets` at which each shard's rows begin."""
        hashes = self._hashes[repeats]
        rivals = np.flatnonzero(is_among(originals._hashes[:, 0], np.sort(hashes[:, 0])))
        distinct, firsts = np.unique(_whole(originals._hashes[rivals]), return_index=True)
        places, earlier = (
            self._places(repeats),
            originals._places(rivals[firsts[distinct.searchsorted(_whole(hashes))]]),
        )
        sink.array("rows", self._rows[repeats])
        sink.array("originals", earlier)
        sink.array("offsets", np.searchsorted(repeats, self._starts))
        if not len(repeats):
            return {}
        first = np.array([places.min(), earlier[places.argmin()]])
        return {"first": np.column_stack(shards_and_rows(first)).tolist()}

    def _places(self, indexes: Array) -> Array:
        shards = np.searchsorted(self._starts, indexes, side="right") - 1
        places: Array = ((shards << _ROW_BITS) + self._rows[indexes]).astype(np.uint64)
        return places


# Finding repeats by two exchanges: one brings equal hashes together, and one takes each repeat back to its shard.
#
# A record's place is one uint64, with the number of its shard above its row. So places sort in the input's order.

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
    shards, rows = shards_and_rows(ordered.arrays[KEY])
    sink.array("rows", rows)
    sink.array("originals", ordered.arrays["original"])
    sink.array("offsets", np.searchsorted(shards, np.arange(first_shard, stop_shard + 1)))
    first = np.concatenate([ordered.arrays[KEY][:1], ordered.arrays["original"][:1]])
    return {"first": np.column_stack(shards_and_rows(first)).tolist(), "shards": [first_shard, stop_shard]}


def shards_and_rows(places: Array) -> tuple[Array, Array]:
    return (places.astype(np.uint64) >> np.uint64(_ROW_BITS)).astype(np.int64), places.astype(np.uint32)


# Clusters of documents that share a key, across all shards, with no task holding more than a shard's share.
#
# A document is known by its row in the whole input. A link says that a document is in one cluster with an earlier one,
# and goes to the shard of the later. That shard joins its links into clusters. Where this joins documents of earlier
# shards, it passes that on as new links. Links only move towards the first shard, so the rounds end. By then, every
# document but the first of its cluster has been linked to an earlier one.

DOCUMENT = "document"
EARLIER = "earlier"


def links_of(later: Array, earlier: Array) -> Records:
    return Records({KEY: later.astype(np.uint64), EARLIER: earlier.astype(np.uint64)})


def matches(keyed: Records) -> tuple[Records, Records]:
    """The first document with each key, and links to it from the others. Equal keys must come in document order."""
    order = np.argsort(keyed.arrays[KEY], kind="stable")
    keys, documents = keyed.arrays[KEY][order], keyed.arrays[DOCUMENT][order]
    is_first = np.ones(len(keys), bool)
    is_first[1:] = keys[1:] != keys[:-1]
    firsts = documents[is_first]
    links = links_of(documents[~is_first], firsts[np.cumsum(is_first)[~is_first] - 1])
    return Records({KEY: keys[is_first], DOCUMENT: firsts}), links


def matches_in_shard(documents: Array, keys: Array) -> tuple[Records, Records]:
    """As `matches`, for one row of keys per document. So a key leaves a shard once, however common it is."""
    firsts, links = [], links_of(documents[:0], documents[:0])
    for key in keys.T:
        first, new_links = matches(Records({KEY: key, DOCUMENT: documents}))
        firsts.append(first)
        links = Records.concatenate([links, new_links])
    return Records.concatenate(firsts), to_firsts(links)


def to_firsts(links: Records) -> Records:
    """The same clusters, as one link from each document to the first of its cluster, in the documents' order."""
    if not len(links):
        return links
    # Imported here, since most runs never need it.
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    documents, ends = np.unique(np.concatenate([links.arrays[KEY], links.arrays[EARLIER]]), return_inverse=True)
    graph = coo_array((np.ones(len(links), bool), tuple(ends.reshape(2, -1))), shape=(len(documents),) * 2)
    _, clusters = connected_components(graph, directed=False)
    firsts = documents[np.unique(clusters, return_index=True)[1]][clusters]
    return links_of(documents[firsts != documents], firsts[firsts != documents])


def joined(known: Records, arrived: Records, first_row: int) -> tuple[Records, Records]:
    """A shard's links once more have arrived, and those of them that are new to earlier shards."""
    links = to_firsts(Records.concatenate([known, arrived]))
    later = links.arrays[KEY]
    return links, links.take(np.flatnonzero((later < first_row) & ~np.isin(later, known.arrays[KEY])))


# A link may then still lead to a dropped document of an earlier shard. So each shard asks where its links end.
# A question goes from shard to shard along the links, and from the first of the cluster an answer comes back.

_ASKED, _IS_ANSWER = "asked", "is_answer"


def questions(links: Records, first_row: int) -> Records:
    """One for each document of an earlier shard that this shard's own are linked to."""
    later, earlier = links.arrays[KEY], links.arrays[EARLIER]
    leaves = (later >= first_row) & (earlier < first_row)
    asked, at = np.unique(earlier[leaves], return_index=True)
    is_answer = np.zeros(len(asked), np.uint8)
    return Records({KEY: asked, _ASKED: asked, DOCUMENT: later[leaves][at], _IS_ANSWER: is_answer})


def answered(links: Records, arrived: Records, first_row: int) -> tuple[Records, Records]:
    """A shard's links with the answers that have arrived, and what it sends on for the questions.

    A question goes to the shard of its KEY, and DOCUMENT is the one that asks. In an answer, the two change places.
    """
    answers, asking = (arrived.take(np.flatnonzero(arrived.arrays[_IS_ANSWER] == each)).arrays for each in (1, 0))
    later, earlier = links.arrays[KEY], _replaced(links.arrays[EARLIER], answers[_ASKED], answers[DOCUMENT])
    reached, asker = _replaced(asking[KEY], later, earlier), asking[DOCUMENT]
    is_first = reached >= first_row
    sent = {KEY: np.where(is_first, asker, reached), DOCUMENT: np.where(is_first, reached, asker)}
    return links_of(later, earlier), Records({**asking, **sent, _IS_ANSWER: is_first.astype(np.uint8)})


def _replaced(values: Array, old: Array, new: Array) -> Array:
    order, is_old, result = np.argsort(old), np.isin(values, old), values.copy()
    result[is_old] = new[order[old[order].searchsorted(values[is_old])]]
    return result


def store_links(sink: Sink, links: Records, first_row: int) -> None:
    """Store a shard's links, and as `dropped` the rows of its own documents that are linked to an earlier one."""
    links.store(sink)
    rows = links.arrays[KEY].astype(np.int64) - first_row
    sink.array("dropped", rows[rows >= 0])
