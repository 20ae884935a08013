"""Telling structures apart: their distance, a short sketch by which close ones are found, and hashes.

`Geometry` holds atoms in fractional coordinates, as 32-bit integers that overflow once per cell. So wrapping an
atom into the cell changes nothing, and the difference of two coordinates is that of the nearest images.
"""

from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import Self

import numpy as np
from xxhash import xxh3_128_digest

from shardmill.frames.batch import FURTHER_PROPERTIES, Frames
from shardmill.ragged import Array, offsets_of, positions_of

_TURN = 2.0**32
# In ångströms. An open axis borrows one of these vectors, which line up with no usual cell or molecule.
_OPEN_BOX = np.array([[11.31, 2.17, -1.43], [-1.79, 12.07, 2.71], [2.39, -1.13, 10.61]])
# The Miller indices of the plane waves that make a sketch.
_WAVES = np.array(
    [
        *([1, 2, 0], [0, 1, 2], [2, 0, 1], [3, -1, 1], [1, 3, -1], [-1, 1, 3]),
        *([2, -3, 0], [0, 2, -3], [-3, 0, 2], [1, -2, 2], [2, 1, -2], [-2, 2, 1]),
    ],
    np.int32,
)
# NumPy keeps the stream of this old generator the same in all releases.
_PHASES = np.random.RandomState(0).randint(-(2**31), 2**31, (len(_WAVES), 256), np.int32)
_CELL_SIGNS = np.sign(_PHASES[:, :9]).astype(float)
_LARGEST = 1e12


@dataclass(frozen=True)
class Geometry:
    offsets: Array
    numbers: Array
    # One row per axis, and one column per atom.
    coordinates: Array
    # Per frame: the three vectors that the coordinates refer to, their inverse, and the periodic ones alone.
    bases: Array
    inverses: Array
    lattices: Array

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, headers: Array, numbers: Array, positions: Array) -> Self:
        atoms, is_periodic = headers["atoms"], headers["pbc"][:, :, None]
        bases = np.where(is_periodic, headers["cell"], _OPEN_BOX)
        inverses = np.cross(bases[:, [1, 2, 0]], bases[:, [2, 0, 1]])
        inverses /= (bases[:, :1] * inverses[:, :1]).sum(axis=2, keepdims=True)
        columns, coordinates = np.ascontiguousarray(positions.T), np.empty((3, len(numbers)), np.int32)
        for axis in range(3):
            turns = sum(columns[at] * np.repeat(_TURN * inverses[:, axis, at], atoms) for at in range(3))
            coordinates[axis] = np.asarray(turns).astype(np.int64)
        return cls(offsets_of(atoms), numbers, coordinates, bases, inverses, headers["cell"] * is_periodic)

    @property
    def atoms(self) -> Array:
        return np.diff(self.offsets)

    @np.errstate(all="ignore")
    def sketches(self) -> Array:
        """The distance between two frames' sketches is about their RMSD, if that is small. Atom order has no effect."""
        heights = (np.add.reduceat(self._heights(at), self.offsets[:-1], dtype=np.int64) for at in range(len(_WAVES)))
        sums = np.column_stack(list(heights)) / _TURN - self.atoms[:, None] / 4
        of_atoms = sums * self._wavelengths() * np.sqrt(3 / self.atoms)[:, None]
        of_cells = np.einsum("fi,wi->fw", self.lattices.reshape(-1, 9), _CELL_SIGNS) / np.sqrt(3)
        sketches: Array = np.nan_to_num((of_atoms + of_cells) / np.sqrt(len(_WAVES))).clip(-_LARGEST, _LARGEST)
        return sketches.astype(np.float32)

    @np.errstate(all="ignore")
    def rmsd(self, ones: Array, others: Array) -> Array:
        """Between pairs of frames of equal size, atom by atom. Infinite where the elements or their order differ."""
        first, second, starts = self._paired_atoms(ones, others)
        moves = [(axis[first] - axis[second]) / _TURN for axis in self.coordinates]
        bases, squares = self.bases[ones], np.zeros(len(ones))
        for a, b in combinations_with_replacement(range(3), 2):
            metric = (bases[:, a] * bases[:, b]).sum(axis=1) * (1 if a == b else 2)
            squares += metric * np.add.reduceat(moves[a] * moves[b], starts)
        # A change of the cell counts by how far it carries atoms that are spread through the cell.
        of_cells = np.square(self.lattices[ones] - self.lattices[others]).sum(axis=(1, 2)) / 3
        distances = np.sqrt(squares.clip(0) / self.atoms[ones] + of_cells)
        differ = np.logical_or.reduceat(self.numbers[first] != self.numbers[second], starts)
        return np.where(differ | np.isnan(distances), np.inf, distances)

    @np.errstate(all="ignore")
    def largest_move(self, ones: Array, others: Array) -> Array:
        """Between pairs of frames of equal size, of any atom or cell vector. It holds for atoms in any order."""
        first, second, starts = self._paired_atoms(ones, others)
        largest: Array = np.abs(self.lattices[ones] - self.lattices[others]).max(axis=(1, 2))
        # Sorting by this and a height keeps each pair's atoms together.
        pairs = np.repeat(np.arange(len(ones)) << 32, self.atoms[ones])
        for wave, lengths in enumerate(self._wavelengths()[ones].T):
            heights = self._heights(wave)
            gaps = np.abs(np.sort(pairs + heights[first]) - np.sort(pairs + heights[second]))
            largest = np.maximum(largest, np.maximum.reduceat(gaps, starts) * lengths / _TURN)
        return largest

    def steps(self) -> Array:
        """Each frame's RMSD from the one before it."""
        steps = np.full(len(self.bases), np.inf)
        rows = np.flatnonzero(np.diff(self.atoms) == 0) + 1
        steps[rows] = self.rmsd(rows, rows - 1)
        return steps

    def _heights(self, wave: int) -> Array:
        """A triangular wave at each atom, shifted by the element. It changes as fast as the atom moves along it."""
        phases = _PHASES[wave].take(self.numbers)
        for index, axis in zip(_WAVES[wave], self.coordinates, strict=True):
            phases += index * axis
        heights: Array = np.abs(phases, out=phases).view(np.uint32)
        return heights

    def _wavelengths(self) -> Array:
        vectors = sum(_WAVES[:, axis, None] * self.inverses[:, None, axis] for axis in range(3))
        lengths: Array = 1 / np.sqrt(np.einsum("fwi,fwi->fw", vectors, vectors))
        return lengths

    def _paired_atoms(self, ones: Array, others: Array) -> tuple[Array, Array, Array]:
        """The atoms of each side, and where each pair starts among them."""
        atoms = self.atoms[ones]
        first = positions_of(self.offsets[ones], atoms)
        return first, first + np.repeat(self.offsets[others] - self.offsets[ones], atoms), offsets_of(atoms)[:-1]


# 128-bit hashes of each structure, which its labels and the order of its atoms do not change, and of its state.
#
# A hash is a row of two 64-bit words.

# Coarser than the digits of a file, and finer than the steps of a finite difference. In ångströms.
GRID = 1e-4
# Tells atoms apart, and is so coarse that a copy with fewer digits has them in the same places.
_COARSE_GRID = 0.3183
_FARTHEST = 1e14


def structure_hashes(frames: Frames) -> Array:
    """Of the elements, the positions and the periodic vectors. The box around a molecule does not count."""
    lattices = (frames.headers["cell"] * frames.headers["pbc"][:, :, None]).reshape(-1, 9)
    atoms = _mixed(_hashed_on_grid(frames.positions) + frames.numbers)
    return _mixed(np.add.reduceat(atoms, frames.offsets[:-1], axis=1) + _hashed_on_grid(lattices)).T


def state_hashes(frames: Frames) -> Array:
    """A structure is no duplicate under another head or other further labels, such as a charge or magnetic moments."""
    state = np.hstack([frames.headers["properties"][name]["values"] for name in FURTHER_PROPERTIES])
    hashes = _text_hashes(frames.heads) + _hashed_on_grid(state)
    for label, (present, _, values) in frames.further.items():
        rows = _text_hashes(values) if label.kind == "text" else _hashed_on_grid(values.reshape(len(values), -1) * 1.0)
        if label.per_atom:
            atoms = _mixed(_mixed(rows) + _hashed_on_grid(frames.positions, _COARSE_GRID))
            rows = np.add.reduceat(atoms, frames.offsets[:-1], axis=1)
        hashes += _mixed(rows + _text_hashes(np.array([label.name.encode()]))) * present
    return _mixed(hashes).T


def seeded(hashes: Array, seed: int) -> Array:
    """Other hashes for each seed. The split needs these, and a structure's first word, equal in all releases."""
    return _mixed(hashes ^ _mixed(np.array([seed + 1], np.uint64)))


def _text_hashes(texts: Array) -> Array:
    distinct, text_of = np.unique(texts, return_inverse=True)
    words = np.frombuffer(b"".join(map(xxh3_128_digest, distinct.tolist())), "<u8").reshape(-1, 2)
    return words[text_of].T


def _hashed_on_grid(lengths: Array, grid: float = GRID) -> Array:
    """Two words for each row, as two rows."""
    steps = np.clip(lengths, -_FARTHEST, _FARTHEST)
    steps *= 1 / grid
    whole = np.rint(steps, out=steps).astype(np.int64).view(np.uint64)
    multipliers = _mixed(np.arange(1, 2 * lengths.shape[1] + 1, dtype=np.uint64)) | np.uint64(1)
    return np.stack([whole @ half for half in multipliers.reshape(2, -1)])


def _mixed(words: Array) -> Array:
    """SplitMix64's finalizer, in place."""
    for shift, multiplier in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        words ^= words >> np.uint64(shift)
        words *= np.uint64(multiplier)
    words ^= words >> np.uint64(31)
    return words
