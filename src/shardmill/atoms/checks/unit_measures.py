"""What the unit checks measure."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import TypedDict

import numpy as np

from shardmill.atoms.checks.unit_bonds import BOND, Springs, bonds_of, is_stiffness_known, springs_of
from shardmill.atoms.checks.unit_sample import Frame, sampled_runs
from shardmill.frames.batch import Frames
from shardmill.ragged import Array
from shardmill.storage import files
from shardmill.storage.cache import Receipt

# In eV/Å³. It is 1,600 GPa, over four times the pressure at the centre of the Earth.
STRESS_LIMIT = 10.0
# The root mean square of the atoms' moves, in ångströms, up to which two frames are compared.
_LONGEST_STEP = 0.5
# Relative to the sum of its terms' sizes. Less work than this is lost in the error of the estimate.
_LEAST_WORK = 0.02


class Stresses(TypedDict):
    """Of each written frame's largest stress component, where that is not zero."""

    frames: int
    median: float
    # How many pass the limit, and the first of them, or else the first that reaches the median.
    beyond: int
    first: int
    value: float


class UnitMeasures(TypedDict):
    # Sampled frames, each with a value that is near 1 in eV and ångströms.
    bonds: list[tuple[int, float]]
    slopes: list[tuple[int, float]]
    springs: Springs | None
    hydrogen_springs: Springs | None
    stresses: Stresses | None


def largest_stresses(frames: Frames) -> Array:
    largest: Array = np.abs(frames.headers["properties"]["stress"]["values"]).max(axis=1)
    return largest


def unit_measures(parsed: Sequence[Receipt], firsts: list[int], slots: Array, thinned: Array) -> UnitMeasures:
    """Of the frames that are written, and those `thinned` out by --stride, which are their nearest neighbours."""
    runs = sampled_runs(parsed, firsts, is_judged=(slots >= 0) | thinned)
    with np.errstate(all="ignore"):
        by_frame = {frame.number: bonds_of(frame) for run in runs for frame in run[::3]}
        bonds = np.concatenate([np.zeros(0, BOND), *by_frame.values()])
        return {
            "bonds": _finite([(frame, found["ratio"].min()) for frame, found in by_frame.items()]),
            "slopes": _finite([(pair[0].number, slope(*pair)) for run in runs for pair in _neighbours(run)]),
            "springs": springs_of(bonds),
            "hydrogen_springs": springs_of(bonds[is_stiffness_known(bonds)]),
            "stresses": _stresses(parsed, slots),
        }


def slope(before: Frame, after: Frame) -> float:
    """The change of energy over -F·Δx. With the mean of both frames' forces, it is exactly 1 in a harmonic well."""
    if len(before.lattice):
        moves, forces = before.wrapped(after.positions - before.positions), after.forces
    else:
        start, end = (each.positions - each.positions.mean(axis=0) for each in (before, after))
        turn = _rotation(end, start)
        moves, forces = end @ turn - start, after.forces @ turn
    terms = -(before.forces + forces) / 2 * moves
    is_near = np.square(moves).sum() < _LONGEST_STEP**2 * len(moves)
    if not is_near or not abs(terms.sum()) > _LEAST_WORK * np.abs(terms).sum() or after.energy == before.energy:
        return np.nan
    return float((after.energy - before.energy) / terms.sum())


def _neighbours(run: list[Frame]) -> Iterator[tuple[Frame, Frame]]:
    """Consecutive frames of one system: the same atoms, cell and head."""
    for before, after in pairwise(frame for frame in run if not np.isnan(frame.energy)):
        is_alike = before.head == after.head and np.array_equal(before.numbers, after.numbers)
        if is_alike and np.array_equal(before.lattice, after.lattice):
            yield before, after


def _rotation(points: Array, target: Array) -> Array:
    """The turn or reflection that brings the points closest to the target. Neither changes an energy."""
    if not np.isfinite(overlap := points.T @ target).all():
        return np.eye(3)
    left, _, right = np.linalg.svd(overlap)
    turn: Array = left @ right
    return turn


def _finite(values: list[tuple[int, float]]) -> list[tuple[int, float]]:
    return [(frame, float(f"{value:.6g}")) for frame, value in values if np.isfinite(value)]


def _stresses(parsed: Sequence[Receipt], slots: Array) -> Stresses | None:
    largest = np.concatenate(files.in_threads(lambda shard: shard["largest_stresses"], parsed))
    if not len(frames := np.flatnonzero((largest > 0) & (slots >= 0))):
        return None
    values = largest[frames]
    median, is_beyond = float(np.quantile(values, 0.5, method="lower")), values > STRESS_LIMIT
    first = (is_beyond if is_beyond.any() else values >= median).argmax()
    return {
        "frames": len(frames),
        "median": median,
        "beyond": int(is_beyond.sum()),
        "first": int(frames[first]),
        "value": float(values[first]),
    }
