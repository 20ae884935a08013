"""The checks that every flow of pairs makes, besides the search for misaligned lines."""

from typing import NamedTuple

import numpy as np

from shardmill.ragged import Array
from shardmill.steps.findings import Found
from shardmill.steps.pairs.slips import WINDOW

# Good translations often exceed a ratio of 3 when the tokenizer suits one language better.
EXTREME_RATIO = 5
# Odd, so that a pair's hash depends on both sides and on their order.
_MIXER = np.uint64(0x9E3779B97F4A7C15)


def pair_hashes(source: Array, target: Array) -> Array:
    hashes: Array = source * _MIXER + target
    return hashes


def exceeds_ratio(lengths: Array, ratio: float) -> Array:
    source, target = lengths.T
    exceeds: Array = np.maximum(source, target) > ratio * np.minimum(source, target)
    return exceeds


def as_uint16(counts: Array) -> Array:
    """The checks need no larger count, and this keeps the cache small."""
    capped: Array = np.minimum(counts, np.iinfo(np.uint16).max)
    return capped.astype(np.uint16)


class OddPairs(NamedTuple):
    duplicates: Found
    identical: Found
    ratio: Found

    def findings(self, pairs: int, duplicate_remedy: str = "", ratio_remedy: str = "") -> list[str]:
        return [
            *self.duplicates.finding(pairs, "Duplicate pairs", duplicate_remedy),
            *self.identical.finding(pairs, "Pairs whose source and target are identical"),
            *self.ratio.finding(pairs, f"Pairs with a length ratio over {EXTREME_RATIO}", ratio_remedy),
        ]


def what_was_checked(pairs: int, others: str) -> dict[str, str]:
    """For the summary, since "No findings" would otherwise seem to vouch for each translation."""
    unchecked = "the language of each side, and whether a single pair is a translation"
    if pairs < WINDOW:
        return {"checked": others, "not_checked": f"alignment, which needs {WINDOW} pairs, {unchecked}"}
    return {"checked": f"ranges of misaligned lines, {others}", "not_checked": unchecked}
