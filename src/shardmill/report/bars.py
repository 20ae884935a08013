"""Drawing labelled bars. Many short labels, such as elements, go in columns."""

import math

from shardmill.report.axes import compact
from shardmill.report.plots import Bars
from shardmill.report.svg import GREY, LETTER_WIDTH, WIDTH, Drawing, clipped, explain

_GAP = 14
_LONGEST_LABEL = 20
_ROWS_BEFORE_COLUMNS = 12
# Three columns of these hold every element.
_MOST_ROWS = 40


def bars_note(plot: Bars) -> str:
    note = plot.unit if plot.whole is None else f"{plot.unit}, of {plot.whole:,}"
    return note + ", log scale" * _is_log(plot)


def _is_log(plot: Bars) -> bool:
    """Beside a few common elements, the bars of all the others would be slivers."""
    counts = sorted(plot.values.values())
    is_counted = plot.whole is None and not plot.decimals
    return is_counted and len(counts) > _ROWS_BEFORE_COLUMNS and counts[-1] > 20 * counts[len(counts) // 2]


def draw_bars(plot: Bars) -> Drawing:
    label_width = LETTER_WIDTH * max(len(clipped(name, _LONGEST_LABEL)) for name in plot.values) + 12
    columns = min(3, math.ceil(len(plot.values) / _ROWS_BEFORE_COLUMNS)) if label_width < 36 or plot.decimals else 1
    shown = list(plot.values.items())[: columns * _MOST_ROWS]
    left_out = len(plot.values) - len(shown)
    rows = math.ceil(len(shown) / columns)
    row_height = 22 if rows <= 8 else 16
    drawing = Drawing(f"{plot.title}: {bars_note(plot)}", (rows + bool(left_out)) * row_height + 4)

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
