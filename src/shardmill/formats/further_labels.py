"""Labels that have no fixed place in a frame: magnetic moments, the electronic temperature, and any that a user keeps.

They have columns only where the input has them, so other data costs nothing more.
"""

import json
from collections.abc import Callable, Iterable, Mapping
from typing import Literal, NamedTuple, Self

import numpy as np

from shardmill.ragged import Array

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
