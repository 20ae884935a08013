"""The comment line of a frame as keys and unconverted values, and the columns that its `Properties` declares.

It is split by ASE's rules. But ASE's own splitter also converts every value, so one odd value under an unused key
would fail the frame. And it lets an empty value, a stray quote or a final backslash swallow the pairs that follow.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate

from shardmill.readers.frames.builder import MAX_COLUMNS, MAX_KEPT_VALUES, Fault, excerpt
from shardmill.readers.frames.keys import WIDTHS, KeyFinder, Keys

Pairs = list[tuple[str, str]]

_TOKEN = re.compile(
    r"""(?P<space>\s+) | (?P<equals>=) | (?P<plain>[^\s=\\"'{\[]+ | \\(?=\s[^\s=\\]++=)) | \\(?P<escaped>.?)
    | (?P<rows>\[\s*+(?:\[[-+.,\w\s]*+\][\s,]*+)++\])
    | "(?P<double>(?:[^"\\]|\\.?)*+)"? | '(?P<single>(?:[^'\\]|\\.?)*+)'?
    | \{(?P<braces>(?:[^}\\]|\\.?)*+)\}? | \[(?P<brackets>(?:[^\]\\]|\\.?)*+)\]?""",
    re.VERBOSE | re.DOTALL,
)
_ESCAPE = re.compile(r"\\(.?)", re.DOTALL)
_NEXT_KEY = re.compile(r"""(?:[^\s="'{\[]++|"[^"=]*+")\s*+=""")
_HOLDS_A_PAIR = re.compile(r"\S*+\s[^=]*+=")
_QUOTED = ("double", "single", "braces", "brackets")
# Each costs a search to the end of the line.
MAX_STRAY_QUOTES = 100
_TRUTHS = {"t": True, "true": True, "1": True, "1.0": True, "f": False, "false": False, "0": False, "0.0": False}


def split_header(line: str) -> Pairs:
    """A word without `=` is left out: it is free text, or a value that was None when ASE wrote it."""
    line = line.strip()
    entries: list[list[str]] = [[""]]
    awaits_value = False
    for kind, text, end in _tokens(line):
        if kind == "space":
            # In `a= 1` the value follows, and in `a= b=1` it is empty.
            if entries[-1] != [""] and (not awaits_value or _NEXT_KEY.match(line, end)):
                entries.append([""])
        elif kind == "equals":
            if entries[-1] == [""] and len(entries) > 1:
                entries.pop()
            entries[-1].append("")
        else:
            entries[-1][-1] += text
        awaits_value = kind == "equals"
    return [(key, "=".join(value)) for key, *value in entries if key and value]


def _tokens(line: str) -> Iterator[tuple[str, str, int]]:
    """The kind, text and end of each token."""
    at = strays = 0
    while token := _TOKEN.match(line, at):
        kind = token.lastgroup or ""
        if kind in _QUOTED and _is_stray(token, kind):
            if (strays := strays + 1) > MAX_STRAY_QUOTES:
                raise Fault("over_limit", f"the header has more than the limit of {MAX_STRAY_QUOTES} unmatched quotes")
            kind, text, at = "plain", line[at], at + 1
        else:
            text, at = _ESCAPE.sub(r"\1", token[kind]) if kind in _QUOTED else token[kind], token.end()
        yield kind, text, at


def _is_stray(token: re.Match[str], kind: str) -> bool:
    """Quotes or brackets may hold something like a pair only if they are closed, and go round a whole key or value."""
    line, (start, end) = token.string, token.span()
    neighbours = line[start - 1 : start] + line[end : end + 1]
    is_whole = token.end(kind) < end and not neighbours.replace("=", "").strip()
    return not is_whole and _HOLDS_A_PAIR.match(token[kind]) is not None


def buried_keys(line: str, pairs: Pairs, keys: Keys) -> list[str]:
    """The wanted keys that stand in the line only as part of something else, such as `pbc` in `a=1,pbc=F`."""
    finder = KeyFinder([name for name, _ in pairs])
    return [key for key in _wanted_key(keys).findall(line) if finder.find(key) is None]


@lru_cache(maxsize=8)
def _wanted_key(keys: Keys) -> re.Pattern[str]:
    names = "|".join(re.escape(key) for key in header_roles(keys).values() if key)
    return re.compile(rf"""[\s"',;\[\]{{}}]({names})=""")


def header_roles(keys: Keys) -> dict[str, str]:
    """The key of each role that the comment line of an xyz frame fills."""
    return keys.per_frame() | {name: name for name in ("Lattice", "pbc", "Properties")}


def texts_by_role(pairs: Pairs, roles: dict[str, str]) -> dict[str, str]:
    """The text of each role that the header has."""
    finder = KeyFinder([key for key, _ in pairs])
    chosen = {role: pairs[index] for role, key in roles.items() if (index := finder.find(key)) is not None}
    # `lattice=fcc` is a remark, and no misspelt cell.
    if "Lattice" in chosen and chosen["Lattice"][0] != "Lattice" and not re.search(r"[\s,]", chosen["Lattice"][1]):
        del chosen["Lattice"]
    return {role: text for role, (_, text) in chosen.items()}


def read_pbc(text: str) -> list[bool]:
    words = re.findall(r"[^\s,\[\]]+", text.removeprefix("_JSON ").lower())
    if len(words) not in (1, 3) or not all(word in _TRUTHS for word in words):
        raise Fault("bad_cell", f"pbc is {excerpt(text)}, not one or three of T and F")
    return [_TRUTHS[word] for word in words] * (3 // len(words))


PLAIN_PROPERTIES = "species:S:1:pos:R:3"
# ASE makes floats of these, whatever the declared type.
_ALWAYS_REAL = ("forces", "charges", "initial_charges")


@dataclass(frozen=True)
class Column:
    name: str
    first: int
    integer: bool
    width: int


@dataclass(frozen=True)
class ColumnLayout:
    width: int
    columns: dict[str, Column]  # by role: the element, the positions, then the labels


def column_names(properties: str) -> list[str]:
    return properties.split(":")[:-2:3]


@lru_cache(maxsize=64)
def layout_of(properties: str, keys: Keys) -> ColumnLayout:
    if not re.fullmatch(r"(?:[^:]+:[RISLrisl]:[0-9]{1,9}:)++:?", properties + ":"):
        raise Fault("bad_columns", f"Properties is {excerpt(properties)}, not a list of name:type:width")
    fields = properties.split(":")
    names, widths = column_names(properties), [int(width) for width in fields[2::3]]
    firsts = [0, *accumulate(widths)]
    if firsts[-1] > MAX_COLUMNS:
        raise Fault("over_limit", f"Properties declares more than the limit of {MAX_COLUMNS:,} columns")
    wanted = {
        "element": ("Z", "numbers", "species", "symbols"),
        "positions": ("pos", "positions"),
        "forces": (keys.forces,),
        # ASE writes its calculator's charges under the singular.
        "charges": ("charges", "charge") if keys.charges == "charges" else (keys.charges,),
    }
    wanted |= {role: (key,) for role, key in keys.per_atom().items() if role not in wanted}
    finder, columns = KeyFinder(names), {}
    for role, choices in wanted.items():
        index, is_label = finder.find(*choices), role in keys.per_atom()
        if index is None:
            if not is_label:
                raise Fault("bad_columns", f"Properties has no {'species or Z' if role == 'element' else 'pos'}")
            continue
        kind = fields[3 * index + 1].upper()
        width = WIDTHS.get(role, min(max(widths[index], 1), MAX_KEPT_VALUES))
        if widths[index] != width or kind not in ("RIS" if role == "element" else "RI"):
            raise Fault(
                "bad_label" if is_label else "bad_columns",
                f"the column {excerpt(names[index])} is {kind}:{widths[index]}, "
                f"not {'S' if role == 'element' else 'R'}:{width}",
            )
        integer = is_label and kind == "I" and choices[0] not in _ALWAYS_REAL
        columns[role] = Column(names[index], firsts[index], integer, width)
    return ColumnLayout(firsts[-1], columns)
