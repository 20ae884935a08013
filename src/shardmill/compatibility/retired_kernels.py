"""Released kernels whose arguments have changed."""

import numpy as np

from shardmill.atoms.reading.atom_kernel import read_atom_lines
from shardmill.ragged import Array


def read_atoms(
    data: Array,
    line_starts: Array,
    rows: Array,
    offsets: Array,
    steps: Array,
    first_steps: Array,
    sure: Array,
    numbers: Array,
    positions: Array,
    forces: Array,
    charges: Array,
) -> None:
    labels = forces, charges, np.empty((0, 0))
    read_atom_lines(data, line_starts, rows, offsets, steps, first_steps, sure, numbers, positions, *labels)
