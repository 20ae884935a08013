"""The step `numbers`."""

import re
import unicodedata

import numpy as np

from shardmill.readers.text.base import TextBatch
from shardmill.steps.base import Columns, Measure, step

_DIGITS = re.compile(r"\d+")
# The first bytes of the digits of ASCII, Arabic, the Indic scripts, Burmese, Khmer, and the wide ones.
_MAY_HOLD_DIGIT = re.compile(rb"[0-9]|\xd9[\xa0-\xa9]|\xdb[\xb0-\xb9]|\xe0|\xe1[\x81\x9f]|\xef\xbc")


@step(version=1)
class Numbers(Measure[TextBatch]):
    """Drops a pair if each side has a number that the other lacks, in whatever notation, or one side has many.

    One side may spell a number out, so a long pair is forgiven that.
    """

    max_conflicts: int = 0
    max_unmatched_per_word: float = 0.035

    def measure(self, batch: TextBatch) -> Columns:
        unmatched = np.zeros((len(batch), 2), np.int32)
        for row, (source, target) in enumerate(zip(*(side.as_bytes() for side in batch.sides), strict=True)):
            if _MAY_HOLD_DIGIT.search(source) or _MAY_HOLD_DIGIT.search(target):
                ours, theirs = _DIGITS.findall(source.decode()), _DIGITS.findall(target.decode())
                if ours != theirs:
                    unmatched[row] = _unmatched(ours, theirs), _unmatched(theirs, ours)
        words = 1 + sum(side.every.lengths for side in batch.words_by_side)
        return {"conflicts": unmatched.min(axis=1), "unmatched_per_word": unmatched.max(axis=1) / words}


def _unmatched(numbers: list[str], others: list[str]) -> int:
    """Separators and zeros are ignored, so 1,500,000 matches 1.5 million and 150万. 3 pm matches 15:00."""
    plain = list(map(_plain, others))
    digits, hours = "".join(plain).replace("0", ""), {int(each) % 12 for each in plain if len(each) < 3}
    return sum(
        each.replace("0", "") not in digits and not (len(each) < 3 and int(each) <= 24 and int(each) % 12 in hours)
        for each in set(map(_plain, numbers))
    )


def _plain(number: str) -> str:
    return number if number.isascii() else "".join(str(unicodedata.digit(each)) for each in number)
