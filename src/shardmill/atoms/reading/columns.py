"""Which columns of a frame's atom lines hold what, according to its `Properties`."""

import re
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate

from ase.data import chemical_symbols

from shardmill.atoms.reading.faults import MAX_COLUMNS, MAX_KEPT_VALUES, Fault, excerpt
from shardmill.atoms.reading.keys import FURTHER_SHAPES, Keys, Spellings, column_role

PLAIN_PROPERTIES = "species:S:1:pos:R:3"
ELEMENTS = {symbol.lower(): number for number, symbol in enumerate(chemical_symbols)}
WIDTHS = {"element": 1, "positions": 3, "forces": 3, "charges": 1}
WIDTHS |= {column_role(name): shape[0] for name, shape in FURTHER_SHAPES.items() if shape}
# ASE makes floats of these, whatever the declared type.
_ALWAYS_REAL = ("forces", "charges", "initial_charges")


@dataclass(frozen=True)
class Column:
    name: str
    first: int
    integer: bool
    width: int = 0  # 0 stands for the role's entry in WIDTHS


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
    spellings, columns = Spellings(names), {}
    for role, choices in wanted.items():
        index, is_label = spellings.find(*choices), role in keys.per_atom()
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
