"""The one form in which frames travel from a reader to a format: as columns, with a row per frame or per atom.

The labels that MACE knows have fixed places. *Further* labels, such as magnetic moments and those that a user keeps,
have columns only where the input has them, so other data costs nothing more.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple, Self

import numpy as np

from shardmill.ragged import Array, offsets_of, positions_of

Kind = Literal["real", "integer", "text"]
_DTYPES = {"real": "<f8", "integer": "<i8", "text": "S1"}


class Label(NamedTuple):
    """One name may have several of these, if its type or shape varies. A frame has at most one of them."""

    name: str
    per_atom: bool
    kind: Kind
    # Of one frame's value, or of one atom's.
    shape: tuple[int, ...]

    def column(self, part: str) -> str:
        return json.dumps([part, *self])

    @classmethod
    def of_column(cls, column: str) -> tuple[str, Self] | None:
        """The field of `Values` that a column holds, and its label. None for any other column."""
        if not column.startswith("["):
            return None
        part, name, per_atom, kind, shape = json.loads(column)
        return part, cls(name, per_atom, kind, tuple(shape))


class Values(NamedTuple):
    """Zero for a frame that lacks the label."""

    present: Array  # bool, a row per frame
    weights: Array  # float64, a row per frame
    values: Array  # float64, int64, or UTF-8 in an "S" array; a row per frame or per atom

    @classmethod
    def blank(cls, label: Label, frames: int, atoms: int) -> Self:
        values = np.zeros((atoms if label.per_atom else frames, *label.shape), _DTYPES[label.kind])
        return cls(np.zeros(frames, bool), np.zeros(frames), values)


def as_columns(further: Mapping[Label, Values]) -> dict[str, Array]:
    return {label.column(part): array for label, values in further.items() for part, array in values._asdict().items()}


def from_columns(column: Callable[[str], Array], names: Iterable[str]) -> dict[Label, Values]:
    """Sorted, and without those that no frame has, so that the result depends on the frames alone."""
    labels = sorted({found[1] for name in names if (found := Label.of_column(name))})
    used = (label for label in labels if column(label.column("present")).any())
    return {label: Values(*(column(label.column(part)) for part in Values._fields)) for label in used}


# A value's form says whether a frame has it, and in what shape. MACE stores each as ASE read it.
ABSENT, SCALAR, VECTOR_3, VECTOR_6, VECTOR_9, MATRIX, PER_ATOM = range(7)
SHAPES = {SCALAR: (), VECTOR_3: (3,), VECTOR_6: (6,), VECTOR_9: (9,), MATRIX: (3, 3)}
# Added to a form where ASE reads integers: int64 from the header, int32 from a column.
INTEGER = 8

# Every frame of an HDF5 shard has these, with "None" for an absent one.
PROPERTIES = ("energy", "forces", "stress", "virials", "dipole", "charges", "polarizability", "head")
# What a model can learn from.
LABELS = PROPERTIES[:-1]
# These are stored only in the frames that have them.
FURTHER_PROPERTIES = ("total_charge", "total_spin")


def _values(widths: dict[str, int]) -> list[tuple[str, np.dtype[np.void]]]:
    return [(name, np.dtype([("form", "u1"), ("values", "<f8", (width,))])) for name, width in widths.items()]


_WIDTHS = {"energy": 1, "stress": 9, "virials": 9, "dipole": 3, "polarizability": 9, "total_charge": 1, "total_spin": 1}
_WEIGHT_WIDTHS = dict.fromkeys(PROPERTIES + FURTHER_PROPERTIES, 1) | {"dipole": 3, "polarizability": 9}

HEADER = np.dtype(
    [
        ("atoms", "<i4"),
        ("line", "<i8"),  # of the frame's first line within its shard, from 0
        ("cell", "<f8", (3, 3)),
        ("pbc", "?", (3,)),
        ("weight", "<f8"),
        # Values fill the front of their slot in C order, and the rest is zero. Forces and charges have only a
        # form here. The head has neither: it is text, and empty where absent.
        ("properties", _values(_WIDTHS | {"forces": 0, "charges": 0})),
        # As they are to be stored: SCALAR 0.0 for an absent property.
        ("weights", _values(_WEIGHT_WIDTHS)),
    ]
)

LABEL_FIELDS = HEADER["properties"].names or ()
# For each of a tensor's 3×3 components, its place among the six xx, yy, zz, yz, xz and xy.
FROM_VOIGT = np.array([[0, 5, 4], [5, 1, 3], [4, 3, 2]])

_PER_ATOM_COLUMNS = ("numbers", "positions", "forces", "charges")
_FIXED_COLUMNS = ("headers", "config_types", "heads", *_PER_ATOM_COLUMNS)


@dataclass(frozen=True)
class Frames:
    headers: Array  # HEADER, one row per frame
    config_types: Array  # UTF-8 in an "S" array, one row per frame
    heads: Array  # the same
    numbers: Array  # uint8, one row per atom
    positions: Array  # float64 (atoms, 3)
    forces: Array  # float64 (atoms, 3), zero where absent
    charges: Array  # float64 (atoms,), zero where absent
    further: dict[Label, Values] = field(default_factory=dict)

    @classmethod
    def load(cls, column: Callable[[str], Array], names: Iterable[str] = ()) -> Self:
        """`names` lists the columns that there are. Any that is no part of frames is passed over."""
        columns = {name: column(name) for name in _FIXED_COLUMNS}
        return cls(**columns | {"headers": columns["headers"].view(HEADER)}, further=from_columns(column, names))

    @classmethod
    def concatenate(cls, parts: Sequence["Frames"]) -> Self:
        labels = {label for part in parts for label in part.further}
        columns = [part.columns() | part._blank_columns(labels - part.further.keys()) for part in parts]
        return cls.load(lambda name: np.concatenate([part[name] for part in columns]), columns[0])

    def _blank_columns(self, labels: Iterable[Label]) -> dict[str, Array]:
        return as_columns({label: Values.blank(label, len(self), len(self.numbers)) for label in labels})

    def columns(self) -> dict[str, Array]:
        """Headers as plain bytes, which NumPy moves many times faster than records."""
        columns = {name: getattr(self, name) for name in _FIXED_COLUMNS}
        return columns | {"headers": self.headers.view(f"V{HEADER.itemsize}")} | as_columns(self.further)

    @staticmethod
    def is_per_atom(column: str) -> bool:
        """Any other column has one row per frame."""
        if found := Label.of_column(column):
            return found[0] == "values" and found[1].per_atom
        return column in _PER_ATOM_COLUMNS

    def further_of(self, row: int) -> Iterator[tuple[Label, str | Array, float]]:
        """Each further label that one frame has, with its value and weight."""
        for label, (present, weights, values) in self.further.items():
            if present[row]:
                value = values[self.offsets[row] : self.offsets[row + 1]] if label.per_atom else values[row]
                yield label, bytes(value).decode() if label.kind == "text" else value, float(weights[row])

    def __len__(self) -> int:
        return len(self.headers)

    @property
    def atoms(self) -> Array:
        """How many each frame has."""
        return self.headers["atoms"]

    @cached_property
    def offsets(self) -> Array:
        """Where each frame's atoms start, and where the last one's end."""
        return offsets_of(self.atoms)

    def has(self, name: str) -> Array:
        """Which frames have this property."""
        found: Array = self.heads != b"" if name == "head" else self.headers["properties"][name]["form"] != ABSENT
        return found

    @property
    def energies(self) -> Array:
        return self.headers["properties"]["energy"]["values"][:, 0]

    @cached_property
    def compositions(self) -> tuple[Array, Array]:
        """The atomic numbers that occur, and each frame's count of each."""
        elements = np.flatnonzero(np.bincount(self.numbers, minlength=1))
        column = np.zeros(256, np.int64)
        column[elements] = np.arange(len(elements))
        cells = np.repeat(np.arange(len(self)) * len(elements), self.atoms) + column[self.numbers]
        return elements, np.bincount(cells, minlength=len(self) * len(elements)).reshape(len(self), len(elements))

    @cached_property
    def force_squares(self) -> Array:
        """Of each atom."""
        squares: Array = np.einsum("ij,ij->i", self.forces, self.forces)
        return squares

    def take(self, rows: Array) -> "Frames":
        atoms = positions_of(self.offsets[rows], self.atoms[rows])
        columns = self.columns()
        return Frames.load(lambda name: columns[name].take(atoms if self.is_per_atom(name) else rows, axis=0), columns)


def shaped(slots: Array) -> Array:
    """The values of a label or weight in `HEADER`, for frames in which it has the same form."""
    form = int(slots["form"][0])
    shape = SHAPES[form & ~INTEGER]
    values: Array = slots["values"][:, : int(np.prod(shape))].reshape(-1, *shape)
    return values.astype("<i8") if form & INTEGER else values


def symbols(numbers: Iterable[int]) -> str:
    from ase.data import chemical_symbols

    return ", ".join(chemical_symbols[number] for number in numbers)
