"""Histograms that merge by addition, with no range agreed beforehand, to one result whatever the sharding."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self, TypedDict

import numpy as np

from shardmill.ragged import Array

MOST_BINS = 256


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
