"""Copies and near copies among all frames. Sketches suggest the pairs, and their atoms are then compared."""

from collections.abc import Callable

import numpy as np

from shardmill.frames.geometry import Geometry, seeded
from shardmill.ragged import Array, recurs
from shardmill.steps.frames.all_frames import AllFrames

# In ångströms. In a copy, no atom is further off than rounding to four decimals puts it.
SAME = 1e-4
# The RMSD up to which a frame is a near copy of another.
NEAR = 0.02
# A sketch overstates a distance by this factor in about one pair in a thousand.
_SLACK = 1.7
_CANDIDATES = 4
# Up to this many pairs, trying all of them is quicker than importing SciPy's tree.
_FEW_PAIRS = 1 << 18
_ATOMS_AT_ONCE = 1 << 20


class Structures:
    """A frame is named by its number over all shards."""

    def __init__(self, frames: AllFrames) -> None:
        self._frames, self._atoms, self._sketches = frames, frames.atoms, frames["sketches"]
        # For each frame, the first one that has the same structure.
        self.originals = self._with_rounded_copies(first_equal(frames["identities"]))

    def steps(self) -> Array:
        """Each frame's RMSD from the one before it."""
        steps = self._frames["steps"]
        seams = np.setdiff1d(self._frames.firsts, [0, len(steps)])
        steps[seams] = self._compared(Geometry.rmsd, seams, seams - 1)
        return steps

    def near(self, frames: Array, others: Array) -> tuple[Array, Array]:
        """For each of `frames`, its RMSD from a near copy among `others`, or infinity, and the number of that copy."""
        member = np.full(len(self.originals), -1)
        member[self.originals[others[::-1]]] = others[::-1]
        distinct, place = np.unique(self.originals[frames], return_inverse=True)
        distances, partners = np.where(member[distinct] >= 0, 0.0, np.inf), member[distinct]
        targets = np.flatnonzero(member >= 0)
        for candidates in self._nearest(distinct, targets, NEAR * _SLACK).T:
            rows = np.flatnonzero((candidates >= 0) & np.isinf(distances))
            found = self._compared(Geometry.rmsd, distinct[rows], candidates[rows])
            distances[rows], partners[rows] = np.where(found <= NEAR, found, np.inf), member[candidates[rows]]
        return distances[place], partners[place]

    def _with_rounded_copies(self, originals: Array) -> Array:
        distinct = np.flatnonzero(originals == np.arange(len(originals)))
        suspects = distinct[_may_have_a_neighbour(self._sketches[distinct, :4], SAME * _SLACK)]
        candidates = self._nearest(suspects, suspects, SAME * _SLACK)
        rows, ranks = np.nonzero((candidates >= 0) & (candidates < suspects[:, None]))
        later, earlier = suspects[rows], candidates[rows, ranks]
        is_copy = self._compared(Geometry.largest_move, later, earlier) <= SAME
        np.minimum.at(originals, later[is_copy], earlier[is_copy])
        while not np.array_equal(further := originals[originals], originals):
            originals = further
        return originals

    def _nearest(self, frames: Array, others: Array, radius: float) -> Array:
        """For each of `frames`, a few of `others` whose sketches are within `radius`, the nearest first, or -1."""
        points, targets = self._sketches[frames].astype(float), self._sketches[others].astype(float)
        if len(frames) * len(others) <= _FEW_PAIRS:
            squares = np.square(points[:, None] - targets).sum(axis=2)
            found = np.argsort(squares, axis=1, kind="stable")[:, :_CANDIDATES]
            found[np.take_along_axis(squares, found, axis=1) > radius**2] = len(others)
        else:
            from scipy.spatial import KDTree

            # In twelve dimensions, an exact search visits much of the tree. This one leaves out far branches.
            tree = KDTree(targets, balanced_tree=False, compact_nodes=False)
            found = tree.query(points, _CANDIDATES, eps=2, distance_upper_bound=radius)[1]
        nearest: Array = np.append(others, -1)[found]
        return nearest

    def _compared(self, measure: Callable[[Geometry, Array, Array], Array], ones: Array, others: Array) -> Array:
        """Infinite for frames of different sizes."""
        values, rows = np.full(len(ones), np.inf), np.flatnonzero(self._atoms[ones] == self._atoms[others])
        batches = np.cumsum(self._atoms[ones[rows]]) // _ATOMS_AT_ONCE
        for batch in filter(len, np.split(rows, np.flatnonzero(np.diff(batches)) + 1)):
            frames, places = np.unique(np.append(ones[batch], others[batch]), return_inverse=True)
            geometry = Geometry.of(*self._frames.atoms_of(frames, "numbers", "positions"))
            values[batch] = measure(geometry, *places.reshape(2, -1))
        return values


def first_equal(hashes: Array) -> Array:
    """For each row of a table of hashes, the first row that equals it."""
    firsts = np.arange(len(hashes))
    # Only the rows whose first hash recurs need the slower, stable sort.
    suspects = np.flatnonzero(recurs(hashes[:, 0]))
    ordered = suspects[np.lexsort(hashes[suspects].T)]
    is_new = np.ones(len(ordered), bool)
    is_new[1:] = (hashes[ordered[1:]] != hashes[ordered[:-1]]).any(axis=1)
    firsts[ordered] = ordered[is_new][np.cumsum(is_new) - 1]
    return firsts


def _may_have_a_neighbour(points: Array, radius: float) -> Array:
    """Each axis can part two close points in only one of these shifted grids, and there is one grid more than axes."""
    marks, grids = np.zeros(len(points), bool), points.shape[1] + 1
    steps, factors = np.floor(points / np.float64(radius)).astype(np.int64), seeded(np.arange(grids - 1, dtype="u8"), 0)
    for shift in range(grids):
        marks |= recurs(((steps + shift) // grids).view(np.uint64) @ factors)
    return marks
