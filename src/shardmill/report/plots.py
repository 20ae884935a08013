"""What a flow asks to have drawn."""

from dataclasses import dataclass

from shardmill.report.bins import Bins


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


@dataclass(frozen=True)
class Bars:
    title: str
    unit: str
    values: dict[str, int]
    # What a bar would reach if it were full, such as the number of frames.
    whole: int | None = None


Plot = Histogram | Bars
