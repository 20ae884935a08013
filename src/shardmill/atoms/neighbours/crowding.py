"""The limit on pairs, judged from an estimate, so that a wild cutoff is refused before anything is counted."""

import numpy as np

from shardmill.atoms.neighbours.lattices import Lattices, TooManyImages
from shardmill.formats.frames import Frames
from shardmill.ragged import Array

# Diamond has about 180 by this estimate under a cutoff of 5 Å, and 11,000 under one of 20 Å.
MAX_PAIRS_PER_ATOM = 20_000
# A frame with no more than these is quick to count, however few atoms it has.
ALWAYS_COUNTED = 10_000_000


class TooManyPairs(TooManyImages):
    """The other way for a frame to be too costly to search."""


def check_pairs(frames: Frames, lattices: Lattices, r_max: float) -> None:
    if crowded := crowded_frames(frames, lattices):
        row = min(crowded)
        raise TooManyPairs(
            f"a cutoff of {r_max:g} gives the frame about {crowded[row]:.1g} pairs of atoms, and the limit is "
            f"{MAX_PAIRS_PER_ATOM:,} per atom. Lower --r_max, or check that the lengths are in ångströms.",
            row,
        )


def crowded_frames(frames: Frames, lattices: Lattices) -> dict[int, float]:
    """The estimated pairs of each frame that is over the limit, by row."""
    atoms = frames.headers["atoms"].astype(float)
    limits = np.maximum(MAX_PAIRS_PER_ATOM * atoms, ALWAYS_COUNTED)
    images = np.where(lattices.periodic, np.maximum(2 * lattices.reaches, 1), 1).prod(axis=1)
    crowded = {}
    for row in np.flatnonzero(atoms**2 * images > limits).tolist():
        positions = frames.positions[frames.offsets[row] : frames.offsets[row + 1]]
        if (pairs := images[row] * _pairs_in_boxes(positions, lattices, row)) > limits[row]:
            crowded[row] = float(pairs)
    return crowded


def _pairs_in_boxes(positions: Array, lattices: Lattices, row: int) -> float:
    """The pairs that share a box two cutoffs wide. Unlike the mean density, this is not misled by empty space."""
    with np.errstate(all="ignore"):
        coordinates = positions @ np.linalg.inv(lattices.bases[row])
        coordinates = np.where(lattices.periodic[row], coordinates % 1, coordinates - coordinates.min(axis=0))
        boxes = np.floor(coordinates / (2 * lattices.reaches[row]))
    counts = np.unique(np.ascontiguousarray(boxes).view("V24"), return_counts=True)[1]
    return float(counts @ counts)
