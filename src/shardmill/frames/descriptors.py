"""A descriptor of each frame, by which --select tells how unlike two frames are.

It is a histogram of the distances between each pair of elements, per atom, so moving, turning or renumbering the atoms
does not change it, and nor does repeating the cell. An atom counts with itself at distance 0, which gives the
composition. Each bin is added to one of a fixed number of columns with a random sign, which keeps distances roughly as
they are, for any number of elements.
"""

from functools import cache

import numpy as np
from ase.data import chemical_symbols

from shardmill.frames.batch import Frames
from shardmill.frames.geometry import seeded
from shardmill.frames.neighbours import crowded_frames, lattices_of, neighbours_with_ase, searchable, within_bounds
from shardmill.options.common import Engine
from shardmill.ragged import Array

COLUMNS = 128
# In ångströms. The cutoff is the usual one of a potential. With narrower bins, thermal noise decides the picks.
CUTOFF, BIN_WIDTH = 5.0, 0.5
# The kernel tries every pair of atoms, so ASE's tree overtakes it in a huge frame.
_MOST_ATOMS_TUNED = 30_000


def descriptors(frames: Frames, engine: Engine) -> Array:
    """A row per frame. It is NaN where the cell is too thin or the atoms are too crowded to search."""
    described = np.full((len(frames), COLUMNS), np.nan, np.float32)
    rows = np.flatnonzero(searchable(frames, CUTOFF) & within_bounds(frames))
    frames = frames if len(rows) == len(frames) else frames.take(rows)
    lattices, sums = lattices_of(frames, CUTOFF), np.zeros((len(frames), COLUMNS))
    is_usable = np.ones(len(frames), bool)
    is_usable[list(crowded_frames(frames, lattices))] = False
    is_tuned = is_usable & (frames.atoms <= _MOST_ATOMS_TUNED) & (engine == "auto")
    if is_tuned.any():
        from shardmill.frames.neighbour_kernels import add_up_distances

        add_up_distances(frames, np.flatnonzero(is_tuned), lattices, *_columns_and_weights(), BIN_WIDTH, sums)
    for row in np.flatnonzero(is_usable & ~is_tuned).tolist():
        atoms = slice(*frames.offsets[row : row + 2])
        sums[row] = _with_ase(
            frames.numbers[atoms], frames.positions[atoms], lattices.bases[row], lattices.periodic[row]
        )
    described[rows[is_usable]] = (sums / frames.atoms[:, None])[is_usable]
    return described


def _with_ase(numbers: Array, positions: Array, basis: Array, periodic: Array) -> Array:
    """A distance is shared between the two bins that it lies between, so the sums change smoothly as atoms move."""
    (columns, weights), sums = _columns_and_weights(), np.zeros(COLUMNS)
    for atom, (others, distances) in enumerate(neighbours_with_ase(positions, basis, periodic, CUTOFF)):
        shares, bins = np.modf(np.append(distances, 0.0) / BIN_WIDTH)
        for at, share in (bins, 1 - shares), (bins + 1, shares):
            places = numbers[atom], numbers[np.append(others, atom)], at.astype(int).clip(max=columns.shape[2] - 1)
            np.add.at(sums, columns[places], weights[places] * share)
    return sums


@cache
def _columns_and_weights() -> tuple[Array, Array]:
    """By two atomic numbers and a bin. The bins of one pair of elements never share a column."""
    numbers, radii = np.arange(len(chemical_symbols), dtype=np.uint64), np.arange(0, CUTOFF + BIN_WIDTH, BIN_WIDTH)
    pairs = np.minimum.outer(numbers, numbers) << np.uint64(8) | np.maximum.outer(numbers, numbers)
    first, steps, signs = (seeded(pairs, seed) for seed in range(3))
    # So that no two elements share the column that counts them.
    np.fill_diagonal(first, numbers)
    bins, one = np.arange(len(radii), dtype=np.uint64), np.uint64(1)
    columns = (first[:, :, None] + (steps[:, :, None] | one) * bins) % np.uint64(COLUMNS)
    # Far shells hold more atoms, and matter less.
    weights = (1 - (radii / CUTOFF) ** 2) / np.maximum(radii, 1)
    return columns.astype(np.uint8), np.where(signs[:, :, None] >> bins & one, weights, -weights)
