"""The frames that the unit checks look at: short runs of neighbours, the same however the input is sharded."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from shardmill.frames.batch import ABSENT, HEADER
from shardmill.ragged import Array, offsets_of
from shardmill.storage import files
from shardmill.storage.cache import Receipt

RUNS = 16
RUN_LENGTH = 12
MOST_ATOMS = 5000


class Frame(NamedTuple):
    # Over all shards.
    number: int
    head: bytes
    numbers: Array
    positions: Array
    # The periodic vectors only.
    lattice: Array
    # NaN unless the frame has both an energy and forces.
    energy: float
    forces: Array

    def wrapped(self, vectors: Array) -> Array:
        """Less the nearest whole number of each periodic vector."""
        lattice = self.lattice
        return vectors - np.rint(vectors @ np.linalg.pinv(lattice)) @ lattice if len(lattice) else vectors


def sampled_runs(parsed: Sequence[Receipt], firsts: list[int], is_judged: Array) -> list[list[Frame]]:
    """Only of the frames that `is_judged` marks."""
    judged = np.flatnonzero(is_judged)
    places = np.linspace(0, len(judged), min(RUNS, -(-len(judged) // RUN_LENGTH)), endpoint=False).astype(int)
    starts = [*judged[places].tolist(), firsts[-1]]

    def read(run: int) -> list[Frame]:
        start, stop = starts[run], min(starts[run] + RUN_LENGTH, starts[run + 1])
        spans = zip(parsed, firsts, firsts[1:], strict=False)
        return [
            frame
            for shard, first, last in spans
            if max(start, first) < min(stop, last)
            for frame in _frames(shard, first, max(start, first) - first, min(stop, last) - first)
            if is_judged[frame.number]
        ]

    return files.in_threads(read, range(len(starts) - 1))


def _frames(shard: Receipt, first: int, start: int, stop: int) -> list[Frame]:
    offsets = offsets_of(shard.blobs["atoms"].array(0, stop))[start:].tolist()
    headers, heads = shard.blobs["headers"].array(start, stop).view(HEADER), shard.blobs["heads"].array(start, stop)
    if not len(rows := np.flatnonzero(headers["atoms"] <= MOST_ATOMS)):
        return []
    low, high = offsets[rows[0]], offsets[rows[-1] + 1]
    numbers, positions, forces = (shard.blobs[name].array(low, high) for name in ("numbers", "positions", "forces"))
    labels = headers["properties"]
    is_labelled = (labels["energy"]["form"] != ABSENT) & (labels["forces"]["form"] != ABSENT)
    energies = np.where(is_labelled, labels["energy"]["values"][:, 0], np.nan)
    frames = []
    for row in rows.tolist():
        atoms, lattice = slice(offsets[row] - low, offsets[row + 1] - low), headers["cell"][row][headers["pbc"][row]]
        number, energy = first + start + row, float(energies[row])
        frames.append(Frame(number, heads[row], numbers[atoms], positions[atoms], lattice, energy, forces[atoms]))
    return frames
