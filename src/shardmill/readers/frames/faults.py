"""What can be wrong with one frame, the limits that it must keep, and the checks of one value."""

import numpy as np

from shardmill.errors import InputError
from shardmill.ragged import Array

MAX_ATOMS = 1_000_000
MAX_FRAME_BYTES = 256 << 20
MAX_HEADER_BYTES = 1 << 20
MAX_NAME_BYTES = 255
MAX_COLUMNS = 10_000
MAX_KEPT_VALUES = 1024
# The reason for dropping a step that a force field made, in a run that mixes them with DFT. It is not broken.
PREDICTED = "predicted"

_REMEDIES = {
    "no_count": "Start each frame with its number of atoms, alone on a line",
    "no_atoms": "Remove the frame",
    "cut_short": "Download or generate the file again",
    "wrong_count": "Correct the count or the lines",
    "over_limit": "Shorten or remove the frame",
    "bad_columns": "Correct Properties or the atom lines",
    "bad_number": "Correct the value",
    "unknown_element": "Use a chemical symbol or an atomic number",
    "not_finite": "Compute the frame again",
    "bad_label": "Correct the value or choose another key",
    "mixed_axes": "Run the job again with NoSymm or Geom=PrintInputOrient",
    "bad_cell": "Correct the cell or pbc",
    "singular_cell": "Give each periodic direction a vector of its own or turn it off in pbc",
}


class Fault(Exception):
    """One frame is unusable. `line` counts from the frame's first line."""

    def __init__(self, reason: str, cause: str, line: int = 1) -> None:
        super().__init__(reason, cause, line)
        self.reason, self.cause, self.line = reason, cause, line

    def at(self, where: str) -> InputError:
        return InputError(f"{where}: {self.cause}. {_REMEDIES[self.reason]}, or pass --on_error skip.")


def excerpt(value: object) -> str:
    """Enough of a user's value to find it by."""
    text = " ".join(str(value)[:200].split())
    return f"'{text}'" if len(text) <= 60 else f"'{text[:57]}...'"


def numeric(value: object, key: str, shapes: list[tuple[int, ...]] | None, reason: str = "bad_label") -> Array:
    try:
        array = np.asarray(value)
    except ValueError:  # rows of unequal length
        array = np.asarray(None)
    if array.dtype.kind not in "iuf":
        raise Fault(reason, f"{key} is {excerpt(value)}, which is not numeric")
    if shapes and array.shape not in shapes:
        expected = " or ".join(map(_spelt, shapes))
        raise Fault(reason, f"{key} has {_spelt(array.shape)}, where MACE takes {expected}")
    return array


def is_integer(array: Array, bound: int) -> bool:
    return array.dtype.kind != "f" and -bound <= int(array.min()) <= int(array.max()) < bound


def finite(array: Array, what: str) -> Array:
    if not np.isfinite(array).all():
        raise Fault("not_finite", f"{what} holds NaN or infinity")
    return array


def finite_rows(array: Array, what: str) -> Array:
    if not (finite := np.isfinite(array)).all():
        atom = int(np.nonzero(~finite)[0][0])
        raise Fault("not_finite", f"{what} of atom {atom + 1} holds NaN or infinity", 2 + atom)
    return array


def name_bytes(value: object, key: str) -> bytes:
    name = str(value).encode(errors="replace")
    if len(name) > MAX_NAME_BYTES:
        raise Fault("over_limit", f"{key} is longer than the limit of {MAX_NAME_BYTES} bytes")
    if b"\0" in name:
        raise Fault("bad_label", f"{key} holds a NUL character")
    return name


def _spelt(shape: tuple[int, ...]) -> str:
    if shape == (1,):
        return "a list of one value"
    return f"{'x'.join(map(str, shape))} values" if shape else "one value"
