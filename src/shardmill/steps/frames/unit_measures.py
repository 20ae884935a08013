"""What tells the units of a sample: the lengths of bonds, how they pull back, and how the energy follows the forces."""

from collections.abc import Iterator
from itertools import islice, pairwise, product
from typing import Any, NamedTuple, TypedDict

import numpy as np
from ase.data import covalent_radii

from shardmill.frames.batch import ABSENT
from shardmill.ragged import Array
from shardmill.steps.frames.all_frames import AllFrames

_RUNS = 16
_RUN_LENGTH = 12
_MOST_ATOMS = 5000
# The root mean square of the atoms' moves, in ångströms, up to which two frames are compared.
_LONGEST_STEP = 0.5
# Relative to the sum of its terms' sizes. Less work than this is lost in the error of the estimate.
_LEAST_WORK = 0.02
# Element 0 and the noble gases form no bonds.
_RADII = np.where(np.isin(np.arange(len(covalent_radii)), [0, 2, 10, 18, 36, 54, 86]), np.nan, covalent_radii)
_CENTRES = 8
# Only in a cell with so few atoms may the nearest neighbour be another image than the one that rounding finds.
_SMALL_CELL = 16
_IMAGES = [np.array(list(product((0, -1, 1), repeat=count)), float) for count in range(4)]
# Relative to the sum of the covalent radii. A longer bond may be breaking, and then pulls less as it grows.
_LONGEST_SPRING = 1.15
# In ångströms. Bonds whose lengths vary less are those of relaxed or rigid molecules.
_LEAST_SPREAD = 0.005
_FEWEST_OF_A_KIND = 8
# From an atom to its nearest neighbour. `ratio` is the length over the sum of the covalent radii, and `pull` the
# force on the atom towards the neighbour, or NaN in a frame without forces.
BOND = np.dtype([("elements", "u1", 2), ("length", "f8"), ("ratio", "f8"), ("pull", "f8")])


class Springs(TypedDict):
    """How the pull of bonds goes with their length, among bonds of the same two elements."""

    bonds: int
    correlation: float
    # The pull per length of stretch, in eV/Å².
    stiffness: float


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


@np.errstate(all="ignore")
def unit_measures(frames: AllFrames, is_judged: Array) -> dict[str, Any]:
    """`bonds` and `slopes` have sampled frames, each with a value that is near 1 in eV and ångströms."""
    runs = sampled_runs(frames, is_judged)
    by_frame = {frame.number: _bonds_of(frame) for run in runs for frame in run[::3]}
    bonds = np.concatenate([np.zeros(0, BOND), *by_frame.values()])
    # Hydrogen on carbon, nitrogen or oxygen has one bond, which is about equally stiff in every molecule.
    is_stiffness_known = (bonds["elements"][:, 0] == 1) & np.isin(bonds["elements"][:, 1], [6, 7, 8])
    return {
        "bonds": _finite([(frame, found["ratio"].min()) for frame, found in by_frame.items()]),
        "slopes": _finite([(pair[0].number, _slope(*pair)) for run in runs for pair in _neighbours(run)]),
        "springs": _springs_of(bonds),
        "hydrogen_springs": _springs_of(bonds[is_stiffness_known]),
    }


def sampled_runs(frames: AllFrames, is_judged: Array) -> list[list[Frame]]:
    """Short runs of neighbours among the frames that are marked, the same however the input is sharded."""
    judged = np.flatnonzero(is_judged)
    places = np.linspace(0, len(judged), min(_RUNS, -(-len(judged) // _RUN_LENGTH)), endpoint=False).astype(int)
    spans = pairwise([*judged[places].tolist(), len(is_judged)])
    runs = [np.arange(start, min(start + _RUN_LENGTH, stop)) for start, stop in spans]
    runs = [run[is_judged[run] & (frames.atoms[run] <= _MOST_ATOMS)] for run in runs]
    if not len(sample := np.concatenate(runs)):
        return []
    headers, *columns = frames.atoms_of(sample, "numbers", "positions", "forces")
    numbers, positions, forces = (np.split(column, np.cumsum(headers["atoms"])[:-1]) for column in columns)
    labels, heads = headers["properties"], frames.take(sample)["heads"]
    is_labelled = (labels["energy"]["form"] != ABSENT) & (labels["forces"]["form"] != ABSENT)
    energies = np.where(is_labelled, labels["energy"]["values"][:, 0], np.nan).tolist()
    lattices = (header["cell"][header["pbc"]] for header in headers)
    sampled = map(Frame, sample.tolist(), heads, numbers, positions, lattices, energies, forces)
    return [list(islice(sampled, len(run))) for run in runs]


def _bonds_of(frame: Frame) -> Array:
    """Of a few atoms, spread over the frame."""
    atoms = len(frame.numbers)
    radii, centres = _RADII[frame.numbers], np.arange(0, atoms, -(-atoms // _CENTRES))
    gaps = frame.wrapped(frame.positions - frame.positions[centres, None])
    images = _IMAGES[len(frame.lattice)] @ frame.lattice if atoms <= _SMALL_CELL else np.zeros((1, 3))
    gaps = (gaps[:, None] + images[:, None]).reshape(len(centres), -1, 3)
    lengths = np.sqrt(np.einsum("...i,...i", gaps, gaps))
    ratios = lengths / (np.tile(radii, len(images)) + radii[centres, None])
    ratios[~(ratios > 0)] = np.inf
    nearest = np.arange(len(centres)), ratios.argmin(axis=1)
    bonds = np.zeros(len(centres), BOND)
    bonds["elements"] = frame.numbers[np.column_stack([centres, nearest[1] % atoms])]
    bonds["length"], bonds["ratio"] = lengths[nearest], ratios[nearest]
    pulls = np.einsum("ij,ij->i", frame.forces[centres], gaps[nearest]) / lengths[nearest]
    bonds["pull"] = pulls if frame.forces.any() else np.nan
    return bonds


def _springs_of(bonds: Array) -> Springs | None:
    # Copies of a frame are no further evidence.
    bonds = np.unique(bonds[(bonds["ratio"] < _LONGEST_SPRING) & np.isfinite(bonds["pull"])])
    kinds = (bonds[(bonds["elements"] == pair).all(axis=1)] for pair in np.unique(bonds["elements"], axis=0))
    varied = [kind for kind in kinds if len(kind) >= _FEWEST_OF_A_KIND and kind["length"].std() > _LEAST_SPREAD]
    if not varied:
        return None
    stretches, pulls = (np.concatenate([kind[of] - kind[of].mean() for kind in varied]) for of in ("length", "pull"))
    stiffness = stretches @ pulls / (stretches @ stretches)
    if not np.isfinite(correlation := stiffness * stretches.std() / pulls.std()):
        return None
    return {"bonds": len(pulls), "correlation": round(float(correlation), 6), "stiffness": float(f"{stiffness:.6g}")}


def _slope(before: Frame, after: Frame) -> float:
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
