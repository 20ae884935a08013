"""Partial sums over one shard's training frames. They merge by addition, whatever the sharding."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from shardmill.formats.frames import Frames
from shardmill.ragged import Array


def exact_sum(values: Array) -> list[float]:
    """The rounded sum and what rounding lost, so that the total does not depend on where shards are cut."""
    terms = values[values != 0].tolist()
    rounded = math.fsum(terms)
    return [rounded, math.fsum([*terms, -rounded])]


def total(sums: Iterable[list[float]]) -> float:
    return math.fsum(term for pair in sums for term in pair)


def compositions(frames: Frames) -> tuple[Array, Array]:
    """The elements that occur, and each frame's count of each."""
    elements = np.flatnonzero(np.bincount(frames.numbers, minlength=1))
    column = np.zeros(256, np.int64)
    column[elements] = np.arange(len(elements))
    cells = np.repeat(np.arange(len(frames)) * len(elements), frames.headers["atoms"]) + column[frames.numbers]
    return elements, np.bincount(cells, minlength=len(frames) * len(elements)).reshape(len(frames), len(elements))


def tally(frames: Frames, train: Array, valid: Array, neighbours: dict[str, Array] | None) -> dict[str, Any]:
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
        # The normal equations of the E0 fit. Counts are whole, so their products are exact.
        "gram": (rows.T @ rows).tolist(),
        "moments": [exact_sum(column * energies) for column in rows.T],
        "energy_an_atom": exact_sum(energies / sizes),
        "shares": [exact_sum(column / sizes) for column in rows.T],
        "force_squares": exact_sum(squares[with_forces]),
        "force_components": 3 * int(atoms[with_forces].sum()),
        "pairs": 0 if neighbours is None else int(neighbours["pairs"][train].sum()),
        "connected": 0 if neighbours is None else int(neighbours["connected"][train].sum()),
    }
