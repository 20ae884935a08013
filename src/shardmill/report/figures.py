"""Drawing a histogram, labelled bars or points, with a caption, for the page and for Prefect's UI alike.

The SVG is built as a tree of elements, so that text from the data can never become markup.
"""

import math
import re
from bisect import bisect_left
from collections.abc import Iterable
from itertools import accumulate
from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np

from shardmill.errors import printable
from shardmill.report.plots import MOST_BINS, Bars, Bins, Histogram, Plot, Points, Tail

WIDTH = 400
FONT_SIZE = 12
# A generous mean, since the reader's font is unknown.
LETTER_WIDTH = 7
BLUE, RED, GREY = "#3d7fc4", "#d9534a", "#8884"
Ticks = list[tuple[float, str]]
SCIENTIFIC_FROM = 1e12
_LEFT, _RIGHT, _TOP, _BOTTOM, _HEIGHT = 40, WIDTH - 8, 20, 150, 188
# So that one outlier among millions can be seen.
_LEAST_HEIGHT = 2
_GAP = 14
_LONGEST_LABEL = 20
_ROWS_BEFORE_COLUMNS = 12
# Three columns of these hold every element.
_MOST_ROWS = 40


class Drawing:
    """Text takes the colour of the page around it."""

    def __init__(self, title: str, note: str, height: float) -> None:
        self.title, self.note, self.height = title, note, height
        label = f"{title}: {note or 'no values'}"
        self._root = Element("svg")
        font = {"font_family": "system-ui, sans-serif", "font_size": FONT_SIZE, "fill": "currentColor"}
        _set(self._root, viewBox=f"0 0 {WIDTH} {height:g}", role="img", aria_label=label, **font)

    def text(self, x: float, y: float, text: str, anchor: str = "start", **style: str | float) -> Element:
        element = _set(SubElement(self._root, "text"), x=x, y=y, text_anchor=anchor, **style)
        element.text = printable(text)
        return element

    def line(self, x1: float, y1: float, x2: float, y2: float, colour: str = GREY, **style: str | float) -> None:
        _set(SubElement(self._root, "line"), x1=x1, y1=y1, x2=x2, y2=y2, stroke=colour, **style)

    def box(self, x: float, y: float, width: float, height: float, colour: str = BLUE) -> Element:
        return _set(SubElement(self._root, "rect"), x=x, y=y, width=width, height=height, fill=colour)

    def path(self, steps: Iterable[str], colour: str, width: float) -> None:
        style = {"stroke": colour, "stroke_width": width, "stroke_linecap": "round", "fill": "none"}
        _set(SubElement(self._root, "path"), d="".join(steps), **style)

    def inline(self) -> str:
        return tostring(self._root, encoding="unicode")

    def as_file(self) -> bytes:
        """An image inherits nothing from its page, so it brings its own heading, colours and margin."""
        card = Drawing(self.title, self.note, self.height + 64)
        size = {"width": WIDTH + 24, "height": card.height, "viewBox": f"-12 0 {WIDTH + 24} {card.height:g}"}
        _set(card._root, xmlns="http://www.w3.org/2000/svg", color="#1d2530", **size)
        card.box(-12, 0, WIDTH + 24, card.height, "#fff")
        card.text(0, 24, clipped(self.title, 48), font_size=14, font_weight=600)
        card.text(0, 42, self.note, opacity=0.7)
        _set(SubElement(card._root, "g"), transform="translate(0 54)").extend(self._root)
        return card.inline().encode()


def explain(element: Element, tip: str) -> None:
    """What the pointer shows over an element."""
    SubElement(element, "title").text = printable(tip)


def clipped(text: str, most: int) -> str:
    """Both ends are kept, since names often differ only in their last part."""
    text = printable(text)
    return text if len(text) <= most else f"{text[: most // 2]}…{text[most // 2 + 1 - most :]}"


def _set(element: Element, **attributes: object) -> Element:
    for name, value in attributes.items():
        element.set(name.replace("_", "-"), f"{value:.4g}" if isinstance(value, float) else printable(str(value)))
    return element


def spelt(value: float, precision: float) -> str:
    """With as many digits as tell apart two values that are `precision` apart."""
    last_digit = math.floor(math.log10(precision) + 1e-9)
    if value and (abs(value) >= SCIENTIFIC_FROM or abs(value) < 1e-4):
        return f"{value:.{min(15, max(1, math.floor(math.log10(abs(value))) - last_digit + 1))}g}".replace("-", "−")
    return f"{round(value, -last_digit) + 0.0:,.{min(12, max(0, -last_digit))}f}".replace("-", "−")


def compact(value: float) -> str:
    for size, suffix in (1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k"):
        if value >= size:
            return f"{value / size:.4g}{suffix}"
    return f"{value:.3g}".replace("-", "−")


def round_step(least: float) -> float:
    """The smallest of 1, 2, 5, 10 and so on that is no less."""
    power = 10.0 ** math.floor(math.log10(least))
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least)


def linear_ticks(low: float, high: float, pixels: float, least_step: float = 0) -> Ticks:
    """As many round values as there is room to spell."""
    step = round_step(max((high - low) / 8, least_step))
    ticks: Ticks = []
    while True:
        values = [number * step for number in range(math.ceil(low / step), math.floor(high / step) + 1)]
        if ticks and len(values) < 2:
            # One tick gives no scale.
            return [ticks[0], ticks[-1]]
        ticks = [(value, spelt(value, step)) for value in values]
        if len(ticks) < 3 or max(len(label) + 2 for _, label in ticks) * LETTER_WIDTH <= pixels * step / (high - low):
            return ticks
        step = round_step(1.5 * step)


def log2_ticks(low: float, high: float, pixels: float) -> Ticks:
    """Round values, at their log2. A narrow range has too few powers of ten, and takes even steps."""
    if high - low < 3:
        return [(math.log2(value), label) for value, label in linear_ticks(2**low, 2**high, pixels / 2)]
    first, last = math.floor(low * math.log10(2)), math.ceil(high * math.log10(2))
    factors = (1, 2, 5) if high - low < 9 else (1, 3) if high - low < 13 else (1,)
    powers = range(first, last + 1, math.ceil((last - first) / 8))
    values = [factor * 10.0**power for power in powers for factor in factors]
    return [(math.log2(value), compact(value)) for value in values if low <= math.log2(value) <= high]


def draw(plot: Plot) -> Drawing:
    if isinstance(plot, Histogram) and any(plot.bins.counts):
        return _draw_histogram(plot)
    if isinstance(plot, Bars) and plot.values:
        return _draw_bars(plot)
    if isinstance(plot, Points):
        return _draw_curve(plot) if plot.x_label else _draw_map(plot)
    blank = Drawing(plot.title, "", 40)
    blank.text(WIDTH / 2, 24, "No values", "middle", opacity=0.7)
    return blank


def _histogram_note(plot: Histogram) -> str:
    below, above = (tail.values if tail else 0 for tail in (plot.below, plot.above))
    bins, total = plot.bins, below + sum(plot.bins.counts) + above
    middle = min(bisect_left(list(accumulate(bins.counts)), total / 2 - below), len(bins.counts) - 1)
    start, stop = (_value(plot, bins, edge) for edge in bins.edges[middle : middle + 2])
    if len(bins.counts) == 1:
        centre = f"at {start}"
    elif bins.counts[middle] > max(2, total / 5) and not _is_exact(plot, bins):
        # A far outlier has made the bins wide.
        centre = f"median between {start} and {stop}"
    else:
        centre = f"median about {start}"
    counted = re.sub(r"s\b", "", plot.y_label, count=1) if total == 1 else plot.y_label
    return f"{total:,} {counted}; {centre}"


def _is_exact(plot: Histogram, bins: Bins) -> bool:
    """Whether a bin is one integer. Reals get bins of width 1 only when they span half of the most bins."""
    return bins.exponent == 0 and len(bins.counts) < MOST_BINS // 2 and not plot.is_log2


def _draw_histogram(plot: Histogram) -> Drawing:
    # A small sample in many bins shows only noise.
    bins = plot.bins.coarsened(min(80, max(24, 3 * math.isqrt(sum(plot.bins.counts)))))
    is_exact = _is_exact(plot, plot.bins) and bins == plot.bins
    edges = [edge - is_exact / 2 for edge in bins.edges]
    mark = _mark_position(plot)
    low, high = _range(edges, mark)
    drawing = Drawing(plot.title, _histogram_note(plot), _HEIGHT)

    def x_of(value: float) -> float:
        return _LEFT + (_RIGHT - _LEFT) * (value - low) / (high - low)

    top = max(bins.counts)
    _draw_counts_axis(drawing, top)
    values = [_value(plot, bins, edge) for edge in bins.edges]
    for number, count in enumerate(bins.counts):
        if count:
            x, width = x_of(edges[number]), x_of(edges[number + 1]) - x_of(edges[number])
            height = max(_LEAST_HEIGHT, (_BOTTOM - _TOP) * count / top)
            span = values[number] if is_exact or len(values) == 2 else f"{values[number]} to {values[number + 1]}"
            explain(drawing.box(x + 0.06 * width, _BOTTOM - height, 0.88 * width, height), f"{span}: {count:,}")
    if len(bins.counts) == 1:
        ticks = [((edges[0] + edges[1]) / 2, values[0])]
    elif plot.is_log2:
        ticks = log2_ticks(low, high, _RIGHT - _LEFT)
    else:
        ticks = linear_ticks(low, high, _RIGHT - _LEFT, least_step=edges[1] - edges[0])
    for value, label in ticks:
        drawing.line(x_of(value), _BOTTOM, x_of(value), _BOTTOM + 4, "#888")
        half = len(label) * LETTER_WIDTH / 2
        drawing.text(max(half, min(x_of(value), WIDTH - half)), _BOTTOM + 17, label, "middle")
    scale_note = ", log scale" if plot.is_log2 and "log" not in plot.x_label else ""
    label = clipped(plot.x_label + scale_note, 56)
    drawing.text((_LEFT + _RIGHT) / 2, _HEIGHT - 4, label, "middle", opacity=0.7)
    if plot.mark and mark is not None:
        _draw_mark(drawing, x_of(mark), f"{clipped(plot.mark[1], 24)} {plot.mark[0]:,.10g}")
    if plot.below:
        drawing.text(_LEFT, 12, f"← {_tail_note(plot, plot.below, 'min')}", fill=RED)
    if plot.above:
        drawing.text(_RIGHT, 12, f"{_tail_note(plot, plot.above, 'max')} →", "end", fill=RED)
    return drawing


def _tail_note(plot: Histogram, tail: Tail, extreme: str) -> str:
    furthest = f"{2**tail.furthest if plot.is_log2 else tail.furthest:,.5g}".replace("-", "−")
    return f"1 more at {furthest}" if tail.values == 1 else f"{tail.values:,} more, {extreme} {furthest}"


def _value(plot: Histogram, bins: Bins, edge: float) -> str:
    """No more digits than the bins hold, and no idle zeros."""
    width = math.ldexp(1, bins.exponent)
    if plot.is_log2:
        text = spelt(2**edge, 2**edge / 100)
    elif len(bins.counts) == 1 and width < 1e-4:
        # Values that are all equal lie in one very narrow bin, whose edge is a little off.
        text = spelt(edge, 100 * width)
    else:
        text = spelt(edge, width if abs(edge) >= SCIENTIFIC_FROM else min(width, 1))
    return text.rstrip("0").rstrip(".") if "." in text and "e" not in text else text


def _mark_position(plot: Histogram) -> float | None:
    if not plot.mark or not math.isfinite(plot.mark[0]) or (plot.is_log2 and plot.mark[0] <= 0):
        return None
    return math.log2(plot.mark[0]) if plot.is_log2 else plot.mark[0]


def _range(edges: list[float], mark: float | None) -> tuple[float, float]:
    """The bins, widened where they are few, and up to a mark that would leave them half of the room."""
    margin = max(0, 9 - len(edges)) / 2 * (edges[1] - edges[0])
    low, high = edges[0] - margin, edges[-1] + margin
    if edges[1] > 0 and len(edges) > 2:
        low = max(low, min(0, edges[0]))
    span = high - low
    if mark is not None and low - span <= mark <= high + span:
        low, high = min(low, mark), max(high, mark)
    return low, high + span / 100


def _draw_counts_axis(drawing: Drawing, highest: int) -> None:
    step = round_step(max(1, highest / 5))
    for number in range(int(highest // step) + 1):
        y = _BOTTOM - (_BOTTOM - _TOP) * number * step / highest
        drawing.line(_LEFT, y, _RIGHT, y)
        drawing.text(_LEFT - 6, y + 4, compact(number * step), "end", opacity=0.7)


def _draw_mark(drawing: Drawing, x: float, label: str) -> None:
    if x > _RIGHT:
        drawing.text(_RIGHT, 12, f"{label} →", "end", fill=RED)
    elif x < _LEFT:
        drawing.text(_LEFT, 12, f"← {label}", fill=RED)
    else:
        drawing.line(x, 2, x, _BOTTOM, RED, stroke_dasharray="4 3", stroke_width=1.5)
        is_right = x > WIDTH / 2
        drawing.text(x - 5 if is_right else x + 5, 12, label, "end" if is_right else "start", fill=RED)


def _is_log(plot: Bars) -> bool:
    """Beside a few common elements, the bars of all the others would be slivers."""
    counts = sorted(plot.values.values())
    is_counted = plot.whole is None and not plot.decimals
    return is_counted and len(counts) > _ROWS_BEFORE_COLUMNS and counts[-1] > 20 * counts[len(counts) // 2]


def _draw_bars(plot: Bars) -> Drawing:
    """Many short labels, such as elements, go in columns."""
    label_width = LETTER_WIDTH * max(len(clipped(name, _LONGEST_LABEL)) for name in plot.values) + 12
    columns = min(3, math.ceil(len(plot.values) / _ROWS_BEFORE_COLUMNS)) if label_width < 36 or plot.decimals else 1
    shown = list(plot.values.items())[: columns * _MOST_ROWS]
    left_out = len(plot.values) - len(shown)
    rows = math.ceil(len(shown) / columns)
    row_height = 22 if rows <= 8 else 16
    note = plot.unit if plot.whole is None else f"{plot.unit}, of {plot.whole:,}"
    drawing = Drawing(plot.title, note + ", log scale" * _is_log(plot), (rows + bool(left_out)) * row_height + 4)

    figures = [
        f"{count:,.{plot.decimals}f}" if columns == 1 or count < 10_000 else compact(float(f"{count:.3g}"))
        for _, count in shown
    ]
    column_width = (WIDTH + _GAP) / columns
    room = column_width - _GAP - label_width - LETTER_WIDTH * max(map(len, figures)) - 8
    scale = math.log1p if _is_log(plot) else float
    full = max(1, plot.whole or 0, *plot.values.values())
    for number, ((name, count), figure) in enumerate(zip(shown, figures, strict=True)):
        x, middle = number // rows * column_width, (number % rows + 0.5) * row_height
        tip = f"{name}: {count:,}"
        explain(drawing.text(x + label_width - 6, middle + 4, clipped(name, _LONGEST_LABEL), "end"), tip)
        top, height = middle - 0.32 * row_height, 0.64 * row_height
        length = max(1.5, room * scale(count) / scale(full)) if count else 0
        if plot.whole:
            drawing.box(x + label_width, top, room, height, GREY)
        if count:
            explain(drawing.box(x + label_width, top, length, height), tip)
        drawing.text(x + label_width + (room if plot.whole else length) + 5, middle + 4, figure, opacity=0.7)
    if left_out:
        drawing.text(label_width, drawing.height - 6, f"and {left_out:,} more", opacity=0.7)
    return drawing


def _draw_curve(plot: Points) -> Drawing:
    drawing, points = Drawing(plot.title, plot.note, _HEIGHT), np.concatenate(list(plot.kinds.values()))
    right, top = (highest or 1.0 for highest in points.max(axis=0).tolist())
    x_scale, y_scale = (_RIGHT - _LEFT) / right, (_BOTTOM - _TOP) / top
    for value, label in linear_ticks(0, top, 2 * (_BOTTOM - _TOP)):
        drawing.line(_LEFT, y := _BOTTOM - value * y_scale, _RIGHT, y)
        drawing.text(_LEFT - 6, y + 4, label, "end", opacity=0.7)
    for value, label in linear_ticks(0, right, _RIGHT - _LEFT, least_step=1):
        drawing.text(min(_LEFT + value * x_scale, WIDTH - len(label) * LETTER_WIDTH / 2), _BOTTOM + 17, label, "middle")
    drawing.text((_LEFT + _RIGHT) / 2, _HEIGHT - 4, plot.x_label, "middle", opacity=0.7)
    places = [f"{_LEFT + x * x_scale:.1f} {_BOTTOM - y * y_scale:.1f}" for x, y in points.tolist()]
    drawing.path([f"M{places[0]}", *(f"L{place}" for place in places)], BLUE, 2)
    return drawing


def _draw_map(plot: Points) -> Drawing:
    drawing, points = Drawing(plot.title, plot.note, _HEIGHT), np.concatenate(list(plot.kinds.values()))
    low, spread = points.min(axis=0), np.ptp(points, axis=0).clip(1e-12)
    colours, x = ["#8889", BLUE, RED][-len(plot.kinds) :], 4
    for (name, own), colour in zip(plot.kinds.items(), colours, strict=True):
        if len(own):
            places = (own - low) / spread * [WIDTH - 8, _HEIGHT - _TOP - 8] + [4, _TOP + 4]
            drawing.path((f"M{across:.1f} {down:.1f}h0" for across, down in places.tolist()), colour, 3.5)
            drawing.path([f"M{x} 8h0"], colour, 7)
            drawing.text(x + 8, 12, name)
            x += LETTER_WIDTH * len(name) + 24
    return drawing
