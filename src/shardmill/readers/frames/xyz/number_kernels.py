"""The kernels that read numbers as the nearest float64: in atom lines, and in the values of comment lines."""

import math
from itertools import accumulate, product

import numpy as np

from shardmill.frames.batch import ABSENT, MATRIX, SCALAR, VECTOR_3, VECTOR_6, VECTOR_9
from shardmill.jit import inlined, kernel
from shardmill.ragged import Array
from shardmill.readers.frames.keys import ELEMENTS
from shardmill.readers.frames.xyz.header import ColumnLayout

# How a number is written. UNSURE also stands for text that is no number.
UNSURE, WHOLE, REAL, FORTRAN_REAL = range(4)

_PLUS, _MINUS, _POINT, _ZERO, _NINE, _D, _E = b"+-.09de"
_TAB, _LF, _CR, _SPACE, _DELETE, _COMMA, _OPEN, _CLOSE = b"\t\n\r \x7f,[]"
_LOWER_CASE = 32
_U = np.uint64
_FULL = _U(10**18)  # one more digit could pass 64 bits
_EXACT_TENS = np.array([float(10**power) for power in range(23)])
# Within these, nineteen digits give neither a subnormal nor infinity.
_LOWEST_POWER, _HIGHEST_POWER = -307, 288


def _powers_of_ten() -> tuple[Array, Array]:
    """Each power as its leading 128 bits, rounded down, and the power of two that scales them."""
    words, scales = [], []
    for power in range(_LOWEST_POWER, _HIGHEST_POWER + 1):
        fixed_point = (10 ** max(power, 0) << 1200) // 10 ** max(-power, 0)
        excess = fixed_point.bit_length() - 128
        words.append(divmod(fixed_point >> excess, 1 << 64))
        scales.append(excess - 1200)
    return np.array(words, np.uint64), np.array(scales, np.int64)


_POWER_WORDS, _POWER_SCALES = _powers_of_ten()


@inlined
def byte_at(data: Array, position: int) -> int:
    """An unsigned index spares numba its test for counting from the end."""
    return np.int64(data[_U(position)])  # type: ignore[return-value]


@kernel
def _multiply(left: np.uint64, right: np.uint64) -> tuple[np.uint64, np.uint64]:
    """The high and low words of the product."""
    half, mask = _U(32), _U(0xFFFFFFFF)
    carried = (left >> half) * (right & mask) + ((left & mask) * (right & mask) >> half)
    middle = (left & mask) * (right >> half) + (carried & mask)
    return (left >> half) * (right >> half) + (carried >> half) + (middle >> half), left * right


@kernel
def _scaled(digits: np.uint64, power: int) -> float:
    """`digits * 10**power` correctly rounded, or -1 where that is in doubt. `digits` is not zero.

    The 128 bits computed are below the true product by less than two units, so they round as it
    does unless they lie that close to half way between two floats. Those cases are refused.
    """
    if not _LOWEST_POWER <= power <= _HIGHEST_POWER:
        return -1.0
    row = power - _LOWEST_POWER
    scale = _POWER_SCALES[row] + 128
    for step in (32, 16, 8, 4, 2, 1):
        shift = step * (digits >> _U(64 - step) == _U(0))
        digits, scale = digits << _U(shift), scale - shift
    high, low = _multiply(digits, _POWER_WORDS[row, 0])
    carry = _multiply(digits, _POWER_WORDS[row, 1])[0]
    low += carry
    high += _U(low < carry)
    spare = _U(10) + (high >> _U(63))  # the bits of `high` past the 53 that a float keeps
    half = _U(1) << (spare - _U(1))
    rest = high & (half + half - _U(1))
    if (rest == half and low == _U(0)) or (rest == half - _U(1) and ~low <= _U(1)):
        return -1.0
    return math.ldexp(float(np.int64((high >> spare) + _U(rest >= half))), int(scale + np.int64(spare)))


@inlined
def read_number(data: Array, at: int) -> tuple[float, int, int]:
    """The number at `at`, where it ends and how it is written. An LF must follow somewhere.

    Unless UNSURE, the value is finite and correctly rounded, so it is the one that `float` gives:
    either digits and power are both exact floats and one operation rounds, or `_scaled` decides.
    Digits past the nineteenth lie between two bounds, which must round alike.
    """
    byte = byte_at(data, at)
    sign = 1.0 - 2.0 * (byte == _MINUS)
    at += (byte == _MINUS) | (byte == _PLUS)
    first, point, digits, power, truncated = at, -1, _U(0), 0, False
    while True:
        byte = byte_at(data, at)
        if _U(byte - _ZERO) < _U(10):
            if digits < _FULL:
                digits = digits * _U(10) + _U(byte - _ZERO)
            else:
                power, truncated = power + 1, truncated or byte != _ZERO
        elif byte == _POINT and point < 0:
            point = at
        else:
            break
        at += 1
    kind = WHOLE if point < 0 else REAL
    sure = at - first > (point >= 0)
    if point >= 0:
        power -= at - point - 1
    if _D <= byte | _LOWER_CASE <= _E:
        kind = REAL if byte | _LOWER_CASE == _E else FORTRAN_REAL
        byte = byte_at(data, at + 1)
        at += 1 + ((byte == _MINUS) | (byte == _PLUS))
        first, exponent = at, 0
        while at - first < 5 and _U(byte_at(data, at) - _ZERO) < _U(10):
            exponent, at = exponent * 10 + byte_at(data, at) - _ZERO, at + 1
        sure &= 0 < at - first < 5
        power += -exponent if byte == _MINUS else exponent
    if digits <= _U(1 << 53) and -22 <= power <= 22:
        value = float(np.int64(digits))
        value = value / _EXACT_TENS[-power] if power < 0 else value * _EXACT_TENS[power]
    elif digits == _U(0):
        value = 0.0
    else:
        value = _scaled(digits, power)
        sure &= value >= 0 and not (truncated and _scaled(digits + _U(1), power) != value)
    return sign * value, at, kind if sure else UNSURE


# What to do with a column. The numbers below _CHARGE are the axes of positions, then of forces.
_FORCES, _CHARGE, _ELEMENT, _UNUSED, _END = 3, 6, 7, 8, 9
_AS_INTEGER = 16
# A further label's step is a multiple of this, which gives its place among the further values from 1.
_FURTHER = 32
_FIRST_STEP = {"positions": 0, "forces": _FORCES, "charges": _CHARGE, "element": _ELEMENT}
_NO_ELEMENT = 255


def _element_table() -> Array:
    """Atomic numbers by the two bytes of a symbol or a number; the second is 0 if there is one only."""
    table = np.full((256, 256), _NO_ELEMENT, np.uint8)
    for word, number in (ELEMENTS | {str(number): number for number in range(100)}).items():
        for first, second in product(*({letter, letter.upper()} for letter in word.ljust(2, "\0"))):
            table[ord(first), ord(second)] = number
    return table


_ELEMENT_TABLE = _element_table()


def column_actions(layout: ColumnLayout) -> Array | None:
    """The kernel's step for each column, or None if one column has two roles."""
    steps = np.array([_UNUSED] * layout.width + [_END], np.int64)
    places = further_places(layout)
    for role, column in layout.columns.items():
        target = steps[column.first : column.first + column.width]
        if (target != _UNUSED).any():
            return None
        axes = np.arange(column.width)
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


_JSON = np.array(list(b"_JSON "), np.uint8)
_FORM_OF_COUNT = np.array([ABSENT, SCALAR, ABSENT, VECTOR_3, ABSENT, ABSENT, VECTOR_6, ABSENT, ABSENT, VECTOR_9])
# An integer below this is exact as a float.
_EXACT_BELOW = 1e15


def _outline(text: str) -> int:
    """A JSON list's numbers and punctuation as digits in base 5."""
    return int(text.translate(str.maketrans("n,[]", "1234")), 5)


_LISTS = np.array([_outline(f"[{','.join('n' * count)}]") if count > 1 else -1 for count in range(10)])
_MATRIX = _outline("[[n,n,n],[n,n,n],[n,n,n]]")


@kernel
def _is_json_number(data: Array, start: int, stop: int) -> bool:
    """JSON has no plus sign, no leading zero and no point without digits on both sides."""
    start += data[start] == _MINUS
    good = _ZERO <= data[start] <= _NINE and not (data[start] == _ZERO and _ZERO <= data[start + 1] <= _NINE)
    for at in range(start, stop):
        good &= data[at] != _POINT or _ZERO <= data[at + 1] <= _NINE
    return bool(good)


@kernel
def read_values(data: Array, spans: Array, sure: Array, forms: Array, integer: Array, values: Array) -> None:
    """Convert each sure frame's span, if it has one, to a form and up to nine values, or clear `sure`.

    A span ends at a quote or a space of its own line, where a number ends too. What stays sure is
    numbers between spaces and commas, or strict JSON in one of the known outlines. ASE reads both
    as integers if every number is one, and else as the floats that `read_number` gives.
    """
    for frame in range(len(spans)):
        at, stop = spans[frame, 0], spans[frame, 1]
        if not sure[frame] or at == stop:
            continue
        marked = 0
        while marked < len(_JSON) and at + marked < stop and data[at + marked] == _JSON[marked]:
            marked += 1
        is_json = marked == len(_JSON)
        at += marked * is_json
        good, whole, count, outline, last_end = True, True, 0, 0, -1
        while good and at < stop:
            byte = byte_at(data, at)
            if byte in (_SPACE, _TAB):
                at += 1
            elif byte == _COMMA or (is_json and byte in (_OPEN, _CLOSE)):
                if is_json:
                    good, outline = outline < _MATRIX, outline * 5 + 2 + (byte == _OPEN) + 2 * (byte == _CLOSE)
                at += 1
            else:
                value, end, kind = read_number(data, at)
                good = kind != UNSURE and count < 9 and at != last_end and (kind != WHOLE or abs(value) < _EXACT_BELOW)
                if good and is_json:
                    good = outline < _MATRIX and kind != FORTRAN_REAL and _is_json_number(data, at, end)
                    # JSON reads each integer as one, even among floats, and -0 is then 0.
                    outline, value = outline * 5 + 1, value + 0.0 if kind == WHOLE else value
                if good:
                    values[frame, count] = value
                    whole, count, at, last_end = whole and kind == WHOLE, count + 1, end, end
        form = _FORM_OF_COUNT[count]
        if is_json and outline != _LISTS[count]:
            form = MATRIX if outline == _MATRIX else ABSENT
        for index in range(count if whole else 0):
            values[frame, index] += 0.0
        sure[frame], forms[frame], integer[frame] = good and form != ABSENT, form, whole
