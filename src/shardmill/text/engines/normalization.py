"""The front half of the Unigram and WordPiece kernels: from a word's bytes to its normalized characters."""

from collections.abc import Iterable

import numpy as np

from shardmill.jit import inlined, kernel
from shardmill.ragged import Array, Ragged, Texts
from shardmill.text.engines.pipeline import ENDS_PATTERN, JOINS, REPLACED, SHORT_GRAPHEME, UNSURE, Alphabet
from shardmill.text.engines.trie import ROOT, build_trie, child, has_children, value_of
from shardmill.text.table_cache import Tables


def normalization_tables(alphabet: Alphabet, added_tokens: Iterable[str]) -> Tables:
    """`added_tokens` has each token as tokenizers searches for it, be that before or after normalizing."""
    patterns = [*added_tokens, *alphabet.unsure_strings]
    alphabet.flag((pattern[-1] for pattern in patterns), ENDS_PATTERN)
    # Patterns are matched from their end, since that is a rarer character than their start.
    return alphabet.tables() | {"patterns": build_trie({pattern[::-1]: 0 for pattern in patterns})}


def normalize(tables: Tables, words: Texts) -> tuple[Ragged, Array]:
    """Each word's normalized code points, and whether only the reference can be sure of its ids."""
    flags = tables["flags"]
    unsure = np.zeros(len(words), np.bool_)
    raw = _decode(np.frombuffer(words.data, np.uint8), words.starts, words.stops)
    normalized = _replace(*raw, flags, tables["replacements"], tables["replacement_offsets"], unsure)
    for chars, offsets in (raw, normalized):
        mark_patterns(chars, offsets, flags, tables["patterns"], unsure)
    return Ragged(*normalized), unsure


@kernel
def _decode(data: Array, starts: Array, stops: Array) -> tuple[Array, Array]:
    """UTF-8 to code points. `Texts` promises valid UTF-8; the clamp keeps a broken promise in bounds."""
    size = 0
    for word in range(len(starts)):
        size += stops[word] - starts[word]
    chars, offsets = np.empty(size, np.int32), np.zeros(len(starts) + 1, np.int64)
    count = 0
    for word in range(len(starts)):
        position = starts[word]
        while position < stops[word]:
            char = int(data[position])
            position += 1
            if char >= 0x80:
                trailing = 1 + (char >= 0xE0) + (char >= 0xF0)
                char &= 0x3F >> trailing
                for _ in range(trailing):
                    char = char << 6 | data[position] & 0x3F
                    position += 1
            chars[count] = min(char, 0x10FFFF)
            count += 1
        offsets[word + 1] = count
    return chars[:count], offsets


@inlined
def _utf8_size(char: int) -> int:
    return 1 + (char >= 0x80) + (char >= 0x800) + (char >= 0x10000)


@kernel
def _replace(
    chars: Array, offsets: Array, flags: Array, replacements: Array, spans: Array, unsure: Array
) -> tuple[Array, Array]:
    """Map each character on its own.

    That equals the normalizer wherever a character's neighbours do not matter. The alphabet flags the
    places where they might, and those words are marked unsure.
    """
    size = 0
    for char in chars:
        size += spans[char + 1] - spans[char] if flags[char] & REPLACED else 1
    out, out_offsets = np.empty(size, np.int32), np.zeros(len(offsets), np.int64)
    count = 0
    for word in range(len(offsets) - 1):
        stop = offsets[word + 1]
        for position in range(offsets[word], stop):
            char = chars[position]
            if flags[char] & UNSURE:
                unsure[word] = True
            if not flags[char] & REPLACED:
                out[count] = char
                count += 1
                continue
            for index in range(spans[char], spans[char + 1]):
                out[count] = replacements[index]
                count += 1
            if position + 1 < stop and flags[chars[position + 1]] & JOINS:
                unsure[word] |= _utf8_size(char) + _utf8_size(chars[position + 1]) < SHORT_GRAPHEME
        out_offsets[word + 1] = count
    return out, out_offsets


@kernel
def mark_patterns(chars: Array, offsets: Array, flags: Array, patterns: Array, unsure: Array) -> None:
    """Mark every word that holds a pattern anywhere."""
    for word in range(len(offsets) - 1):
        for last in range(offsets[word], offsets[word + 1]):
            if flags[chars[last]] & ENDS_PATTERN:
                slot = ROOT
                for position in range(last, offsets[word] - 1, -1):
                    slot, node = child(patterns, slot, chars[position])
                    unsure[word] |= value_of(node) >= 0
                    if not has_children(node):
                        break
