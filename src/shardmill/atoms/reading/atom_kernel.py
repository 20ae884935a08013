"""The kernel that reads atom lines."""

from itertools import accumulate, product

import numpy as np

from shardmill.atoms.reading.columns import ELEMENTS, WIDTHS, ColumnLayout
from shardmill.atoms.reading.decimals import UNSURE, WHOLE, byte_at, read_number
from shardmill.jit import kernel
from shardmill.ragged import Array

# What to do with a column. The numbers below _CHARGE are the axes of positions, then of forces.
_FORCES, _CHARGE, _ELEMENT, _UNUSED, _END = 3, 6, 7, 8, 9
_AS_INTEGER = 16
# A further label's step is a multiple of this, which gives its place among the further values from 1.
_FURTHER = 32
_FIRST_STEP = {"positions": 0, "forces": _FORCES, "charges": _CHARGE, "element": _ELEMENT}
_TAB, _LF, _CR, _SPACE, _DELETE = b"\t\n\r \x7f"
_NO_ELEMENT = 255


def _element_table() -> Array:
    """Atomic numbers by the two bytes of a symbol or a number; the second is 0 if there is one only."""
    table = np.full((256, 256), _NO_ELEMENT, np.uint8)
    for word, number in (ELEMENTS | {str(number): number for number in range(100)}).items():
        for first, second in product(*({letter, letter.upper()} for letter in word.ljust(2, "\0"))):
            table[ord(first), ord(second)] = number
    return table


_ELEMENT_TABLE = _element_table()


def steps_of(layout: ColumnLayout) -> Array | None:
    """The kernel's step for each column, or None if one column has two roles."""
    steps = np.array([_UNUSED] * layout.width + [_END], np.int64)
    places = further_places(layout)
    for role, column in layout.columns.items():
        width = column.width or WIDTHS[role]
        target = steps[column.first : column.first + width]
        if (target != _UNUSED).any():
            return None
        axes = np.arange(width)
        target[:] = _FURTHER * (places[role] + axes + 1) if role in places else _FIRST_STEP[role] + axes
        target += _AS_INTEGER * column.integer
    return steps


def further_places(layout: ColumnLayout) -> dict[str, int]:
    """Where each further label starts in an atom's row of further values."""
    widths = {role: column.width for role, column in layout.columns.items() if role not in _FIRST_STEP}
    return dict(zip(widths, accumulate(widths.values(), initial=0), strict=False))


@kernel
def read_atom_lines(
    data: Array,
    line_starts: Array,
    rows: Array,
    offsets: Array,
    steps: Array,
    first_steps: Array,
    sure: Array,
    numbers: Array,
    positions: Array,
    forces: Array,
    charges: Array,
    further: Array,
) -> None:
    """Fill the atoms of each `sure` frame, or clear its mark. The rows of `further` start at the first frame's atoms.

    Such a frame has a line for each atom after its comment, and no scan passes a line's LF. A frame
    stays sure only if its declared columns are printable ASCII between spaces and tabs, which
    `str.split` cuts at the same places, and every used one is read in full.
    """
    for frame in range(len(rows)):
        atom, row, good = offsets[frame], rows[frame] + 2, sure[frame]
        while good and atom < offsets[frame + 1]:
            at, column = line_starts[row], first_steps[frame]
            while good and steps[column] != _END:
                step = steps[column]
                while byte_at(data, at) == _SPACE or byte_at(data, at) == _TAB:
                    at += 1
                start = at
                if step in (_ELEMENT, _UNUSED):
                    while _SPACE < byte_at(data, at) < _DELETE:
                        at += 1
                    good = at > start
                    if good and step == _ELEMENT:
                        number = _ELEMENT_TABLE[data[start], byte_at(data, start + 1) * (at - start == 2)]
                        numbers[atom], good = number, at - start <= 2 and number != _NO_ELEMENT
                else:
                    value, at, kind = read_number(data, at)
                    good = kind != UNSURE
                    if step & _AS_INTEGER:
                        # Adding zero turns -0 into 0, as reading an integer does.
                        step, value, good = step - _AS_INTEGER, value + 0.0, kind == WHOLE and at - start <= 9
                    if step < _FORCES:
                        positions[atom, step] = value
                    elif step < _CHARGE:
                        forces[atom, step - _FORCES] = value
                    elif step == _CHARGE:
                        charges[atom] = value
                    else:
                        further[atom - offsets[0], step // _FURTHER - 1] = value
                after = byte_at(data, at)
                good &= (after == _SPACE) | (after == _LF) | (after == _TAB) | (after == _CR)
                column += 1
            atom, row = atom + 1, row + 1
        sure[frame] = good
