"""What each character counts as, when texts are compared word by word."""

import unicodedata
from functools import cache

# A mark, such as an accent, belongs to what precedes it. An unspaced character is a word of its own.
# A symbol, which may be punctuation, is left out, but it ends the word if it stands between two digits.
SPACE, LETTER, MARK, UNSPACED, DIGIT, SYMBOL = range(6)

_UNSPACED_SCRIPTS = [
    range(0x0E00, 0x10A0),  # Thai, Lao, Tibetan, Myanmar
    range(0x1780, 0x1800),  # Khmer
    range(0x3005, 0x3130),  # kana, Bopomofo
    range(0x31F0, 0x3200),  # more kana
    range(0x3400, 0xA4D0),  # Han, Yi
    range(0xF900, 0xFB00),  # more Han
    range(0x20000, 0x40000),
]
_VARIATION_SELECTORS = range(0xFE00, 0xFE10)


@cache
def folded(character: str) -> str:
    """In lower case and with its accents apart. Nothing is left of an invisible character."""
    if kind_of(character) == SYMBOL:
        return character
    parts = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", character).casefold())
    return "".join(part for part in parts if not _is_invisible(part))


@cache
def kind_of(character: str) -> int:
    """For a character that `folded` has returned."""
    if character.isspace():
        return SPACE
    if (category := unicodedata.category(character)[0]) in "MPS":
        return MARK if category == "M" else SYMBOL
    if any(ord(character) in script for script in _UNSPACED_SCRIPTS):
        return UNSPACED
    return DIGIT if character.isdecimal() else LETTER


def _is_invisible(character: str) -> bool:
    is_control = unicodedata.category(character) in ("Cc", "Cf") and not character.isspace()
    return is_control or ord(character) in _VARIATION_SELECTORS
