"""The steps of a frozen tokenizer, what they do to each code point, and whether they work a word at a time."""

import base64
import json
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from shardmill.ragged import Array, offsets_of
from shardmill.text.table_cache import Tables

Step = dict[str, Any]

# These keep a space, and treat what is on either side of it separately.
_LOCAL_NORMALIZERS = {"BertNormalizer", "Lowercase", "NFC", "NFD", "NFKC", "NFKD", "StripAccents"}
_WHITESPACE_DROPPERS = {"BertPreTokenizer", "Whitespace", "WhitespaceSplit"}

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

# Supersets of the characters that join the grapheme before them, and of those that join the one after.
_JOINING_CATEGORIES = {"Mn", "Mc", "Me", "Cf", "Lm", "Cn"}
_OTHER_JOINERS = "\u0e33\u0eb3"
_PREPENDED = {*range(0x600, 0x606), 0x6DD, 0x70F, 0x890, 0x891, 0x8E2, 0xD4E, *range(0x11000, 0x12000)}


class TokenizerParts:
    def __init__(self, spec: dict[str, Any]) -> None:
        self.model: Step = spec["model"]
        self.normalizers = flatten_steps(spec["normalizer"], "normalizers")
        self.pre_tokenizers = flatten_steps(spec["pre_tokenizer"], "pretokenizers")
        self._added_tokens: list[Step] = spec["added_tokens"]
        without_model = {"model": {"type": "WordLevel", "vocab": {}, "unk_token": ""}, "added_tokens": []}
        front = Tokenizer.from_str(json.dumps(spec | without_model))
        self._normalizer: Any = front.normalizer
        self._pre_tokenizer: Any = front.pre_tokenizer

    def normalize(self, text: str) -> str:
        return text if self._normalizer is None else str(self._normalizer.normalize_str(text))

    def pre_tokenize(self, text: str) -> list[str]:
        return [part for part, _ in self._pre_tokenizer.pre_tokenize_str(text)]

    @cached_property
    def added_patterns(self) -> list[str]:
        """Each added token as tokenizers searches for it."""
        return [
            self.normalize(token["content"]) if token["normalized"] else token["content"]
            for token in self._added_tokens
        ]

    @cached_property
    def precompiled_rules(self) -> dict[str, str]:
        """Empty unless the normalizer is Precompiled."""
        return _short_rules(self.normalizers[0]) if self._normalizer_types == ["Precompiled"] else {}

    def is_wordwise(self) -> bool:
        """Whether a text's ids are its words' ids, concatenated, for the cuts that `batches_of_words` makes."""
        return self._normalizes_locally() and self._breaks_at_cuts() and self._added_tokens_stay_in_words()

    def cuts_lines(self) -> bool:
        """Whether text may be cut at a line break, as at a space. A word that spans one is nearly always new."""
        steps = [step for step in self.pre_tokenizers if step["type"] != "Digits"]
        is_byte_level = [(step["type"], step.get("add_prefix_space")) for step in steps] == [("ByteLevel", False)]
        return is_byte_level and not any("\n" in pattern for pattern in self.added_patterns)

    @property
    def _normalizer_types(self) -> list[str]:
        return [step["type"] for step in self.normalizers]

    def _normalizes_locally(self) -> bool:
        if self._normalizer_types == ["Precompiled"]:
            # Every space must survive, whatever shares its grapheme.
            return not any(key[0] == " " or ord(key[0]) in _PREPENDED for key in self.precompiled_rules)
        return _LOCAL_NORMALIZERS.issuperset(self._normalizer_types)

    def _breaks_at_cuts(self) -> bool:
        steps = self.pre_tokenizers
        # Such a step treats the start of a text specially, and every word would be one.
        if any(step.get("prepend_scheme") == "first" for step in steps):
            return False
        # Digits leaves a space with what follows it, and only adds breaks.
        breaker = next((step for step in steps if step["type"] != "Digits"), {"type": None})
        if breaker["type"] == "Metaspace":
            return bool(breaker["split"])
        if breaker["type"] == "ByteLevel":
            # Its regex groups runs of whitespace, so the normalizer must not make one reach a cut.
            return bool(breaker["use_regex"]) and self._normalizer_types in ([], ["NFC"])
        return breaker["type"] in _WHITESPACE_DROPPERS

    def _added_tokens_stay_in_words(self) -> bool:
        may_add_whitespace = self._normalizer_types not in ([], ["NFC"])
        keeps_whitespace = self.pre_tokenizers[0]["type"] not in _WHITESPACE_DROPPERS
        strips_past_cuts = may_add_whitespace and keeps_whitespace
        return all(pattern and " " not in pattern for pattern in self.added_patterns) and not any(
            token["rstrip"] or (token["lstrip"] and token["normalized"] and strips_past_cuts)
            for token in self._added_tokens
        )


def flatten_steps(step: Step | None, members: str) -> list[Step]:
    if step is None:
        return []
    if step["type"] == "Sequence":
        return [leaf for member in step[members] for leaf in flatten_steps(member, members)]
    return [step]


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


def _short_rules(normalizer: dict[str, Any]) -> dict[str, str]:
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


def precompiled_alphabet(rules: dict[str, str]) -> Alphabet:
    """SentencePiece's Precompiled normalizer, as an alphabet.

    tokenizers applies it a grapheme at a time. A short grapheme that starts with a key is replaced whole; in
    any other, each character is replaced by its own key. So it is a map of single characters, except in a
    short grapheme of several characters that starts with a key. Words that may hold one are left unsure.
    """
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
