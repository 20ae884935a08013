"""The plain count: build ASE's neighbour list, and measure it."""

import numpy as np
from ase.neighborlist import primitive_neighbor_list

from shardmill.ragged import Array


def count_with_ase(positions: Array, basis: Array, periodic: Array, cutoff: float) -> tuple[int, int, float]:
    if not len(positions):
        return 0, 0, np.inf
    # ASE bins atoms within the cell, so stretch it around them where it is not periodic.
    along = positions @ basis[~periodic].T
    box = basis.copy()
    box[~periodic] *= (np.ptp(along, axis=0) + cutoff)[:, None]
    inside = positions - along.min(axis=0) @ basis[~periodic]
    first, distances = primitive_neighbor_list("id", periodic, box, inside, cutoff, max_nbins=len(positions))
    return len(first), len(np.unique(first)), distances.min(initial=np.inf)
