"""The closest distance between each two elements. A full search would slow every run, so it is of a sample."""

from itertools import product

import numpy as np

from shardmill.atoms.neighbours.lattices import lattices_of, searchable
from shardmill.formats.frames import Frames
from shardmill.ragged import Array

# In ångströms. Nearly every bond is shorter.
CUTOFF = 3.5
# The sample's budget in pairs of atoms, and what a frame takes from it besides its own pairs.
_BUDGET = 2_000_000
_FRAME_COST = 3000
_MOST_ATOMS = 1000


def pair_sample(hashes: Array, overlaps: Array, atoms: Array) -> tuple[Array, int]:
    """The frames to search, and how many frames they stand for with their copies. Overlapping atoms come first."""
    small = np.flatnonzero(atoms <= _MOST_ATOMS)
    keys = hashes[small] >> np.where(np.isfinite(overlaps[small]), np.uint64(32), np.uint64(1))
    _, firsts, copies = np.unique(keys, return_index=True, return_counts=True)
    is_taken = np.cumsum(atoms[small[firsts]].astype(float) ** 2 + _FRAME_COST) <= _BUDGET
    return np.sort(small[firsts[is_taken]]), int(copies[is_taken].sum())


def closest_pairs(frames: Frames) -> list[tuple[int, int, float]]:
    """Each two atomic numbers that come within `CUTOFF`, the lower first, and their least distance."""
    frames = frames.take(np.flatnonzero(searchable(frames, CUTOFF)))
    lattices, least = lattices_of(frames, CUTOFF), np.full((256, 256), CUTOFF**2)
    for row in range(len(frames)):
        atoms = slice(*frames.offsets[row : row + 2])
        positions, numbers = frames.positions[atoms], frames.numbers[atoms]
        reach = np.where(lattices.periodic[row], lattices.reaches[row], 0)
        if len(numbers) ** 2 * np.prod(np.ceil(2 * reach).clip(1)) > _BUDGET:
            continue
        with np.errstate(all="ignore"):
            np.fmin.at(least, (numbers[:, None], numbers), _least_squares(positions, lattices.bases[row], reach))
    pairs = np.argwhere(np.triu(least < CUTOFF**2)).tolist()
    return [(one, other, round(float(np.sqrt(least[one, other])), 4)) for one, other in pairs]


def _least_squares(positions: Array, basis: Array, reach: Array) -> Array:
    """The least squared distance of each two atoms, over the images in reach. `reach` is 0 on an open axis."""
    coordinates = positions @ np.linalg.inv(basis)
    differences = coordinates[:, None] - coordinates
    wraps = np.floor(differences + reach) * (reach > 0)
    lowest = (differences - wraps) @ basis
    steps = np.array(list(product(*(range(max(1, int(np.ceil(2 * each)))) for each in reach))))
    vectors = lowest + (steps @ basis)[:, None, None]
    squares = np.einsum("sijk,sijk->sij", vectors, vectors)
    # An atom counts with its own images, but not with itself.
    own = np.arange(len(positions))
    squares[np.flatnonzero((steps == wraps[0, 0]).all(axis=1))[:, None], own, own] = np.inf
    least: Array = squares.min(axis=0)
    return least
