"""What the checks and filters need of each frame. No option changes it, so it is taken once, while parsing."""

from typing import Literal

import numpy as np

from shardmill.atoms.checks.unit_measures import largest_stresses
from shardmill.atoms.labels import LABELS
from shardmill.atoms.tally import compositions
from shardmill.frames.batch import INTEGER, MATRIX, VECTOR_6, VECTOR_9, Frames
from shardmill.frames.geometry import Geometry, state_hashes, structure_hashes
from shardmill.frames.neighbours import SearchTooCostly, count_neighbours, crowded_frames, lattices_of, searchable
from shardmill.ragged import Array

# Two thirds of the shortest bond, that of H2. In ångströms.
OVERLAP = 0.5
# A net force counts if it is above both: one in eV/Å, and one relative to the root of the sum of the squared forces.
_LEAST_NET_FORCE = 0.05
_LEAST_NET_SHARE = 0.1
# ASE's search overflows on absurd lengths, so neither engine searches a frame that has one.
_LONGEST = 1e9
_GPA_PER_EV_PER_CUBIC_ANGSTROM = 160.21766


def measure(frames: Frames, engine: Literal["auto", "reference"]) -> dict[str, Array]:
    """NaN stands for an absent label. `compositions` has a column for each of `elements`."""
    elements, counts = compositions(frames)
    atoms, starts = frames.headers["atoms"], frames.offsets[:-1]
    # A free atom lies several eV above any bound one, and is meant to.
    is_bound = (atoms > 1) | frames.headers["pbc"].any(axis=1)
    squares = np.einsum("ij,ij->i", frames.forces, frames.forces)
    hashes, geometry = structure_hashes(frames), Geometry.of(frames.headers, frames.numbers, frames.positions)
    return {
        "elements": elements,
        "compositions": counts.astype(np.min_scalar_type(counts.max(initial=0))),
        "hashes": hashes[:, 0],
        "identities": hashes,
        "states": state_hashes(frames),
        "sketches": geometry.sketches(),
        "steps": geometry.steps(),
        "net_forces": _net_forces(frames, np.add.reduceat(squares, starts)),
        "unlabelled": ~np.any([frames.has(label) for label in LABELS], axis=0),
        "mean_stresses": _mean_stresses(frames),
        "energies_an_atom": np.where(frames.has("energy") & is_bound, frames.energies / atoms, np.nan),
        "largest_forces": np.where(frames.has("forces"), np.sqrt(np.maximum.reduceat(squares, starts)), np.nan),
        "largest_stresses": largest_stresses(frames),
        "overlaps": overlaps(frames, engine),
    }


@np.errstate(all="ignore")
def _net_forces(frames: Frames, squares: Array) -> Array:
    """Where it is too large for noise: the net force, or a molecule's net torque over its radius of gyration."""
    atoms, starts = frames.headers["atoms"], frames.offsets[:-1]
    net = np.column_stack([np.add.reduceat(axis, starts) for axis in frames.forces.T])
    sizes = np.linalg.norm(net, axis=1)
    if (is_molecule := ~frames.headers["pbc"].any(axis=1) & (atoms > 1)).any():
        arms = [axis - np.repeat(np.add.reduceat(axis, starts) / atoms, atoms) for axis in frames.positions.T]
        forces, planes = frames.forces.T, [(1, 2), (2, 0), (0, 1)]
        torques = [np.add.reduceat(arms[a] * forces[b] - arms[b] * forces[a], starts) for a, b in planes]
        radii = np.sqrt(np.add.reduceat(arms[0] ** 2 + arms[1] ** 2 + arms[2] ** 2, starts) / atoms)
        sizes = np.fmax(sizes, np.where(is_molecule, np.linalg.norm(torques, axis=0) / radii, 0))
    return np.where(sizes > np.maximum(_LEAST_NET_FORCE, _LEAST_NET_SHARE * np.sqrt(squares)), sizes, np.nan)


def _mean_stresses(frames: Frames) -> Array:
    """The mean of the diagonal, in GPa. A periodic frame that has only virials gives minus those over its volume."""
    stresses, virials = (_mean_diagonals(frames.headers["properties"][name]) for name in ("stress", "virials"))
    rows = np.flatnonzero(np.isnan(stresses) & ~np.isnan(virials) & frames.headers["pbc"].all(axis=1))
    with np.errstate(all="ignore"):
        stresses[rows] = -virials[rows] / np.abs(np.linalg.det(frames.headers["cell"][rows]))
        return stresses * _GPA_PER_EV_PER_CUBIC_ANGSTROM


def _mean_diagonals(tensors: Array) -> Array:
    forms, values = tensors["form"] % INTEGER, tensors["values"]
    with np.errstate(over="ignore", invalid="ignore"):
        traces = np.where(forms == VECTOR_6, values[:, :3].sum(axis=1), values[:, ::4].sum(axis=1))
    return np.where(np.isin(forms, [VECTOR_6, VECTOR_9, MATRIX]), traces / 3, np.nan)


def overlaps(frames: Frames, engine: Literal["auto", "reference"]) -> Array:
    """Each frame's least distance where that is under `OVERLAP`, and else infinity."""
    with np.errstate(over="ignore"):
        edges = np.linalg.norm(frames.headers["cell"], axis=2)
    # An atom is no further than this from its own image, which settles a cell too small to search.
    shortest = np.where(frames.headers["pbc"], edges, np.inf).min(axis=1)
    least: Array = np.where(shortest < OVERLAP, shortest, np.inf)
    farthest = np.maximum.reduceat(np.abs(frames.positions).ravel(), 3 * frames.offsets[:-1])
    wanted = np.isinf(least) & (farthest < _LONGEST) & ((edges < _LONGEST) | ~frames.headers["pbc"]).all(axis=1)

    def search() -> Array:
        return count_neighbours(frames if wanted.all() else frames.take(np.flatnonzero(wanted)), OVERLAP, engine)

    try:
        least[wanted] = search()["closest"]
    except SearchTooCostly:
        wanted &= searchable(frames, OVERLAP)
        rows = np.flatnonzero(wanted)
        candidates = frames.take(rows)
        for row in rows[list(crowded_frames(candidates, lattices_of(candidates, OVERLAP)))]:
            wanted[row], least[row] = False, _overlap_in_a_heap(frames.take(np.array([row])).positions)
        least[wanted] = search()["closest"]
    return least


def _overlap_in_a_heap(positions: Array) -> float:
    """Atoms too crowded to search overlap even among those that are next to each other in sorted order."""
    least = float(np.linalg.norm(np.diff(positions[np.lexsort(positions.T)], axis=0), axis=1).min(initial=np.inf))
    return least if least < OVERLAP else np.inf
