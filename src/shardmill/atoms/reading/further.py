"""The further labels of one structure, checked and stored."""

from collections.abc import Mapping

import numpy as np

from shardmill.atoms.reading.faults import MAX_KEPT_VALUES, Fault
from shardmill.atoms.reading.keys import FURTHER_SHAPES, Keys, column_role, header_role, weight_key
from shardmill.atoms.reading.table import Table
from shardmill.atoms.reading.values import finite, finite_rows, is_integer, name_bytes, numeric
from shardmill.frames.batch import Label
from shardmill.ragged import Array


def store_further(table: Table, slot: int, values: Mapping[str, object], keys: Keys) -> None:
    """Overwrites whatever the slot had. A column comes ahead of a header key of the same name."""
    table.clear_further(slot)
    atoms = int(table.headers["atoms"][slot])
    for name, key in keys.further().items():
        if column_role(name) in values:
            label, array = _column_value(name, key, values[column_role(name)], atoms)
        elif header_role(name) in values:
            label, array = header_value(name, key, values[header_role(name)])
        else:
            continue
        weight = finite(numeric(values.get(weight_key(name), 1.0), weight_key(name), [()]), weight_key(name))
        table.put_further(label, np.array([slot]), array if label.per_atom else array[None], weight)


def header_value(name: str, key: str, value: object) -> tuple[Label, Array]:
    if name in FURTHER_SHAPES:
        array = numeric(value, key, [FURTHER_SHAPES[name]])
    elif isinstance(value, str):
        return Label(name, False, "text", ()), np.array(name_bytes(value, key))
    else:
        array = _kept(value, key, rows=None)
    return Label(name, False, "integer" if is_integer(array, 2**53) else "real", array.shape), finite(array, key)


def _column_value(name: str, key: str, value: object, atoms: int) -> tuple[Label, Array]:
    is_known = name in FURTHER_SHAPES
    array = numeric(value, key, [(atoms, *FURTHER_SHAPES[name])]) if is_known else _kept(value, key, atoms)
    return Label(name, True, "integer" if is_integer(array, 2**53) else "real", array.shape[1:]), finite_rows(
        array, key
    )


def _kept(value: object, key: str, rows: int | None) -> Array:
    """Numbers in any shape of up to two axes. True and false are 1 and 0."""
    is_truth = isinstance(value, bool) or getattr(value, "dtype", None) == np.bool
    array = numeric(np.asarray(value, int) if is_truth else value, key, None)
    if array.ndim > 2 or not array.size or (rows and array.shape[:1] != (rows,)):
        wanted = "one value or one list per atom" if rows else "one value, a list or a matrix"
        raise Fault("bad_label", f"{key} has the shape {array.shape}, and not {wanted}")
    if array.size > MAX_KEPT_VALUES * (rows or 1):
        raise Fault("over_limit", f"{key} has more than the limit of {MAX_KEPT_VALUES:,} values")
    return array
