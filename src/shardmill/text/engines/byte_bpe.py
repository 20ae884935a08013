"""The kernel for GPT-2-style tokenizers: no normalizer, ByteLevel with its regex, perhaps after Digits, then BPE.

It splits words into the pieces that the regex finds, and then merges each piece's bytes. gigatoken is faster, but
has no build for some processors, and cannot load a vocabulary that lacks a byte, such as SmolLM2's.
"""

import heapq
from collections.abc import Callable
from functools import cache

import numpy as np
from tokenizers import pre_tokenizers

from shardmill.jit import inlined, kernel
from shardmill.ragged import Array, Ragged, Texts, offsets_of
from shardmill.text.byte_vocabulary import BYTE_LEVEL, FROM_BYTE_LEVEL
from shardmill.text.engines.intrinsics import STRIDE, load, mix, prefetch
from shardmill.text.engines.normalization import mark_patterns
from shardmill.text.engines.pipeline import CODE_POINTS, ENDS_PATTERN, Step, TokenizerParts
from shardmill.text.engines.trie import TooLargeError, build_trie
from shardmill.text.table_cache import Tables

# A character's kind is its class in the regex, plus `_DIGIT` if a Digits step cuts it off beforehand.
_OTHER, _LETTER, _NUMBER, _WHITESPACE = range(4)
_DIGIT, _UNPROBED = 4, 8
# The first four planes. The rest hold only tags, selectors and private use.
_PROBED = 0x40000
_SPACE, _APOSTROPHE = b" '"
_CONTRACTIONS = tuple(b"stmd")
_LONG_CONTRACTIONS = tuple(int.from_bytes(ending) for ending in (b"re", b"ve", b"ll"))

_BITS = 21
_MASK = _NO_MERGE = (1 << _BITS) - 1
_SALT = 0x61C8FE4680B583EB
_WHOLE_ROWS, _LONGEST_WHOLE = 1 << 17, 12
# Up to this many bytes, searching for the best pair each time beats keeping a heap.
_LONGEST_SCANNED = 96
_POSITION_BITS = 40
_AHEAD = 8


def covers(pipeline: TokenizerParts) -> bool:
    model, steps = pipeline.model, pipeline.pre_tokenizers
    types = [step["type"] for step in steps]
    if model["type"] != "BPE" or pipeline.normalizers or types not in (["ByteLevel"], ["Digits", "ByteLevel"]):
        return False
    vocab = model["vocab"]
    # BPE drops a byte that it has no token for, unless it has something to put in its place.
    substitutes = (model["unk_token"] or model["byte_fallback"]) and not vocab.keys() >= set(BYTE_LEVEL)
    return not (
        substitutes
        or any(model[option] for option in ("continuing_subword_prefix", "end_of_word_suffix", "ignore_merges"))
        or (len(steps) > 1 and steps[-1]["add_prefix_space"])
        or len(set(vocab.values())) < len(vocab)
    )


def build_tables(pipeline: TokenizerParts) -> Tables:
    return merge_tables(pipeline.model) | splitting_tables(pipeline)


def encode(tables: Tables, words: Texts) -> tuple[Ragged, Array]:
    pieces, pieces_before, unsure = split(tables, words)
    ids = merge(tables, pieces)
    return Ragged(ids.values, ids.offsets[pieces_before]), unsure


def splitting_tables(pipeline: TokenizerParts) -> Tables:
    first, last = pipeline.pre_tokenizers[0], pipeline.pre_tokenizers[-1]
    # Latin-1 makes a character of each byte. Patterns are matched from their end.
    patterns = {pattern.encode().decode("latin-1")[::-1]: 0 for pattern in pipeline.added_patterns}
    pattern_ends = np.zeros(256, np.uint8)
    pattern_ends[[ord(pattern[0]) for pattern in patterns]] = ENDS_PATTERN
    return {
        "kinds": _regex_classes() | _digits() if first["type"] == "Digits" else _regex_classes(),
        "patterns": build_trie(patterns),
        "pattern_ends": pattern_ends,
        "settings": np.array([last["add_prefix_space"], first.get("individual_digits", False)]),
    }


def split(tables: Tables, words: Texts) -> tuple[Ragged, Array, Array]:
    """Each piece's bytes, how many pieces precede each word and the end, and which words are unsure."""
    prefix_space, single_digits = tables["settings"].tolist()
    data, size = np.frombuffer(words.data, np.uint8), int(words.lengths.sum()) + len(words)
    text, kinds, offsets, unsure = _classify(data, words.starts, words.stops, size, tables["kinds"], prefix_space)
    mark_patterns(text, offsets, tables["pattern_ends"], tables["patterns"], unsure)
    piece_offsets, pieces_before = _split(text, kinds, offsets, single_digits)
    return Ragged(text, piece_offsets), pieces_before, unsure


@cache
def _regex_classes() -> Array:
    regex = pre_tokenizers.ByteLevel(add_prefix_space=False)

    def class_of(char: str) -> int:
        examples = {_LETTER: "a", _NUMBER: "1", _WHITESPACE: "\n"}
        return next(
            (kind for kind, other in examples.items() if len(regex.pre_tokenize_str(other + char)) == 1), _OTHER
        )

    kinds = _probe(regex, class_of)
    kinds[_SPACE], kinds[_PROBED:] = _WHITESPACE, _UNPROBED
    return kinds


@cache
def _digits() -> Array:
    digits = pre_tokenizers.Digits()
    return _probe(digits, lambda char: _DIGIT if len(digits.pre_tokenize_str(f"1{char}")) == 1 else 0)


def _probe(step: pre_tokenizers.PreTokenizer, kind_of: Callable[[str], int]) -> Array:
    """Ask tokenizers, whose Unicode tables are not Python's. It cuts the alphabet into runs of one kind."""
    # A space would join the run that follows it.
    codes = np.r_[:_SPACE, _SPACE + 1 : 0xD800, 0xE000:_PROBED]
    alphabet = codes.astype("<u4").tobytes().decode("utf-32-le")
    kinds = np.zeros(CODE_POINTS, np.uint8)
    for _, (start, stop) in step.pre_tokenize_str(alphabet):
        kinds[codes[start:stop]] = kind_of(alphabet[start])
    return kinds


@kernel
def _classify(
    data: Array, starts: Array, stops: Array, size: int, kind_of: Array, prefix_space: bool
) -> tuple[Array, Array, Array, Array]:
    """The words end to end, the kind of each byte's character, the offsets, and the words with an unprobed one."""
    text, kinds = np.empty(size + STRIDE, np.uint8), np.empty(size + STRIDE, np.uint8)
    offsets, unsure = np.zeros(len(starts) + 1, np.int64), np.zeros(len(starts), np.bool_)
    count = 0
    for word in range(len(starts)):
        position, stop = starts[word], stops[word]
        if prefix_space and data[position] != _SPACE:
            text[count], kinds[count] = _SPACE, _WHITESPACE
            count += 1
        while position < stop:
            char, width = int(np.int64(data[position])), 1
            if char >= 0x80:
                # `Texts` promises valid UTF-8; the clamps keep a broken promise in bounds.
                width = min(2 + (char >= 0xE0) + (char >= 0xF0), stop - position)
                char &= 0x7F >> width
                for index in range(1, width):
                    char = char << 6 | data[position + index] & 0x3F
                char = min(char, CODE_POINTS - 1)
                unsure[word] |= kind_of[char] == _UNPROBED
            for index in range(width):
                text[count + index], kinds[count + index] = data[position + index], kind_of[char]
            position, count = position + width, count + width
        offsets[word + 1] = count
    return text, kinds, offsets, unsure


@inlined
def _contraction_size(second: int, third: int, room: int) -> int:
    if room >= 2 and second in _CONTRACTIONS:
        return 2
    return 3 if room >= 3 and (second << 8 | third) in _LONG_CONTRACTIONS else 0


@kernel
def _split(text: Array, kinds: Array, offsets: Array, single_digits: bool) -> tuple[Array, Array]:
    """Where each piece starts, and how many precede each word.

    Invariant: `start` is where the regex would begin its next match, and the branches are its alternatives:
    a contraction; a run of one class, with one space before it; a run of whitespace, less its last character
    if something follows. Digits hides a digit from its neighbours, so to them it is the end of the text.
    """
    piece_offsets, pieces_before = np.empty(offsets[-1] + 1, np.int64), np.zeros(len(offsets), np.int64)
    piece_offsets[0] = count = 0
    for word in range(len(offsets) - 1):
        start, stop = offsets[word], offsets[word + 1]
        while start < stop:
            end, kind = start, kinds[start]
            if text[start] == _APOSTROPHE:
                end += _contraction_size(text[start + 1], text[start + 2], stop - start)
            if end == start:
                end += 1
                if text[start] == _SPACE and end < stop and not kinds[end] & _DIGIT:
                    kind = kinds[end]
                single = single_digits and kind & _DIGIT != 0
                while end < stop and (text[end] & 0xC0 == 0x80 if single else kinds[end] == kind):
                    end += 1
                if kind == _WHITESPACE and end < stop and not kinds[end] & _DIGIT:
                    last = end - 1
                    while last > start and text[last] & 0xC0 == 0x80:
                        last -= 1
                    end = last if last > start else end
            count += 1
            piece_offsets[count] = start = end
        pieces_before[word + 1] = count
    return piece_offsets[: count + 1], pieces_before


def merge_tables(model: Step) -> Tables:
    """`pairs` is an open-addressed table whose slots pack a left id, a right id and their merge's rank, or are -1.

    `wholes` is a shortcut, with one short piece per row that is known to merge into a single token.
    """
    vocab, merges = model["vocab"], model["merges"]
    if max(len(merges), *vocab.values()) >= _MASK:
        raise TooLargeError
    keys = np.array([vocab[left] << _BITS | vocab[right] for left, right in merges], np.int64)
    tables: Tables = {
        "byte_ids": np.array([vocab.get(char, -1) for char in BYTE_LEVEL], np.int32),
        "pairs": _pair_table(keys, 4 << len(keys).bit_length()),
        "merged": np.array([vocab[left + right] for left, right in merges], np.int32),
        "wholes": np.zeros((_WHOLE_ROWS, 2), np.int64),
    }
    # Not every token is what its own bytes merge into, so each is tried, with the shortcut still empty.
    alphabet = set(BYTE_LEVEL)
    short = [token for token in vocab if 0 < len(token) <= _LONGEST_WHOLE and alphabet.issuperset(token)]
    short.sort(key=vocab.get, reverse=True)  # The last to claim a row keeps it, and low ids are the frequent ones.
    text = np.frombuffer("".join(short).translate(FROM_BYTE_LEVEL).encode("latin-1") + bytes(STRIDE), np.uint8)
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
