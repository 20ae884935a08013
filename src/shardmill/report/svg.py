"""SVG as a tree of elements, so that text from the data can never become markup, and the ticks of an axis."""

import math
from xml.etree.ElementTree import Element, SubElement, tostring

from shardmill.errors import printable

WIDTH = 400
FONT_SIZE = 12
# A generous mean, since the reader's font is unknown.
LETTER_WIDTH = 7
BLUE, RED, GREY = "#3d7fc4", "#d9534a", "#8884"
Ticks = list[tuple[float, str]]
SCIENTIFIC_FROM = 1e12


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
