"""The tuned count: all pairs in a small frame, and pairs of adjacent bins in a large one. No list is built.

numba's cache watches only a kernel's own file: after an edit to `pairs` or `bins`, touch the files that use it.
"""

import numpy as np

from shardmill.atoms.neighbours.lattices import Lattices
from shardmill.atoms.neighbours.pairs import Cell, Rows, first_image, lesser, measure, own_images, to_cell_coordinates
from shardmill.formats.frames import Frames
from shardmill.jit import kernel
from shardmill.ragged import Array

# About where bins overtake all pairs, at the density of a solid and a cutoff of 5 Å.
MOST_ATOMS_UNBINNED = 600
# Pairs measured at a time: enough to fill the vector unit in tiny frames, and few enough for the first-level cache.
_BATCH = 768


def count_tuned(frames: Frames, lattices: Lattices, cutoff: float, counts: Array) -> None:
    positions, limit = np.require(frames.positions, np.float64, "C").view(), cutoff * cutoff
    # numba compiles once more for arrays that can be written.
    positions.flags.writeable = False
    large = frames.headers["atoms"] > MOST_ATOMS_UNBINNED
    geometry = lattices.bases, lattices.periodic, lattices.reaches
    _count_small(np.flatnonzero(~large), positions, frames.offsets, geometry, limit, counts)
    for row in np.flatnonzero(large).tolist():
        # A large frame outweighs these calls, and a set without one never compiles them.
        from shardmill.atoms.neighbours.bins import search_bins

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
