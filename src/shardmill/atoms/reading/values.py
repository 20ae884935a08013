"""One value of a frame, checked."""

import numpy as np

from shardmill.atoms.reading.faults import MAX_NAME_BYTES, Fault, excerpt
from shardmill.ragged import Array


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
