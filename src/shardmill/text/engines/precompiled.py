"""SentencePiece's Precompiled normalizer, as an alphabet.

tokenizers applies it a grapheme at a time. A short grapheme that starts with a key is replaced whole; in
any other, each character is replaced by its own key. So it is a map of single characters, except in a
short grapheme of several characters that starts with a key. Words that may hold one are left unsure.
"""

import base64
import unicodedata
from typing import Any

import numpy as np

from shardmill.text.engines.alphabet import JOINS, SHORT_GRAPHEME, SPACE, WHITESPACE, Alphabet

# Supersets of the characters that join the grapheme before them, and of those that join the one after.
_JOINING_CATEGORIES = {"Mn", "Mc", "Me", "Cf", "Lm", "Cn"}
_OTHER_JOINERS = "\u0e33\u0eb3"
_PREPENDED = {*range(0x600, 0x606), 0x6DD, 0x70F, 0x890, 0x891, 0x8E2, 0xD4E, *range(0x11000, 0x12000)}


def short_rules(normalizer: dict[str, Any]) -> dict[str, str]:
    """The rules whose key could be a short grapheme; tokenizers never applies the others.

    The charsmap is a byte count, a darts-clone double array of that size, and NUL-terminated replacements.
    """
    charsmap = base64.b64decode(normalizer["precompiled_charsmap"])
    size = int.from_bytes(charsmap[:4], "little")
    units = np.frombuffer(charsmap, "<u4", size // 4, 4).astype(np.int64)
    bases = np.arange(len(units)) ^ (units >> 10 << ((units & 0x200) >> 6))
    labels = np.arange(1, 256)
    rules = {}
    frontier = [(b"", 0)]
    while frontier:
        key, unit = frontier.pop()
        if key and units[unit] & 0x100:
            start = 4 + size + int(units[bases[unit]] & 0x7FFFFFFF)
            rules[key.decode()] = charsmap[start : charsmap.index(0, start)].decode()
        if len(key) + 1 < SHORT_GRAPHEME:
            children = bases[unit] ^ labels
            found = units.take(children, mode="clip") & 0x800000FF == labels
            frontier += [(key + bytes([label]), children[label - 1]) for label in labels[found].tolist()]
    return rules


def is_local(rules: dict[str, str]) -> bool:
    """Whether every space survives, whatever shares its grapheme."""
    return not any(key[0] == " " or ord(key[0]) in _PREPENDED for key in rules)


def precompiled_alphabet(rules: dict[str, str]) -> Alphabet:
    alphabet = Alphabet(
        replacements={key: value for key, value in rules.items() if len(key) == 1},
        unsure_strings=[key for key in rules if len(key) > 1],
    )
    # A line feed joins only a carriage return. Where each becomes whitespace, the amount of it does not matter.
    if not all(rules.get(char, char) in list(WHITESPACE) for char in "\r\n"):
        alphabet.unsure_strings.append("\r\n")
    basic_plane = map(chr, range(0x10000))
    alphabet.flag((char for char in basic_plane if unicodedata.category(char) in _JOINING_CATEGORIES), JOINS)
    alphabet.flag(_OTHER_JOINERS, JOINS)
    alphabet.flags[0x10000:] |= JOINS
    alphabet.flag(WHITESPACE, SPACE)
    return alphabet
