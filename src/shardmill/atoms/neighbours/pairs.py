"""What both searches do with a pair of atoms: find its first image within reach, then try each further one.

Atoms are held in cell coordinates. Along an axis of reach `r`, an image nearer than r_max differs by less than `r`.
So with the difference wrapped into [-r, 1 - r), the next ceil(2r) whole steps are all that can count, and a cell over
twice r_max across needs one image. Differences are wrapped, never atoms, so a huge cell costs no precision.
"""

import math
from typing import NamedTuple

import numpy as np

from shardmill.jit import inlined, kernel
from shardmill.ragged import Array

Triple = tuple[float, float, float]
Rows = tuple[Array, Array, Array]


class Cell(NamedTuple):
    """A basis turned so that it is triangular: a = (ax, 0, 0), b = (bx, by, 0), c = (cx, cy, cz)."""

    ax: float
    bx: float
    by: float
    cx: float
    cy: float
    cz: float
    reach: Triple
    wraps: Triple  # 1 where periodic, else 0


@inlined
def _dot(p: Triple, q: Triple) -> float:
    return p[0] * q[0] + p[1] * q[1] + p[2] * q[2]


@inlined
def _less(p: Triple, scale: float, q: Triple) -> Triple:
    return p[0] - scale * q[0], p[1] - scale * q[1], p[2] - scale * q[2]


@inlined
def _split(p: Triple) -> tuple[float, Triple]:
    """Length and direction. The length is never zero, even where rounding has flattened a cell."""
    length = max(math.hypot(math.hypot(p[0], p[1]), p[2]), 1e-300)
    return length, (p[0] / length, p[1] / length, p[2] / length)


@inlined
def _row(matrix: Array, row: int) -> Triple:
    return matrix[row, 0], matrix[row, 1], matrix[row, 2]


@kernel
def to_cell_coordinates(positions: Array, basis: Array, periodic: Array, reach: Array, out: Rows) -> Cell:
    """Gram-Schmidt, then back substitution. Both are exact for a molecule, whose basis is the identity."""
    b, c = _row(basis, 1), _row(basis, 2)
    ax, ex = _split(_row(basis, 0))
    bx, cx = _dot(b, ex), _dot(c, ex)
    by, ey = _split(_less(b, bx, ex))
    c = _less(c, cx, ex)
    cy = _dot(c, ey)
    cz, ez = _split(_less(c, cy, ey))
    u, v, w = out
    for atom in range(len(positions)):
        position = _row(positions, atom)
        w[atom] = _dot(position, ez) / cz
        v[atom] = (_dot(position, ey) - w[atom] * cy) / by
        u[atom] = (_dot(position, ex) - v[atom] * bx - w[atom] * cx) / ax
    wraps = 1.0 * periodic[0], 1.0 * periodic[1], 1.0 * periodic[2]
    return Cell(ax, bx, by, cx, cy, cz, (reach[0], reach[1], reach[2]), wraps)


@inlined
def _cartesian(cell: Cell, u: float, v: float, w: float) -> Triple:
    return u * cell.ax + v * cell.bx + w * cell.cx, v * cell.by + w * cell.cy, w * cell.cz


@inlined
def first_image(cell: Cell, u: float, v: float, w: float) -> Triple:
    """The vector to the lowest image within reach, from a difference of cell coordinates."""
    u -= cell.wraps[0] * np.floor(u + cell.reach[0])
    v -= cell.wraps[1] * np.floor(v + cell.reach[1])
    w -= cell.wraps[2] * np.floor(w + cell.reach[2])
    return _cartesian(cell, u, v, w)


@inlined
def _steps(cell: Cell, axis: int) -> int:
    return int(max(1, math.ceil(2 * cell.reach[axis]))) if cell.wraps[axis] else 1


@kernel
def measure(cell: Cell, vectors: Rows, count: int, limit: float, least: Array) -> int:
    """How many images of `count` first images have a square under `limit`. `least` gets each pair's least square.

    The inner loop has no branch and no reduction of floats, so it vectorises without relaxed arithmetic.
    """
    x, y, z = vectors
    for pair in range(count):
        least[pair] = np.inf
    found = 0
    for i in range(_steps(cell, 0)):
        for j in range(_steps(cell, 1)):
            for k in range(_steps(cell, 2)):
                sx, sy, sz = _cartesian(cell, i, j, k)
                for pair in range(count):
                    dx, dy, dz = x[pair] + sx, y[pair] + sy, z[pair] + sz
                    square = dx * dx + dy * dy + dz * dz
                    found += square < limit
                    least[pair] = lesser(square, least[pair])
    return found


@inlined
def lesser(candidate: float, known: float) -> float:
    """Keeps `known` against a NaN, which only an overflow between absurdly distant atoms can give."""
    return candidate if candidate < known else known


@kernel
def own_images(cell: Cell, limit: float) -> tuple[int, float]:
    """How many lattice vectors have a square under `limit`, and the least square. They are the same for every atom."""
    a = int(cell.reach[0]) if cell.wraps[0] else 0
    b = int(cell.reach[1]) if cell.wraps[1] else 0
    c = int(cell.reach[2]) if cell.wraps[2] else 0
    found, least = 0, np.inf
    for i in range(-a, a + 1):
        for j in range(-b, b + 1):
            for k in range(-c, c + 1):
                if i or j or k:
                    vector = _cartesian(cell, i, j, k)
                    found += _dot(vector, vector) < limit
                    least = lesser(_dot(vector, vector), least)
    return found, least
