"""What a tokenizer does to each code point, as tables that kernels read."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from shardmill.ragged import Array, offsets_of
from shardmill.text.tables import Tables

CODE_POINTS = 0x110000
# Unicode's White_Space property, which tokenizers uses. Python's `isspace` adds U+001C to U+001F.
WHITESPACE = "\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))

REPLACED = 1  # The normalizer changes it.
UNSURE = 2  # A word that holds it goes to the reference.
JOINS = 4  # It may share a grapheme with the character before it.
ENDS_PATTERN = 8  # It is the last character of a string that sends a word to the reference.
SPACE = 16
PUNCTUATION = 32

# Precompiled looks a grapheme up as a whole only if it has fewer bytes than this.
SHORT_GRAPHEME = 6


def code_points(string: str) -> Array:
    return np.frombuffer(string.encode("utf-32-le"), np.int32).copy()


@dataclass
class Alphabet:
    """A normalizer as a map of single characters, with the cases in which it is more than that."""

    flags: Array = field(default_factory=lambda: np.zeros(CODE_POINTS, np.uint8))
    replacements: dict[str, str] = field(default_factory=dict)
    unsure_strings: list[str] = field(default_factory=list)

    def flag(self, characters: Iterable[str], flag: int) -> None:
        self.flags[code_points("".join(characters))] |= flag

    def tables(self) -> Tables:
        self.flag(self.replacements, REPLACED)
        ordered = [self.replacements[character] for character in sorted(self.replacements)]
        lengths = np.zeros(CODE_POINTS, np.int64)
        lengths[self.flags & REPLACED > 0] = [len(replacement) for replacement in ordered]
        return {
            "flags": self.flags,
            "replacements": code_points("".join(ordered)),
            "replacement_offsets": offsets_of(lengths).astype(np.int32),
        }
