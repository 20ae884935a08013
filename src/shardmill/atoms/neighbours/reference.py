"""The plain count: build ASE's neighbour list, and measure it."""

import numpy as np
from ase.neighborlist import PrimitiveNeighborList

from shardmill.ragged import Array


def count_with_ase(positions: Array, basis: Array, periodic: Array, cutoff: float) -> tuple[int, int, float]:
    if not len(positions):
        return 0, 0, np.inf
    # This class searches a k-d tree. ASE's binned list pads every bin to the fullest, which a cluster in a large
    # box turns into gigabytes.
    radii = np.full(len(positions), cutoff / 2)
    neighbours = PrimitiveNeighborList(radii, skin=0.0, self_interaction=False, bothways=True)
    neighbours.update(periodic, basis, positions)
    pairs, connected, closest = 0, 0, np.inf
    for atom, position in enumerate(positions):
        others, shifts = neighbours.get_neighbors(atom)
        if len(others):
            distances = np.linalg.norm(positions[others] - position + shifts @ basis, axis=1)
            pairs, connected, closest = pairs + len(others), connected + 1, min(closest, distances.min())
    return pairs, connected, closest
