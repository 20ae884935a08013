"""Text cut as the quality rules of Gopher, C4 and FineWeb expect it: punctuation and English clitics are words too.

This is the plain version. `prose_kernel` is its compiled twin.
"""

import re
import unicodedata
from collections import Counter
from functools import cache, cached_property
from importlib import import_module

import numpy as np

from shardmill.ragged import Array, Ragged, Texts, offsets_of
from shardmill.text.word_hashes import word_hash

# A word's flags.
HAS_LETTER, IS_PUNCTUATION, ENDS_SENTENCE, STARTS_LINE = 1, 2, 4, 8
SENTENCE_ENDS = ".!?‼⁇⁈⁉。！？．｡؟۔।॥։።፧။។"
TOP_SIZES, REPEATED_SIZES = range(2, 5), range(5, 11)
FIRST_ASTRAL, FIRST_ASTRAL_HAN = 0x10000, 0x20000

# Each character is of one kind: a lower-case or other letter, A an upper-case one, d a digit, s a space, n a line
# break, ! the end of a sentence, j a joiner, o other punctuation, y a symbol, or one of . , ' / - with its like.
_KINDS = {"\n": "n", ":": ",", "’": "'"} | dict.fromkeys(SENTENCE_ENDS, "!") | dict.fromkeys("_&@+", "j")
_WORD = re.compile(
    r"""
    [aAd]+
    (?: (?: (?<!a)\. | \.(?!A) | j | (?<=d),(?=d) | /(?=d) | '(?![aA]{1,2}(?![aAd])) ) [aAd]+ )*  # 3.14, O'Neil
    (?: ,//[^sn]*                      # the rest of a URL
      | (?<=A)(?<![aAd]A)\.(?!\.) )?   # the stop of an initial
    | (?<=[aAd])'[aA]{1,2}(?![aAd])    # 's, 'll
    | \.+ | -+ | [^sn]
    """,
    re.VERBOSE,
)


def _kind_of(character: str) -> str:
    if character in ".,'/-" or character in _KINDS:
        return character if character in ".,'/-" else _KINDS[character]
    category = unicodedata.category(character)
    if character.isspace() or category[0] in "LM":
        return "s" if character.isspace() else "A" if category == "Lu" else "a"
    return "d" if category == "Nd" else "o" if category[0] in "PC" or character.isascii() else "y"


@cache
def kinds() -> str:
    """By code point, below `FIRST_ASTRAL`. Those above are symbols, such as emoji, up to the Han characters."""
    return "".join(_kind_of(chr(code)) for code in range(FIRST_ASTRAL))


def split(texts: Texts) -> tuple[Ragged, Array, Array]:
    """Each text's words as hashes, and each word's length and flags."""
    table, hashes, lengths, flags = kinds(), [], [], []
    for text in texts.strings():
        codes = map(ord, text)
        of_text = "".join(table[c] if c < FIRST_ASTRAL else "y" if c < FIRST_ASTRAL_HAN else "a" for c in codes)
        words, previous_end = list(_WORD.finditer(of_text)), 0
        hashes.append([word_hash(text[word.start() : word.end()]) for word in words])
        for word in words:
            starts_line = word is words[0] or "n" in of_text[previous_end : word.start()]
            is_punctuation, has_letter = not set(word[0]) & set("aAdy"), "a" in word[0].lower()
            is_end = word[0] in (".", "!")
            flags.append(
                has_letter * HAS_LETTER
                + is_punctuation * IS_PUNCTUATION
                + is_end * ENDS_SENTENCE
                + starts_line * STARTS_LINE
            )
            lengths.append(len(word[0]))
            previous_end = word.end()
    return Ragged.from_rows(hashes, np.uint64), np.array(lengths, np.int32), np.array(flags, np.uint8)


def repetition(words: Ragged, lengths: Array) -> Array:
    """For each text, the characters in its commonest n-gram of each of `TOP_SIZES`, and then in its repeated ones."""
    found = np.zeros((len(words), len(TOP_SIZES) + len(REPEATED_SIZES)), np.int64)
    for row, covered in enumerate(found):
        own, edges = words[row].tolist(), offsets_of(lengths[words.offsets[row] : words.offsets[row + 1]])
        for column, size in enumerate([*TOP_SIZES, *REPEATED_SIZES]):
            grams = [tuple(own[at : at + size]) for at in range(len(own) - size + 1)]
            if size in TOP_SIZES and grams:
                [(gram, count)] = Counter(grams).most_common(1)
                covered[column] = count * (edges[(at := grams.index(gram)) + size] - edges[at] + size - 1)
            seen, at = set(), 0
            while size in REPEATED_SIZES and at < len(grams):
                if grams[at] in seen:
                    covered[column] += edges[at + size] - edges[at]
                    at += size
                else:
                    seen.add(grams[at])
                    at += 1
    return found


class Prose:
    def __init__(self, texts: Texts, engine: str) -> None:
        self._routines = import_module(__name__ if engine == "reference" else f"{__name__}_kernel")
        self.words: Ragged
        self.words, self.lengths, self.flags = self._routines.split(texts)

    def has(self, flag: int) -> Array:
        marks: Array = self.flags & flag > 0
        return marks

    def total(self, of_words: Array) -> Array:
        """The sum over each text's words."""
        totals, is_filled = np.zeros(len(self.words), np.int64), self.words.lengths > 0
        totals[is_filled] = np.add.reduceat(of_words, self.words.offsets[:-1][is_filled], dtype=np.int64)
        return totals

    def per_word(self, counts: Array | list[int]) -> Array:
        shares: Array = counts / np.maximum(1, self.words.lengths)
        return shares

    def repetition(self) -> Array:
        found: Array = self._routines.repetition(self.words, self.lengths)
        return found

    @cached_property
    def sentences(self) -> Array:
        """One starts with each line, and with the first word after a full stop that is no punctuation."""
        marked = np.flatnonzero(~self.has(IS_PUNCTUATION) | self.has(ENDS_SENTENCE | STARTS_LINE))
        starts = self.has(STARTS_LINE)
        starts[marked[1:][self.has(ENDS_SENTENCE)[marked[:-1]] & ~self.has(IS_PUNCTUATION)[marked[1:]]]] = True
        return self.total(starts)


def repeats_among(parts: list[str]) -> tuple[int, int]:
    """How many lines or paragraphs repeat an earlier one, and how many characters they have."""
    distinct = set(parts)
    if len(distinct) == len(parts):
        return 0, 0
    return len(parts) - len(distinct), sum(map(len, parts)) - sum(map(len, distinct))
