"""SVG as a tree of elements, so that text from the data can never become markup."""

from xml.etree.ElementTree import Element, SubElement, tostring

from shardmill.errors import printable

WIDTH = 400
FONT_SIZE = 12
# A generous mean, since the reader's font is unknown.
LETTER_WIDTH = 7
BLUE, RED, GREY = "#3d7fc4", "#d9534a", "#8884"


class Drawing:
    """Text takes the colour of the page around it."""

    def __init__(self, label: str, height: float) -> None:
        self.height = height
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

    def as_file(self, title: str, note: str) -> bytes:
        """An image inherits nothing from its page, so it brings its own heading, colours and margin."""
        card = Drawing(title, self.height + 64)
        size = {"width": WIDTH + 24, "height": card.height, "viewBox": f"-12 0 {WIDTH + 24} {card.height:g}"}
        _set(card._root, xmlns="http://www.w3.org/2000/svg", color="#1d2530", **size)
        card.box(-12, 0, WIDTH + 24, card.height, "#fff")
        card.text(0, 24, clipped(title, 48), font_size=14, font_weight=600)
        card.text(0, 42, note, opacity=0.7)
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
