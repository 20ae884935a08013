"""The tuned search for neighbours: all pairs in a small frame, and pairs of adjacent bins in a large one.

No list is built. For a pair of atoms, both searches find its first image within reach, and then try each further one.

Atoms are held in cell coordinates. Along an axis of reach `r`, an image nearer than r_max differs by less than `r`.
So with the difference wrapped into [-r, 1 - r), the next ceil(2r) whole steps are all that can count, and a cell over
twice r_max across needs one image. Differences are wrapped, never atoms, so a huge cell costs no precision.
"""

import math
from typing import NamedTuple

import numpy as np

from shardmill.frames.batch import Frames
from shardmill.frames.neighbours import Lattices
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


# About where bins overtake all pairs, at the density of a solid and a cutoff of 5 Å.
MOST_ATOMS_UNBINNED = 600
# Pairs measured at a time: enough to fill the vector unit in tiny frames, and few enough for the first-level cache.
_BATCH = 768


def _read_only(array: Array) -> Array:
    """numba compiles once more for arrays that can be written."""
    view: Array = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


def count_tuned(frames: Frames, lattices: Lattices, cutoff: float, counts: Array) -> None:
    positions, limit = _read_only(frames.positions), cutoff * cutoff
    large = frames.headers["atoms"] > MOST_ATOMS_UNBINNED
    geometry = lattices.bases, lattices.periodic, lattices.reaches
    _count_small(np.flatnonzero(~large), positions, frames.offsets, geometry, limit, counts)
    for row in np.flatnonzero(large).tolist():
        # A large frame outweighs these calls, and a set without one never compiles them.

        atoms = positions[frames.offsets[row] : frames.offsets[row + 1]]
        coordinates = np.empty(len(atoms)), np.empty(len(atoms)), np.empty(len(atoms))
        cell = to_cell_coordinates(
            atoms, lattices.bases[row], lattices.periodic[row], lattices.reaches[row], coordinates
        )
        nearest = np.full(len(atoms), np.inf)
        found = search_bins(cell, coordinates, limit, nearest)
        counts[row] = _totals(cell, found, nearest, limit)


@kernel
def _count_small(rows: Array, positions: Array, offsets: Array, geometry: Rows, limit: float, counts: Array) -> None:
    bases, periodic, reaches = geometry
    scratch = np.empty((8, max(2 * MOST_ATOMS_UNBINNED, _BATCH)))
    coordinates, vectors = (scratch[0], scratch[1], scratch[2]), (scratch[3], scratch[4], scratch[5])
    least, nearest = scratch[6], scratch[7]
    for row in rows:
        atoms = positions[offsets[row] : offsets[row + 1]]
        cell = to_cell_coordinates(atoms, bases[row], periodic[row], reaches[row], coordinates)
        found = _search_all(cell, coordinates, len(atoms), limit, vectors, least, nearest)
        result = counts[row]
        result["pairs"], result["connected"], result["closest"] = _totals(cell, found, nearest[: len(atoms)], limit)


@kernel
def _search_all(cell: Cell, atoms: Rows, count: int, limit: float, vectors: Rows, least: Array, nearest: Array) -> int:
    """Images under `limit` over unordered pairs of distinct atoms, and in `nearest` each atom's least square.

    With the atoms in a ring, gaps 1 to count / 2 meet every pair once, if a gap of exactly half goes only half way
    round. Unlike the rows of a triangle, these runs are all long. The ring is laid out twice, so that none wraps.
    """
    u, v, w = atoms
    x, y, z = vectors
    for atom in range(count):
        u[count + atom], v[count + atom], w[count + atom] = u[atom], v[atom], w[atom]
        nearest[atom] = nearest[count + atom] = np.inf
    found, end, gaps_per_batch = 0, count // 2 + 1, max(1, _BATCH // max(1, count))
    for first in range(1, end, gaps_per_batch):
        last, filled = min(first + gaps_per_batch, end), 0
        for gap in range(first, last):
            run = gap if 2 * gap == count else count
            for i in range(run):
                # Unsigned, or the test for a negative index stops the loop from vectorising.
                j, pair = np.uint64(i + gap), np.uint64(i + filled)
                x[pair], y[pair], z[pair] = first_image(cell, u[j] - u[i], v[j] - v[i], w[j] - w[i])
            filled += run
        found += measure(cell, vectors, filled, limit, least)
        for gap in range(first, last):
            run, start = gap if 2 * gap == count else count, (gap - first) * count
            for i in range(run):
                nearest[i] = lesser(least[np.uint64(start + i)], nearest[i])
            for i in range(run):
                j = np.uint64(i + gap)
                nearest[j] = lesser(least[np.uint64(start + i)], nearest[j])
    for atom in range(count):
        nearest[atom] = lesser(nearest[count + atom], nearest[atom])
    return found


@kernel
def _totals(cell: Cell, found: int, nearest: Array, limit: float) -> tuple[int, int, float]:
    """The twin's list has each pair of distinct atoms in both directions, and each atom with its own images."""
    self_image_count, self_image_least = own_images(cell, limit)
    connected, least = 0, np.inf
    for atom in range(len(nearest)):
        square = lesser(self_image_least, nearest[atom])
        connected += square < limit
        least = lesser(square, least)
    return 2 * found + self_image_count * len(nearest), connected, np.sqrt(least) if connected else np.inf


# The search in a large frame. Bins are hashed, so empty space costs nothing and time is linear in atoms.

# Bins are a little wider than the reach, so that rounding cannot put two neighbours two bins apart.
_WIDENING = 1.001
# Bin numbers are clamped to this, far inside int64.
_FARTHEST = 2.0**60
_NONE = -1


@kernel
def _bin_along(coordinates: Array, reach: float, periodic: float, bins: Array) -> int:
    """Give each atom its bin. Returns how many make a period, or 0 if there is none."""
    scale, period = 1 / max(reach * _WIDENING, 1 / _FARTHEST), 0
    if periodic:
        # Under three, the bins on either side would be the same one.
        period = int(scale) if scale >= 3 else 1
        scale = float(period)
    for atom in range(len(coordinates)):
        place = np.floor(coordinates[atom] * scale)
        # Written so that a NaN is clamped too.
        number = int(place if abs(place) < _FARTHEST else _FARTHEST)
        bins[atom] = number % period if period else number
    return period


@kernel
def _slot(table: Array, bins: Array, a: int, b: int, c: int) -> int:
    """Where the table holds an atom of this bin, or else a free slot. It is never more than half full."""
    mixed = np.uint64(a) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(b) * np.uint64(0xC2B2AE3D27D4EB4F) + np.uint64(c)
    mixed = (mixed ^ (mixed >> np.uint64(31))) * np.uint64(0x9E3779B97F4A7C15)
    slot = int(np.int64(mixed >> np.uint64(32))) & (len(table) - 1)
    while table[slot] != _NONE:
        atom = table[slot]
        if bins[0, atom] == a and bins[1, atom] == b and bins[2, atom] == c:
            break
        slot = (slot + 1) & (len(table) - 1)
    return slot


@inlined
def _moved(number: int, step: int, period: int) -> int:
    number += step
    if period and not 0 <= number < period:
        number -= step * period
    return number


@kernel
def search_bins(cell: Cell, atoms: Rows, limit: float, nearest: Array) -> int:
    """Images under `limit` over unordered pairs of distinct atoms, and in `nearest` enough to tell their ends.

    Neighbours lie in the same or adjacent bins. A bin is taken with itself and the 13 that follow it, so each such
    pair is measured once, with all its images, exactly as in the search of all pairs. Those bins are distinct, so
    together they never hold more atoms than the frame.
    """
    u, v, w = atoms
    count = len(u)
    bins = np.empty((3, count), np.int64)
    pa = _bin_along(u, cell.reach[0], cell.wraps[0], bins[0])
    pb = _bin_along(v, cell.reach[1], cell.wraps[1], bins[1])
    pc = _bin_along(w, cell.reach[2], cell.wraps[2], bins[2])
    size = 2
    while size < 2 * count:
        size *= 2
    # The table holds each bin's last atom, and `earlier` chains it to the rest.
    table, earlier, members = np.full(size, _NONE), np.empty(count, np.int64), np.empty(count, np.int64)
    slots = np.empty(count, np.int64)
    for atom in range(count):
        slot = slots[atom] = _slot(table, bins, bins[0, atom], bins[1, atom], bins[2, atom])
        earlier[atom], table[slot] = table[slot], atom

    scratch, found = np.empty((8, count)), 0
    for last in range(count):
        if table[slots[last]] != last:
            continue
        gathered = in_centre = 0
        for code in range(13, 27):
            i, j, k = code // 9 - 1, code // 3 % 3 - 1, code % 3 - 1
            if (i and pa == 1) or (j and pb == 1) or (k and pc == 1):
                continue
            a, b, c = _moved(bins[0, last], i, pa), _moved(bins[1, last], j, pb), _moved(bins[2, last], k, pc)
            atom = table[_slot(table, bins, a, b, c)]
            while atom != _NONE:
                members[gathered] = atom
                scratch[0, gathered], scratch[1, gathered], scratch[2, gathered] = u[atom], v[atom], w[atom]
                scratch[3, gathered] = nearest[atom]
                gathered += 1
                atom = earlier[atom]
            # The first bin visited is the centre.
            if not in_centre:
                in_centre = gathered
        found += _search_gathered(cell, scratch, in_centre, gathered, limit)
        for member in range(gathered):
            nearest[members[member]] = scratch[3, member]
    return found


@kernel
def _search_gathered(cell: Cell, scratch: Array, in_centre: int, gathered: int, limit: float) -> int:
    """Each of the first `in_centre` atoms against all that follow it."""
    u, v, w, nearest = scratch[0], scratch[1], scratch[2], scratch[3]
    x, y, z, least = scratch[4], scratch[5], scratch[6], scratch[7]
    found = 0
    for i in range(in_centre):
        others, ui, vi, wi = gathered - i - 1, u[i], v[i], w[i]
        for pair in range(others):
            j = np.uint64(i + 1 + pair)
            x[pair], y[pair], z[pair] = first_image(cell, u[j] - ui, v[j] - vi, w[j] - wi)
        images = measure(cell, (x, y, z), others, limit, least)
        if images:
            for pair in range(others):
                j = np.uint64(i + 1 + pair)
                nearest[j] = lesser(least[pair], nearest[j])
            # The other ends hold the distances. This atom need only be marked as under the limit.
            nearest[i] = lesser(np.nextafter(limit, 0.0), nearest[i])
        found += images
    return found


def add_up_distances(
    frames: Frames, rows: Array, lattices: Lattices, columns: Array, weights: Array, bin_width: float, sums: Array
) -> None:
    """The histograms of `descriptors`, for these rows."""
    atoms = _read_only(frames.numbers), _read_only(frames.positions), frames.offsets
    geometry = lattices.bases, lattices.periodic, lattices.reaches
    _add_up_distances(rows, atoms, geometry, columns, weights, bin_width, sums)


@kernel
def _add_up_distances(
    rows: Array, atoms: Rows, geometry: Rows, columns: Array, weights: Array, bin_width: float, sums: Array
) -> None:
    (all_numbers, positions, offsets), (bases, periodic, reaches) = atoms, geometry
    last_bin, scale = columns.shape[2] - 1, 1 / bin_width**2
    for row in rows:
        start, stop = offsets[row], offsets[row + 1]
        numbers, scratch, close = all_numbers[start:stop], np.empty((7, stop - start)), np.empty(stop - start, np.int64)
        u, v, w, x, y, z, squares = scratch[0], scratch[1], scratch[2], scratch[3], scratch[4], scratch[5], scratch[6]
        cell = to_cell_coordinates(positions[start:stop], bases[row], periodic[row], reaches[row], (u, v, w))
        na, nb, nc = _steps(cell, 0), _steps(cell, 1), _steps(cell, 2)
        for i in range(stop - start):
            for j in range(i + 1):
                x[j], y[j], z[j] = first_image(cell, u[j] - u[i], v[j] - v[i], w[j] - w[i])
            for image in range(na * nb * nc):
                sx, sy, sz = _cartesian(cell, image // (nb * nc), image // nc % nb, image % nc)
                for j in range(i + 1):
                    squares[j] = ((x[j] + sx) ** 2 + (y[j] + sy) ** 2 + (z[j] + sz) ** 2) * scale
                # Gathered without a branch, which the processor could not predict.
                found = 0
                for j in range(i + 1):
                    close[found] = j
                    found += squares[j] < last_bin**2
                for j in close[:found]:
                    place = math.sqrt(squares[j])
                    at, one, other = min(int(place), last_bin - 1), numbers[i], numbers[j]
                    # A pair of distinct atoms counts in both directions.
                    times = 1.0 if j == i else 2.0
                    sums[row, columns[one, other, at]] += weights[one, other, at] * (at + 1 - place) * times
                    sums[row, columns[one, other, at + 1]] += weights[one, other, at + 1] * (place - at) * times
