"""How many neighbours MACE's graph of each frame will have."""

from typing import Literal

import numpy as np

from shardmill.atoms.neighbours.crowding import check_pairs
from shardmill.atoms.neighbours.lattices import MAX_IMAGES, TooManyImages, lattices_of
from shardmill.formats.frames import Frames
from shardmill.ragged import Array

__all__ = ["COUNTS", "MAX_IMAGES", "TooManyImages", "count_neighbours"]

COUNTS = np.dtype([("pairs", "<i8"), ("connected", "<i8"), ("closest", "<f8")])

# A perfect crystal can have whole shells at exactly r_max, which rounding scatters to either side. Stopping short
# by this fraction, far above rounding and far below a file's digits, leaves all of such a shell out in both engines.
TIE_MARGIN = 1e-11


def count_neighbours(frames: Frames, r_max: float, engine: Literal["auto", "reference"]) -> Array:
    """A COUNTS row a frame: directed pairs closer than `r_max`, atoms in any of them, and their least distance.

    Periodic images count, an atom's own too. `closest` is infinite where there is no pair.
    """
    lattices = lattices_of(frames, r_max)
    check_pairs(frames, lattices, r_max)
    cutoff = r_max * (1 - TIE_MARGIN)
    counts = np.zeros(len(frames), COUNTS)
    if engine == "reference":
        from shardmill.atoms.neighbours.reference import count_with_ase

        for row in range(len(frames)):
            positions = frames.positions[frames.offsets[row] : frames.offsets[row + 1]]
            counts[row] = count_with_ase(positions, lattices.bases[row], lattices.periodic[row], cutoff)
    else:
        from shardmill.atoms.neighbours.tuned import count_tuned

        count_tuned(frames, lattices, cutoff, counts)
    return counts
