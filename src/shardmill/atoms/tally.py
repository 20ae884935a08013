"""Partial sums over one shard's training frames. They merge by addition, whatever the sharding."""

import math
from collections.abc import Iterable
from typing import TypedDict

import numpy as np

from shardmill.frames.batch import Frames
from shardmill.ragged import Array

# A rounded sum, and what the rounding lost.
ExactSum = list[float]


class Sums(TypedDict):
    """A list has one entry for each of `elements`. All but `valid_atoms` is over the training frames."""

    elements: list[int]
    train_atoms: list[int]
    valid_atoms: list[int]
    frames: int
    with_energy: int
    with_forces: int
    # The normal equations of the E0 fit.
    gram: list[list[float]]
    moments: list[ExactSum]
    # Energy per atom, and each element's share of the atoms, summed over the frames.
    energy_an_atom: ExactSum
    shares: list[ExactSum]
    force_squares: ExactSum
    force_components: int
    # Directed pairs of neighbours, and the atoms that are in any.
    pairs: int
    connected: int


def exact_sum(values: Array) -> ExactSum:
    """Keeping what rounding lost makes the total independent of where shards are cut."""
    terms = values[values != 0].tolist()
    rounded = math.fsum(terms)
    return [rounded, math.fsum([*terms, -rounded])]


def total(sums: Iterable[ExactSum]) -> float:
    return math.fsum(term for pair in sums for term in pair)


def compositions(frames: Frames) -> tuple[Array, Array]:
    """The elements that occur, and each frame's count of each."""
    elements = np.flatnonzero(np.bincount(frames.numbers, minlength=1))
    column = np.zeros(256, np.int64)
    column[elements] = np.arange(len(elements))
    cells = np.repeat(np.arange(len(frames)) * len(elements), frames.headers["atoms"]) + column[frames.numbers]
    return elements, np.bincount(cells, minlength=len(frames) * len(elements)).reshape(len(frames), len(elements))


def tally(frames: Frames, train: Array, valid: Array, neighbours: dict[str, Array] | None) -> Sums:
    """`train` and `valid` are masks. A frame without an energy, or forces, stays out of the sums of those."""
    elements, counts = compositions(frames)
    atoms = frames.headers["atoms"]
    with_energy, with_forces = train & frames.has("energy"), train & frames.has("forces")
    energies, sizes, rows = frames.energies[with_energy], atoms[with_energy], counts[with_energy].astype(float)
    squares = np.add.reduceat(np.square(frames.forces).ravel(), 3 * frames.offsets[:-1]) if len(frames) else np.zeros(0)
    return {
        "elements": elements.tolist(),
        "train_atoms": counts[train].sum(axis=0).tolist(),
        "valid_atoms": counts[valid].sum(axis=0).tolist(),
        "frames": int(train.sum()),
        "with_energy": len(energies),
        "with_forces": int(with_forces.sum()),
        # Counts are whole, so their products are exact.
        "gram": (rows.T @ rows).tolist(),
        "moments": [exact_sum(column * energies) for column in rows.T],
        "energy_an_atom": exact_sum(energies / sizes),
        "shares": [exact_sum(column / sizes) for column in rows.T],
        "force_squares": exact_sum(squares[with_forces]),
        "force_components": 3 * int(atoms[with_forces].sum()),
        "pairs": 0 if neighbours is None else int(neighbours["pairs"][train].sum()),
        "connected": 0 if neighbours is None else int(neighbours["connected"][train].sum()),
    }
