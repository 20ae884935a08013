"""The back half of the byte-level BPE kernel: from a piece's bytes to its ids.

`pairs` is an open-addressed table whose slots pack a left id, a right id and their merge's rank, or are -1.
`wholes` is a shortcut, with one short piece per row that is known to merge into a single token.
"""

import heapq

import numpy as np

from shardmill.jit import inlined, kernel
from shardmill.ragged import Array, Ragged, offsets_of
from shardmill.text.engines.intrinsics import STRIDE, load, mix, prefetch
from shardmill.text.engines.pipeline import Step
from shardmill.text.engines.trie import TooLargeError
from shardmill.text.tables import Tables

_BITS = 21
_MASK = _NO_MERGE = (1 << _BITS) - 1
_SALT = 0x61C8FE4680B583EB
_WHOLE_ROWS, _LONGEST_WHOLE = 1 << 17, 12
# Up to this many bytes, searching for the best pair each time beats keeping a heap.
_LONGEST_SCANNED = 96
_POSITION_BITS = 40
_AHEAD = 8


def merge_tables(model: Step, byte_characters: str) -> Tables:
    vocab, merges = model["vocab"], model["merges"]
    if max(len(merges), *vocab.values()) >= _MASK:
        raise TooLargeError
    keys = np.array([vocab[left] << _BITS | vocab[right] for left, right in merges], np.int64)
    tables: Tables = {
        "byte_ids": np.array([vocab.get(char, -1) for char in byte_characters], np.int32),
        "pairs": _pair_table(keys, 4 << len(keys).bit_length()),
        "merged": np.array([vocab[left + right] for left, right in merges], np.int32),
        "wholes": np.zeros((_WHOLE_ROWS, 2), np.int64),
    }
    # Not every token is what its own bytes merge into, so each is tried, with the shortcut still empty.
    byte_of, alphabet = {ord(char): byte for byte, char in enumerate(byte_characters)}, set(byte_characters)
    short = [token for token in vocab if 0 < len(token) <= _LONGEST_WHOLE and alphabet.issuperset(token)]
    short.sort(key=vocab.get, reverse=True)  # The last to claim a row keeps it, and low ids are the frequent ones.
    text = np.frombuffer("".join(short).translate(byte_of).encode("latin-1") + bytes(STRIDE), np.uint8)
    tokens = Ragged(text.copy(), offsets_of([len(token) for token in short]))
    ids = merge(tables, tokens)
    _fill_wholes(tables["wholes"], tokens.values, tokens.offsets, ids.values, ids.offsets)
    return tables


def merge(tables: Tables, pieces: Ragged) -> Ragged:
    """`pieces.values` must have `STRIDE` spare bytes at its end."""
    model = tables["byte_ids"], tables["pairs"], tables["merged"], tables["wholes"]
    return Ragged(*_merge(pieces.values, pieces.offsets, *model))


@inlined
def _slot(pairs: Array, key: int) -> int:
    """The slot that holds this pair, or the free one where it belongs."""
    slot = key * _SALT >> 40 & len(pairs) - 1
    while pairs[slot] >> _BITS != key and pairs[slot] >= 0:
        slot = (slot + 1) & len(pairs) - 1
    return slot


@inlined
def _rank(pairs: Array, left: int, right: int) -> int:
    """A free slot reads as `_NO_MERGE`."""
    rank: int = pairs[_slot(pairs, left << _BITS | right)] & _MASK
    return rank


@kernel
def _pair_table(keys: Array, size: int) -> Array:
    pairs = np.full(size, -1, np.int64)
    for rank in range(len(keys)):
        pairs[_slot(pairs, keys[rank])] = keys[rank] << _BITS | rank
    return pairs


@inlined
def _whole_key(text: Array, start: int, size: int) -> tuple[int, int, int]:
    """A piece's row, its first 8 bytes, and its next 4 with its size. In the row, the id follows those."""
    head, tail = load(text, start, size), load(text, start + 8, min(size - 8, 4)) << 8 | min(size, 255)
    return mix(head ^ _SALT, tail ^ _SALT >> 1) & _WHOLE_ROWS - 1, head, tail


@kernel
def _fill_wholes(wholes: Array, text: Array, offsets: Array, ids: Array, id_offsets: Array) -> None:
    for piece in range(len(offsets) - 1):
        if id_offsets[piece + 1] - id_offsets[piece] == 1:
            row, head, tail = _whole_key(text, offsets[piece], offsets[piece + 1] - offsets[piece])
            wholes[row, 0], wholes[row, 1] = head, tail << _BITS | ids[id_offsets[piece]]


@kernel
def _merge(
    text: Array, offsets: Array, byte_ids: Array, pairs: Array, merged: Array, wholes: Array
) -> tuple[Array, Array]:
    """Merge the pair of lowest rank, the leftmost among equals, until none is left. So does tokenizers.

    Invariant: `ranks[i]` is the rank of the piece's current ids `i` and `i + 1`. A row of `wholes` matches only
    on every byte and the size, and holds what this same loop gave.
    """
    ids, id_offsets = np.empty(offsets[-1], np.int32), np.zeros(len(offsets), np.int64)
    ranks = np.empty(_LONGEST_SCANNED, np.int64)
    count = 0
    for piece in range(len(offsets) - 1):
        ahead = min(piece + _AHEAD, len(offsets) - 2)
        prefetch(wholes, 16 * _whole_key(text, offsets[ahead], offsets[ahead + 1] - offsets[ahead])[0])
        start, stop = offsets[piece], offsets[piece + 1]
        row, head, tail = _whole_key(text, start, stop - start)
        if wholes[row, 0] == head and wholes[row, 1] >> _BITS == tail:
            ids[count] = wholes[row, 1] & _MASK
            id_offsets[piece + 1] = count = count + 1
            continue

        size = 0
        for position in range(start, stop):
            ids[count + size] = byte_ids[text[position]]
            size += ids[count + size] >= 0
        if size > _LONGEST_SCANNED:
            size = _merge_long(ids[count : count + size], pairs, merged)
        else:
            for index in range(size - 1):
                ranks[index] = _rank(pairs, ids[count + index], ids[count + index + 1])
            while size > 1:
                best = _NO_MERGE << 8
                for index in range(size - 1):
                    best = min(best, ranks[index] << 8 | index)
                if best >> 8 == _NO_MERGE:
                    break
                at, token, size = best & 255, merged[best >> 8], size - 1
                ids[count + at] = token
                for index in range(at + 1, size):
                    ids[count + index], ranks[index] = ids[count + index + 1], ranks[index + 1]
                if at > 0:
                    ranks[at - 1] = _rank(pairs, ids[count + at - 1], token)
                if at + 1 < size:
                    ranks[at] = _rank(pairs, token, ids[count + at + 1])
        id_offsets[piece + 1] = count = count + size
    return ids[:count], id_offsets


@kernel
def _merge_long(ids: Array, pairs: Array, merged: Array) -> int:
    """The same merges in O(n log n), in place. Returns how many ids remain.

    Invariant: the live ids form a linked list, and the heap holds the rank and position of each pair in it that
    can merge. An entry whose rank is no longer that of its position is stale.
    """
    size = len(ids)
    before, after, ranks = np.arange(-1, size - 1), np.arange(1, size + 1), np.full(size, _NO_MERGE, np.int32)
    for at in range(size - 1):
        ranks[at] = _rank(pairs, ids[at], ids[at + 1])
    heap = [ranks[at] << _POSITION_BITS | at for at in range(size) if ranks[at] != _NO_MERGE]
    heapq.heapify(heap)
    while heap:
        rank, at = divmod(heapq.heappop(heap), 1 << _POSITION_BITS)
        if ranks[at] != rank:
            continue
        absorbed = after[at]
        ids[at], after[at] = merged[rank], after[absorbed]
        ranks[at] = ranks[absorbed] = _NO_MERGE
        if after[at] < size:
            before[after[at]] = at
        for left in before[at], at:
            if left >= 0 and after[left] < size:
                ranks[left] = _rank(pairs, ids[left], ids[after[left]])
                if ranks[left] != _NO_MERGE:
                    heapq.heappush(heap, ranks[left] << _POSITION_BITS | left)
    count = at = 0
    while at < size:
        ids[count], count, at = ids[at], count + 1, after[at]
    return count
