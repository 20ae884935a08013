"""What a flow asks to have drawn, and the bins of a histogram.

Bins merge by addition, with no range agreed beforehand, to one result whatever the sharding. Far values are kept out
of them as tails, since they would squeeze all the others into a bar or two.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self, TypedDict

import numpy as np

from shardmill.ragged import Array

MOST_BINS = 256
_FEWEST_VALUES = 10
# The axis may reach this many times the width of the middle 80% beyond it, on either side.
_MARGIN = 3


class StoredBins(TypedDict):
    exponent: int
    first: int
    counts: list[int]


@dataclass(frozen=True)
class Bins:
    """`counts[i]` values lie in `[first + i, first + i + 1) * 2**exponent`, the narrowest such bins that fit."""

    exponent: int
    first: int
    counts: list[int]

    @classmethod
    def of(cls, values: Array) -> Self:
        """Values that are not finite are left out."""
        is_whole = values.dtype.kind in "iu"
        values = values if is_whole else values[np.isfinite(values)]
        if not len(values):
            return cls(0, 0, [])
        low, high = float(values.min()), float(values.max())
        # A bin's number must stay exact in a float.
        exponent = max(0 if is_whole else -20, math.frexp(max(-low, high))[1] - 50)
        while math.floor(math.ldexp(high, -exponent)) - math.floor(math.ldexp(low, -exponent)) >= MOST_BINS:
            exponent += 1
        first = math.floor(math.ldexp(low, -exponent))
        numbers = np.floor(np.ldexp(values.astype(float), -exponent)) - first
        return cls(exponent, first, np.bincount(numbers.astype(np.int64)).tolist())

    def stored(self) -> StoredBins:
        """The form that a stage's facts can hold."""
        return {"exponent": self.exponent, "first": self.first, "counts": self.counts}

    @classmethod
    def total(cls, parts: Iterable[StoredBins]) -> Self:
        total = cls(0, 0, [])
        for part in (cls(**stored) for stored in parts if stored["counts"]):
            total = total._joined([total, part] if total.counts else [part], MOST_BINS)
        return total

    def coarsened(self, most_bins: int) -> Self:
        return self._joined([self], most_bins) if self.counts else self

    @property
    def edges(self) -> list[float]:
        return [math.ldexp(self.first + number, self.exponent) for number in range(len(self.counts) + 1)]

    @classmethod
    def _joined(cls, parts: list[Self], most_bins: int) -> Self:
        exponent = max(part.exponent for part in parts)
        while True:
            counts: Counter[int] = Counter()
            for part in parts:
                for number, count in enumerate(part.counts, part.first):
                    counts[number >> (exponent - part.exponent)] += count
            if max(counts) - min(counts) < most_bins:
                return cls(exponent, min(counts), [counts[number] for number in range(min(counts), max(counts) + 1)])
            exponent += 1


class Tail(NamedTuple):
    """The values beyond one end of the axis."""

    values: int
    furthest: float


class Trimmed(TypedDict):
    """One shard's share of a histogram."""

    bins: StoredBins
    below: tuple[int, float] | None
    above: tuple[int, float] | None


def usual_range(sample: Array) -> list[float]:
    """The lowest and highest value to put in bins. Empty, for no limit, where the sample gives no scale."""
    sample = sample[np.isfinite(sample)]
    if len(sample) < _FEWEST_VALUES:
        return []
    low, high = float(np.quantile(sample, 0.1, method="higher")), float(np.quantile(sample, 0.9, method="lower"))
    return [low - _MARGIN * (high - low), high + _MARGIN * (high - low)] if high > low else []


def trimmed(values: Array, limits: list[float]) -> Trimmed:
    low, high = limits or (-np.inf, np.inf)
    values = values[np.isfinite(values)]
    below, above = values[values < low], values[values > high]
    return {
        "bins": Bins.of(values[(values >= low) & (values <= high)]).stored(),
        "below": (len(below), float(below.min())) if len(below) else None,
        "above": (len(above), float(above.max())) if len(above) else None,
    }


def total_tails(parts: Iterable[Trimmed]) -> tuple[Tail | None, Tail | None]:
    """Below the axis, and above it."""
    parts = list(parts)
    below, above = (
        [part["below"] for part in parts if part["below"]],
        [part["above"] for part in parts if part["above"]],
    )
    return (
        Tail(sum(count for count, _ in below), min(value for _, value in below)) if below else None,
        Tail(sum(count for count, _ in above), max(value for _, value in above)) if above else None,
    )


@dataclass(frozen=True)
class Histogram:
    title: str
    x_label: str
    y_label: str
    bins: Bins
    # The bins hold log2 of the values, for a quantity with a long tail.
    is_log2: bool = False
    # A value to mark, such as the truncation point, and its label.
    mark: tuple[float, str] | None = None
    # The values that are too far out for the bins.
    below: Tail | None = None
    above: Tail | None = None


@dataclass(frozen=True)
class Bars:
    title: str
    unit: str
    values: Mapping[str, float]
    # What a bar would reach if it were full, such as the number of frames.
    whole: int | None = None
    # Above 0 for values that are measured and not counted.
    decimals: int = 0


@dataclass(frozen=True)
class Points:
    title: str
    note: str
    # By name, rows of x and y. The last kind stands out.
    kinds: Mapping[str, Array]
    # With a label, the points are joined in a curve, on axes from 0. Without, they are a map that has no scale.
    x_label: str = ""


Plot = Histogram | Bars | Points
