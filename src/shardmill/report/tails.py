"""Keeping far values out of a histogram's bins, where they would squeeze all the others into a bar or two."""

from collections.abc import Iterable
from typing import NamedTuple, TypedDict

import numpy as np

from shardmill.ragged import Array
from shardmill.report.bins import Bins, StoredBins

_FEWEST_VALUES = 10
# The axis may reach this many times the width of the middle 80% beyond it, on either side.
_MARGIN = 3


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
