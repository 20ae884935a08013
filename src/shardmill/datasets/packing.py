"""Packing documents into items of a given length. A piece is as much of one document as lies in one item."""

from bisect import bisect_left, insort
from dataclasses import dataclass
from typing import Literal, TypedDict

import numpy as np

from shardmill.datasets.items import IDS, ORIGIN, RECORDS
from shardmill.datasets.records import Records
from shardmill.ragged import Array, Ragged, offsets_of, positions_of
from shardmill.text.splice import join


@dataclass(frozen=True)
class Packing:
    method: Literal["concat", "whole"]
    seq_len: int


class PackFacts(TypedDict):
    # Documents that `whole` had to cut, as they are longer than an item.
    cut_documents: int
    # What did not fill a last item: its tokens, and the documents that lay wholly in it.
    tail_tokens: int
    tail_documents: int


@dataclass(frozen=True)
class Packed:
    # The columns that have a value per token, by item.
    columns: dict[str, Ragged]
    # For each item, the length and the origin of each of its pieces.
    piece_lengths: Ragged
    origins: Ragged
    facts: PackFacts

    def position_ids(self) -> Ragged:
        lengths = self.piece_lengths.values
        starts = np.repeat(offsets_of(lengths)[:-1].astype(np.int32), lengths)
        return Ragged(np.arange(len(starts), dtype=np.int32) - starts, self.columns[IDS].offsets)


def pack(documents: Records, packing: Packing | None) -> Packed:
    """Without packing, each document is an item."""
    if packing is None:
        one_each = np.arange(len(documents) + 1)
        lengths, origins = Ragged(documents.ragged[IDS].lengths, one_each), Ragged(documents.arrays[ORIGIN], one_each)
        return Packed(documents.ragged, lengths, origins, {"cut_documents": 0, "tail_tokens": 0, "tail_documents": 0})
    return (_concatenated if packing.method == "concat" else _fitted)(documents, packing.seq_len)


def _concatenated(documents: Records, seq_len: int) -> Packed:
    """The first document may have started in the window before, and is then not wholly in the tail."""
    offsets, starts_here = documents.ragged[IDS].offsets, documents.arrays["starts_here"]
    item_edges = np.arange(0, offsets[-1] + 1, seq_len)
    end = int(item_edges[-1])
    piece_edges = np.union1d(item_edges, offsets[offsets < end])
    document_of_piece = np.searchsorted(offsets, piece_edges[:-1], side="right") - 1
    first_pieces = np.searchsorted(piece_edges, item_edges)
    return Packed(
        columns={name: Ragged(column.values[:end], item_edges) for name, column in documents.ragged.items()},
        piece_lengths=Ragged(np.diff(piece_edges), first_pieces),
        origins=Ragged(documents.arrays[ORIGIN][document_of_piece], first_pieces),
        facts={
            "cut_documents": 0,
            "tail_tokens": int(offsets[-1]) - end,
            "tail_documents": int(np.count_nonzero(starts_here & (offsets[:-1] >= end))),
        },
    )


def _fitted(documents: Records, seq_len: int) -> Packed:
    offsets, lengths = documents.ragged[IDS].offsets, documents.ragged[IDS].lengths
    piece_counts = -(-lengths // seq_len)
    document_of_piece = np.repeat(np.arange(len(lengths)), piece_counts)
    piece_starts = offsets[document_of_piece] + seq_len * positions_of(np.zeros_like(lengths), piece_counts)
    piece_edges = np.append(piece_starts, offsets[-1])
    item_of_piece = best_fit(np.diff(piece_edges), seq_len)
    order = np.argsort(item_of_piece, kind="stable")
    first_pieces = offsets_of(np.unique(item_of_piece, return_counts=True)[1])
    piece_lengths = np.diff(piece_edges)[order]
    item_edges = offsets_of(piece_lengths)[first_pieces]
    return Packed(
        columns={
            name: Ragged(Ragged(column.values, piece_edges).take(order).values, item_edges)
            for name, column in documents.ragged.items()
        },
        piece_lengths=Ragged(piece_lengths, first_pieces),
        origins=Ragged(documents.arrays[ORIGIN][document_of_piece[order]], first_pieces),
        facts={"cut_documents": int(np.count_nonzero(piece_counts > 1)), "tail_tokens": 0, "tail_documents": 0},
    )


def best_fit(lengths: Array, capacity: int) -> Array:
    """Each piece's item. The longest piece goes first, into the item that it leaves with the least room.

    An item is named by the piece that opened it. So items stand in the order of the stream, and not sorted by length.
    """
    item_of_piece = np.empty(len(lengths), np.int64)
    items_by_room: dict[int, list[int]] = {}
    rooms: list[int] = []
    order = np.argsort(-lengths, kind="stable")
    for piece, length in zip(order.tolist(), lengths[order].tolist(), strict=True):
        tightest = bisect_left(rooms, length)
        if tightest == len(rooms):
            item, room = piece, capacity
        else:
            room = rooms[tightest]
            item = items_by_room[room].pop()
            if not items_by_room[room]:
                del rooms[tightest], items_by_room[room]
        item_of_piece[piece] = item
        if room - length not in items_by_room:
            insort(rooms, room - length)
        items_by_room.setdefault(room - length, []).append(item)
    return item_of_piece


def blocks_of(sentences: Records, bos: int, seq_len: int) -> Records:
    """Runs of consecutive sentences behind one `bos`, each as long as fits in `seq_len`. Each sentence fits alone."""
    ids = sentences.ragged[IDS]
    firsts = [0]
    while firsts[-1] < len(ids):
        firsts.append(int(np.searchsorted(ids.offsets, ids.offsets[firsts[-1]] + seq_len - 1, side="right")) - 1)
    blocks = join([bos, Ragged(ids.values, ids.offsets[firsts])], ids.values.dtype)
    return Records({ORIGIN: sentences.arrays[ORIGIN][firsts[:-1]], RECORDS: np.diff(firsts)}, {IDS: blocks})
