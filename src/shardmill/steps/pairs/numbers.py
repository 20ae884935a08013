"""The step `numbers`."""

import re
import unicodedata

import numpy as np

from shardmill.readers.text.base import TextBatch
from shardmill.steps.base import Columns, Measure, step

_DIGITS = re.compile(r"\d+")
# All but the ASCII digits, and the first bytes of those of Arabic, the Indic scripts, Burmese, Khmer, and wide text.
_NO_DIGITS = bytes(set(range(256)) - set(b"0123456789\xd9\xdb\xe0\xe1\xef"))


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
            digits = source.translate(None, _NO_DIGITS)
            if digits != target.translate(None, _NO_DIGITS) or not digits.isascii():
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
