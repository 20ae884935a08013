"""Searches for close atoms: the neighbours in MACE's graph, overlaps, and the closest distance between elements."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np

from shardmill.errors import InputError
from shardmill.frames.batch import Frames
from shardmill.options.common import Engine
from shardmill.ragged import Array

COUNTS = np.dtype([("pairs", "<i8"), ("connected", "<i8"), ("closest", "<f8")])

# A perfect crystal can have whole shells at exactly r_max, which rounding scatters to either side. Stopping short
# by this fraction, far above rounding and far below a file's digits, leaves all of such a shell out in both engines.
TIE_MARGIN = 1e-11
# Two thirds of the shortest bond, that of H2. In ångströms.
OVERLAP = 0.5
# ASE's search overflows on absurd lengths, so neither engine searches a frame that has one.
_LONGEST = 1e9


def count_neighbours(frames: Frames, r_max: float, engine: Engine) -> Array:
    """A COUNTS row a frame: directed pairs closer than `r_max`, atoms in any of them, and their least distance.

    Periodic images count, an atom's own too. `closest` is infinite where there is no pair.
    """
    lattices = lattices_of(frames, r_max)
    # Judged from an estimate, so that a wild cutoff is refused before anything is counted.
    if crowded := crowded_frames(frames, lattices):
        row = min(crowded)
        raise SearchTooCostly(
            f"a cutoff of {r_max:g} gives the frame about {crowded[row]:.1g} pairs of atoms, and the limit is "
            f"{MAX_PAIRS_PER_ATOM:,} per atom. Lower --r_max, or check that the lengths are in ångströms.",
            row,
        )
    cutoff = r_max * (1 - TIE_MARGIN)
    counts = np.zeros(len(frames), COUNTS)
    if engine == "reference":
        for row in range(len(frames)):
            positions = frames.positions[frames.offsets[row] : frames.offsets[row + 1]]
            counts[row] = count_with_ase(positions, lattices.bases[row], lattices.periodic[row], cutoff)
    else:
        from shardmill.frames.neighbour_kernels import count_tuned

        count_tuned(frames, lattices, cutoff, counts)
    return counts


# A cube of 1 Å under a cutoff of 12 Å needs 15,625.
MAX_IMAGES = 100_000


class SearchTooCostly(InputError):
    """The cell is too thin, or the atoms are too crowded. `frame` is the row at fault."""

    def __init__(self, message: str, frame: int = 0) -> None:
        super().__init__(message)
        self.frame = frame


@dataclass(frozen=True)
class Lattices:
    """Each frame's cell as a neighbour search needs it."""

    periodic: Array  # bool (frames, 3)
    # (frames, 3, 3): the cell's periodic rows, and for the others unit vectors normal to all the rest.
    bases: Array
    # (frames, 3): r_max over the spacing of each axis's lattice planes, so r_max in that axis's coordinate.
    reaches: Array
    images: Array  # how many periodic images r_max spans


def searchable(frames: Frames, r_max: float) -> Array:
    """Which frames `lattices_of` accepts."""
    accepted: Array = _lattices(frames, r_max).images <= MAX_IMAGES
    return accepted


def lattices_of(frames: Frames, r_max: float) -> Lattices:
    lattices = _lattices(frames, r_max)
    if len(refused := np.flatnonzero(~(lattices.images <= MAX_IMAGES))):
        raise SearchTooCostly(_refusal(lattices.images[refused[0]], r_max), int(refused[0]))
    return lattices


def _lattices(frames: Frames, r_max: float) -> Lattices:
    periodic = np.ascontiguousarray(frames.headers["pbc"])
    bases = np.tile(np.eye(3), (len(frames), 1, 1))
    reaches = np.full((len(frames), 3), float(r_max))
    rows = np.flatnonzero(periodic.any(axis=1))
    cells, pbc = frames.headers["cell"][rows], periodic[rows]
    # MACE takes a cell of zeros for a cube of 1 Å, even where it is periodic.
    cells[~cells.any(axis=(1, 2))] = np.eye(3)
    # Flat cells divide by zero here, and end with endless images.
    with np.errstate(all="ignore"):
        bases[rows] = cells = completed_cells(cells, pbc)
        reaches[rows] = r_max / _plane_spacings(cells)
        images = np.where(periodic, 2 * np.ceil(reaches) + 1, 1).prod(axis=1)
    return Lattices(periodic, bases, reaches, images)


def _refusal(images: float, r_max: float) -> str:
    if np.isfinite(images):
        cause = f"the cell is so thin that a cutoff of {r_max:g} spans {images:.3g} periodic images"
    else:
        cause = "the cell's periodic vectors are zero or not independent, so any cutoff spans endless periodic images"
    return f"{cause}, and the limit is {MAX_IMAGES:,}. Check Lattice, pbc and their units."


def completed_cells(cells: Array, pbc: Array) -> Array:
    """Replace the rows that are not periodic. They move no atom, and may be zero."""
    cells = np.where(pbc[:, :, None], cells, 0.0)
    for axis in range(3):
        following, last = (axis + 1) % 3, (axis + 2) % 3
        wires = pbc[:, axis] & ~pbc[:, following] & ~pbc[:, last]
        along = _unit(cells[wires, axis])
        cells[wires, following] = _unit(np.cross(along, np.eye(3)[np.abs(along).argmin(axis=1)]))
        cells[wires, last] = np.cross(along, cells[wires, following])
        slabs = ~pbc[:, axis] & pbc[:, following] & pbc[:, last]
        cells[slabs, axis] = _unit(np.cross(_unit(cells[slabs, following]), _unit(cells[slabs, last])))
    return cells


def _plane_spacings(cells: Array) -> Array:
    directions = _unit(cells)
    normals = _unit(np.cross(directions[:, [1, 2, 0]], directions[:, [2, 0, 1]]))
    spacings: Array = np.abs(np.einsum("fij,fij->fi", cells, normals))
    return spacings


def _unit(vectors: Array) -> Array:
    # Scaled first, so that no square overflows.
    sizes = np.abs(vectors)
    vectors = vectors / (sizes[..., 0] / 3 + sizes[..., 1] / 3 + sizes[..., 2] / 3)[..., None]
    units: Array = vectors / np.sqrt(np.einsum("...i,...i", vectors, vectors))[..., None]
    return units


# Diamond has about 180 by this estimate under a cutoff of 5 Å, and 11,000 under one of 20 Å.
MAX_PAIRS_PER_ATOM = 20_000
# A frame with no more than these is quick to count, however few atoms it has.
ALWAYS_COUNTED = 10_000_000


def crowded_frames(frames: Frames, lattices: Lattices) -> dict[int, float]:
    """The estimated pairs of each frame that is over the limit, by row."""
    atoms = frames.headers["atoms"].astype(float)
    limits = np.maximum(MAX_PAIRS_PER_ATOM * atoms, ALWAYS_COUNTED)
    images = np.where(lattices.periodic, np.maximum(2 * lattices.reaches, 1), 1).prod(axis=1)
    crowded = {}
    for row in np.flatnonzero(atoms**2 * images > limits).tolist():
        positions = frames.positions[frames.offsets[row] : frames.offsets[row + 1]]
        if (pairs := images[row] * _pairs_in_boxes(positions, lattices, row)) > limits[row]:
            crowded[row] = float(pairs)
    return crowded


def _pairs_in_boxes(positions: Array, lattices: Lattices, row: int) -> float:
    """The pairs that share a box two cutoffs wide. Unlike the mean density, this is not misled by empty space."""
    with np.errstate(all="ignore"):
        coordinates = positions @ np.linalg.inv(lattices.bases[row])
        coordinates = np.where(lattices.periodic[row], coordinates % 1, coordinates - coordinates.min(axis=0))
        boxes = np.floor(coordinates / (2 * lattices.reaches[row]))
    counts = np.unique(np.ascontiguousarray(boxes).view("V24"), return_counts=True)[1]
    return float(counts @ counts)


def neighbours_with_ase(
    positions: Array, basis: Array, periodic: Array, cutoff: float
) -> Iterator[tuple[Array, Array]]:
    """The plain search. For each atom in turn, its neighbours and their distances."""
    from ase.neighborlist import PrimitiveNeighborList

    if not len(positions):
        return
    # This class searches a k-d tree. ASE's binned list pads every bin to the fullest, which a cluster in a large
    # box turns into gigabytes.
    radii = np.full(len(positions), cutoff / 2)
    neighbours = PrimitiveNeighborList(radii, skin=0.0, self_interaction=False, bothways=True)
    neighbours.update(periodic, basis, positions)
    for atom, position in enumerate(positions):
        others, shifts = neighbours.get_neighbors(atom)
        yield others, np.linalg.norm(positions[others] - position + shifts @ basis, axis=1)


def count_with_ase(positions: Array, basis: Array, periodic: Array, cutoff: float) -> tuple[int, int, float]:
    pairs, connected, closest = 0, 0, np.inf
    for others, distances in neighbours_with_ase(positions, basis, periodic, cutoff):
        if len(others):
            pairs, connected, closest = pairs + len(others), connected + 1, min(closest, distances.min())
    return pairs, connected, closest


def _periodic_edges(frames: Frames) -> Array:
    """The length of each cell vector, and NaN along an open axis."""
    with np.errstate(over="ignore"):
        return np.where(frames.headers["pbc"], np.linalg.norm(frames.headers["cell"], axis=2), np.nan)


def within_bounds(frames: Frames) -> Array:
    """Which frames have no absurd length."""
    farthest = np.maximum.reduceat(np.abs(frames.positions).ravel(), 3 * frames.offsets[:-1])
    is_within: Array = (farthest < _LONGEST) & ~(_periodic_edges(frames) >= _LONGEST).any(axis=1)
    return is_within


def overlaps(frames: Frames, engine: Engine) -> Array:
    """Each frame's least distance where that is under `OVERLAP`, and else infinity."""
    # An atom is no further than this from its own image, which settles a cell too small to search.
    shortest = np.fmin.reduce(_periodic_edges(frames), axis=1)
    least: Array = np.where(shortest < OVERLAP, shortest, np.inf)
    wanted = np.isinf(least) & within_bounds(frames)

    def search() -> Array:
        return count_neighbours(frames if wanted.all() else frames.take(np.flatnonzero(wanted)), OVERLAP, engine)

    try:
        least[wanted] = search()["closest"]
    except SearchTooCostly:
        wanted &= searchable(frames, OVERLAP)
        rows = np.flatnonzero(wanted)
        candidates = frames.take(rows)
        for row in rows[list(crowded_frames(candidates, lattices_of(candidates, OVERLAP)))]:
            wanted[row], least[row] = False, _overlap_when_crowded(frames.take(np.array([row])).positions)
        least[wanted] = search()["closest"]
    return least


def _overlap_when_crowded(positions: Array) -> float:
    """Atoms too crowded to search overlap even among those that are next to each other in sorted order."""
    least = float(np.linalg.norm(np.diff(positions[np.lexsort(positions.T)], axis=0), axis=1).min(initial=np.inf))
    return least if least < OVERLAP else np.inf


# In ångströms. Nearly every bond is shorter.
CLOSEST_CUTOFF = 3.5
# The sample's budget in pairs of atoms, and what a frame takes from it besides its own pairs.
_BUDGET = 2_000_000
_FRAME_COST = 3000
_MOST_ATOMS = 1000


def pair_sample(hashes: Array, overlaps: Array, atoms: Array) -> tuple[Array, int]:
    """The frames to search for `closest_pairs`, since a search of all would slow every run. Overlaps come first.

    The second value is how many frames they stand for, with their copies.
    """
    small = np.flatnonzero(atoms <= _MOST_ATOMS)
    keys = hashes[small] >> np.where(np.isfinite(overlaps[small]), np.uint64(32), np.uint64(1))
    _, firsts, copies = np.unique(keys, return_index=True, return_counts=True)
    is_taken = np.cumsum(atoms[small[firsts]].astype(float) ** 2 + _FRAME_COST) <= _BUDGET
    return np.sort(small[firsts[is_taken]]), int(copies[is_taken].sum())


def closest_pairs(frames: Frames) -> list[tuple[int, int, float]]:
    """Each two atomic numbers that come within `CLOSEST_CUTOFF`, the lower first, and their least distance."""
    frames = frames.take(np.flatnonzero(searchable(frames, CLOSEST_CUTOFF)))
    lattices, least = lattices_of(frames, CLOSEST_CUTOFF), np.full((256, 256), CLOSEST_CUTOFF**2)
    for row in range(len(frames)):
        atoms = slice(*frames.offsets[row : row + 2])
        positions, numbers = frames.positions[atoms], frames.numbers[atoms]
        reach = np.where(lattices.periodic[row], lattices.reaches[row], 0)
        if len(numbers) ** 2 * np.prod(np.ceil(2 * reach).clip(1)) > _BUDGET:
            continue
        with np.errstate(all="ignore"):
            np.fmin.at(
                least, (numbers[:, None], numbers), _least_squared_distances(positions, lattices.bases[row], reach)
            )
    pairs = np.argwhere(np.triu(least < CLOSEST_CUTOFF**2)).tolist()
    return [(one, other, round(float(np.sqrt(least[one, other])), 4)) for one, other in pairs]


def _least_squared_distances(positions: Array, basis: Array, reach: Array) -> Array:
    """The least squared distance of each two atoms, over the images in reach. `reach` is 0 on an open axis."""
    coordinates = positions @ np.linalg.inv(basis)
    differences = coordinates[:, None] - coordinates
    wraps = np.floor(differences + reach) * (reach > 0)
    lowest = (differences - wraps) @ basis
    steps = np.array(list(product(*(range(max(1, int(np.ceil(2 * each)))) for each in reach))))
    vectors = lowest + (steps @ basis)[:, None, None]
    squares = np.einsum("sijk,sijk->sij", vectors, vectors)
    # An atom counts with its own images, but not with itself.
    own = np.arange(len(positions))
    squares[np.flatnonzero((steps == wraps[0, 0]).all(axis=1))[:, None], own, own] = np.inf
    least: Array = squares.min(axis=0)
    return least
