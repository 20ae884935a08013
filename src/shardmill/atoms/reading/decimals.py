"""Decimal text to the nearest float64, inside kernels.

numba notices an edit only in a kernel's own file: after changing this one, delete `__pycache__`.
"""

import math

import numpy as np

from shardmill.jit import inlined, kernel
from shardmill.ragged import Array

# How a number is written. UNSURE also stands for text that is no number.
UNSURE, WHOLE, REAL, FORTRAN_REAL = range(4)

_PLUS, _MINUS, _POINT, _ZERO, _D, _E = b"+-.0de"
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
