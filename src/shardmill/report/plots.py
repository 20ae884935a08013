"""What a flow asks to have drawn."""

from collections.abc import Mapping
from dataclasses import dataclass

from shardmill.report.bins import Bins
from shardmill.report.tails import Tail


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


Plot = Histogram | Bars
