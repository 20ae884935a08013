"""The kernel that converts the numeric values of comment lines."""

import numpy as np

from shardmill.atoms.reading.decimals import FORTRAN_REAL, UNSURE, WHOLE, byte_at, read_number
from shardmill.frames.batch import ABSENT, MATRIX, SCALAR, VECTOR_3, VECTOR_6, VECTOR_9
from shardmill.jit import kernel
from shardmill.ragged import Array

_TAB, _SPACE, _COMMA, _OPEN, _CLOSE, _MINUS, _POINT, _ZERO, _NINE = b"\t ,[]-.09"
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
