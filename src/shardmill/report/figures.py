"""A plot, drawn and captioned, for the page and for Prefect's UI alike."""

from dataclasses import dataclass

from shardmill.report.bars import bars_note, draw_bars
from shardmill.report.histogram import draw_histogram, histogram_note
from shardmill.report.plots import Bars, Histogram, Plot
from shardmill.report.svg import WIDTH, Drawing


@dataclass(frozen=True)
class Figure:
    title: str
    note: str
    drawing: Drawing


def figure_of(plot: Plot) -> Figure:
    if isinstance(plot, Histogram) and any(plot.bins.counts):
        return Figure(plot.title, histogram_note(plot), draw_histogram(plot))
    if isinstance(plot, Bars) and plot.values:
        return Figure(plot.title, bars_note(plot), draw_bars(plot))
    blank = Drawing(f"{plot.title}: no values", 40)
    blank.text(WIDTH / 2, 24, "No values", "middle", opacity=0.7)
    return Figure(plot.title, "", blank)
