"""Packing documents into items of a given length. A piece is as much of one document as lies in one item.

The documents of a set are one stream of tokens, which is cut into windows at fixed offsets. Each window is packed by
itself. The windows depend on the stream alone, so the result does not depend on the shards.
"""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple, TypedDict

import numpy as np

from shardmill.arrange.mixing import scrambled
from shardmill.arrange.records import IDS, MASK, ORIGIN, RECORDS, TARGET, Chunk, CountedChunk, Records
from shardmill.formats.tokens.base import IGNORED
from shardmill.ragged import Array, Ragged, join, offsets_of, positions_of
from shardmill.runtime.stage import once_per_task

WINDOW_TOKENS = 1 << 23
# A window's last item is seldom full, so a window has room for at least this many.
_LEAST_ITEMS = 16


class Window(NamedTuple):
    # The chunks that it overlaps. `start` and `stop` count tokens from the start of the first.
    chunks: list[CountedChunk]
    start: int
    stop: int
    # Whether an item that crosses an edge is cut there. If not, it belongs to the window that it starts in.
    cuts_items: bool

    def load(self) -> Records:
        starts = offsets_of([each.tokens for each in self.chunks]).tolist()
        # The next window, which is most often in the same task, begins in the chunk in which this one ends.
        loaded = (once_per_task(each.chunk, each.chunk.load) for each in self.chunks)
        return Records.concatenate(list(map(self._within, loaded, starts)))

    def _within(self, items: Records, chunk_start: int) -> Records:
        offsets = items.ragged[IDS].offsets
        start, stop = np.clip([self.start - chunk_start, self.stop - chunk_start], 0, offsets[-1])
        first, last = np.searchsorted(offsets, [start, stop]).tolist()
        if self.cuts_items and offsets[first] > start:
            first -= 1
        edges = np.clip(offsets[first : last + 1], start, stop) if self.cuts_items else offsets[first : last + 1]
        ragged = {
            name: Ragged(each.values[edges[0] : edges[-1]], edges - edges[0]) for name, each in items.ragged.items()
        }
        arrays = {name: each[first:last] for name, each in items.arrays.items()}
        return Records(arrays | {"starts_here": offsets[first:last] >= start}, ragged)


def windows_of(chunks: Sequence[CountedChunk], seq_len: int, cuts_items: bool) -> list[Window]:
    """A window's size is a multiple of `seq_len`, so that only the last one leaves a tail."""
    filled = [each for each in chunks if each.tokens]
    *starts, total = offsets_of([each.tokens for each in filled]).tolist()
    size = seq_len * max(_LEAST_ITEMS, WINDOW_TOKENS // seq_len)
    windows = []
    for start in range(0, total, size):
        first, last = bisect_right(starts, start) - 1, bisect_left(starts, start + size)
        windows.append(Window(filled[first:last], start - starts[first], start - starts[first] + size, cuts_items))
    return windows


@dataclass(frozen=True)
class Packing:
    method: Literal["concat", "whole"]
    seq_len: int
    # Whether the documents come in a random order. Then the pieces of a long one are scattered too.
    is_shuffled: bool = False


class PackFacts(TypedDict):
    # Documents that `whole` had to cut, as they are longer than an item.
    cut_documents: int
    # What did not fill a last item: its tokens, and the documents that lay wholly in it.
    tail_tokens: int
    tail_documents: int


NOTHING_PACKED: PackFacts = {"cut_documents": 0, "tail_tokens": 0, "tail_documents": 0}


@dataclass(frozen=True)
class Packed:
    # The columns that have a value per token, by item.
    columns: dict[str, Ragged]
    # For each item, the length and the origin of each of its pieces.
    piece_lengths: Ragged
    origins: Ragged
    facts: PackFacts
    # The origins of the documents that lay wholly in the tail.
    dropped: Array = field(default_factory=lambda: np.zeros(0, np.int64))

    def take(self, items: Array) -> "Packed":
        columns = {name: column.take(items) for name, column in self.columns.items()}
        return replace(
            self, columns=columns, piece_lengths=self.piece_lengths.take(items), origins=self.origins.take(items)
        )

    def labels(self) -> Ragged | None:
        """Unshifted. A piece's first token is masked, since it would be predicted from another conversation."""
        if MASK not in self.columns:
            return self.columns.get(TARGET)
        labels = self.columns[IDS].values.astype(np.int32)
        labels[self.columns[MASK].values == 0] = IGNORED
        labels[offsets_of(self.piece_lengths.values)[:-1]] = IGNORED
        return Ragged(labels, self.columns[IDS].offsets)


class PackedChunk(NamedTuple):
    chunk: Chunk
    # Without it, each document is an item.
    packing: Packing | None = None

    def load(self) -> Packed:
        documents = self.chunk.load()
        if self.packing:
            return (_concatenated if self.packing.method == "concat" else _fitted)(documents, self.packing)
        one_each = np.arange(len(documents) + 1)
        lengths, origins = Ragged(documents.ragged[IDS].lengths, one_each), Ragged(documents.arrays[ORIGIN], one_each)
        return Packed(documents.ragged, lengths, origins, NOTHING_PACKED)


def _concatenated(documents: Records, packing: Packing) -> Packed:
    """The first document may have started in the window before, and is then not wholly in the tail."""
    offsets, starts_here = documents.ragged[IDS].offsets, documents.arrays["starts_here"]
    item_edges = np.arange(0, offsets[-1] + 1, packing.seq_len)
    end = int(item_edges[-1])
    piece_edges = np.union1d(item_edges, offsets[offsets < end])
    document_of_piece = np.searchsorted(offsets, piece_edges[:-1], side="right") - 1
    first_pieces = np.searchsorted(piece_edges, item_edges)
    in_tail = documents.arrays[ORIGIN][starts_here & (offsets[:-1] >= end)]
    packed = Packed(
        columns={name: Ragged(column.values[:end], item_edges) for name, column in documents.ragged.items()},
        piece_lengths=Ragged(np.diff(piece_edges), first_pieces),
        origins=Ragged(documents.arrays[ORIGIN][document_of_piece], first_pieces),
        facts={"cut_documents": 0, "tail_tokens": int(offsets[-1]) - end, "tail_documents": len(in_tail)},
        dropped=np.sort(in_tail),
    )
    if not packing.is_shuffled:
        return packed
    return packed.take(np.argsort(_random_keys(packed.origins.values[first_pieces[:-1]]), kind="stable"))


def _random_keys(origins: Array) -> Array:
    """The order of the origins follows from the seed, so these keys do too."""
    return scrambled(scrambled(np.arange(len(origins), dtype=np.uint64)) + origins.astype(np.uint64))


def _fitted(documents: Records, packing: Packing) -> Packed:
    offsets, lengths, seq_len = documents.ragged[IDS].offsets, documents.ragged[IDS].lengths, packing.seq_len
    piece_counts = -(-lengths // seq_len)
    document_of_piece = np.repeat(np.arange(len(lengths)), piece_counts)
    piece_starts = offsets[document_of_piece] + seq_len * positions_of(np.zeros_like(lengths), piece_counts)
    piece_edges = np.append(piece_starts, offsets[-1])
    origins = documents.arrays[ORIGIN][document_of_piece]
    # An item stands where the piece that opened it stood in the stream, so items are not sorted by length.
    places = document_of_piece
    if packing.is_shuffled and len(lengths):
        anywhere = (_random_keys(origins) % np.uint64(len(lengths))).astype(np.int64)
        places = np.where(piece_counts[document_of_piece] > 1, anywhere, places)
    item_of_piece = best_fit(np.diff(piece_edges), origins, seq_len)
    order = np.lexsort((item_of_piece, places[item_of_piece]))
    first_pieces = np.append(np.flatnonzero(np.diff(item_of_piece[order], prepend=-1)), len(order))
    piece_lengths = np.diff(piece_edges)[order]
    item_edges = offsets_of(piece_lengths)[first_pieces]
    return Packed(
        columns={
            name: Ragged(Ragged(column.values, piece_edges).take(order).values, item_edges)
            for name, column in documents.ragged.items()
        },
        piece_lengths=Ragged(piece_lengths, first_pieces),
        origins=Ragged(origins[order], first_pieces),
        facts={"cut_documents": int(np.count_nonzero(piece_counts > 1)), "tail_tokens": 0, "tail_documents": 0},
    )


def best_fit(lengths: Array, origins: Array, capacity: int) -> Array:
    """For each piece, the piece that opened its item.

    The longest piece goes first, into the item that it leaves with the least room. Pieces with one origin are copies
    of a document. They are placed in a row, and their items take no more until the last is placed.
    """
    item_of_piece = np.empty(len(lengths), np.int64)
    items_by_room: dict[int, list[int]] = {}
    rooms: list[int] = []
    withheld: list[tuple[int, int]] = []
    _, firsts, numbers = np.unique(origins, return_index=True, return_inverse=True)
    order = np.lexsort((firsts[numbers], -lengths))
    is_last_copy = np.diff(origins[order], append=-1) != 0
    for piece, length, is_last in zip(order.tolist(), lengths[order].tolist(), is_last_copy.tolist(), strict=True):
        tightest = bisect_left(rooms, length)
        if tightest == len(rooms):
            item, room = piece, capacity
        else:
            room = rooms[tightest]
            item = items_by_room[room].pop()
            if not items_by_room[room]:
                del rooms[tightest], items_by_room[room]
        item_of_piece[piece] = item
        withheld.append((item, room - length))
        while is_last and withheld:
            item, room = withheld.pop()
            if room not in items_by_room:
                insort(rooms, room)
            items_by_room.setdefault(room, []).append(item)
    return item_of_piece


def blocks_of(sentences: Records, bos: int, seq_len: int) -> Records:
    """Runs of consecutive sentences behind one `bos`, each as long as fits in `seq_len`. Each sentence fits alone."""
    ids = sentences.ragged[IDS]
    firsts = [0]
    while firsts[-1] < len(ids):
        firsts.append(int(np.searchsorted(ids.offsets, ids.offsets[firsts[-1]] + seq_len - 1, side="right")) - 1)
    blocks = join([bos, Ragged(ids.values, ids.offsets[firsts])], ids.values.dtype)
    return Records({ORIGIN: sentences.arrays[ORIGIN][firsts[:-1]], RECORDS: np.diff(firsts)}, {IDS: blocks})
