"""The front half of the byte-level BPE kernel: from words to the pieces that ByteLevel's regex finds."""

from collections.abc import Callable
from functools import cache

import numpy as np
from tokenizers import pre_tokenizers

from shardmill.jit import inlined, kernel
from shardmill.ragged import Array, Ragged, Texts
from shardmill.text.engines.alphabet import CODE_POINTS, ENDS_PATTERN
from shardmill.text.engines.intrinsics import STRIDE
from shardmill.text.engines.normalization import mark_patterns
from shardmill.text.engines.pipeline import TokenizerParts
from shardmill.text.engines.trie import build_trie
from shardmill.text.tables import Tables

# A character's kind is its class in the regex, plus `_DIGIT` if a Digits step cuts it off beforehand.
_OTHER, _LETTER, _NUMBER, _WHITESPACE = range(4)
_DIGIT, _UNPROBED = 4, 8
# The first four planes. The rest hold only tags, selectors and private use.
_PROBED = 0x40000
_SPACE, _APOSTROPHE = b" '"
_CONTRACTIONS = tuple(b"stmd")
_LONG_CONTRACTIONS = tuple(int.from_bytes(ending) for ending in (b"re", b"ve", b"ll"))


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
