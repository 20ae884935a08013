"""The tuned path's share of the further labels. A batch is the frames from the slot `first` on."""

import numpy as np

from shardmill.atoms.reading.atom_kernel import further_places
from shardmill.atoms.reading.columns import ColumnLayout
from shardmill.atoms.reading.faults import Fault
from shardmill.atoms.reading.further import header_value
from shardmill.atoms.reading.keys import FURTHER_SHAPES, column_role
from shardmill.atoms.reading.labels import FORTRAN_KEYS
from shardmill.atoms.reading.table import Table
from shardmill.atoms.reading.value_kernel import read_values
from shardmill.frames.batch import SCALAR, SHAPES, Label
from shardmill.ragged import Array, positions_of


def put_columns(
    table: Table, first: int, name: str, layouts: list[tuple[ColumnLayout, Array]], values: Array, weights: Array
) -> Array:
    """`values` has a row for each atom of the batch. Returns which frames have the column."""
    role, found = column_role(name), np.zeros(len(weights), bool)
    for layout, frames in layouts:
        if column := layout.columns.get(role):
            slots, start = first + frames, further_places(layout)[role]
            shape = (column.width,) if column.width > 1 else ()
            atoms = positions_of(table.offsets[slots] - table.offsets[first], table.headers["atoms"][slots])
            label = Label(name, True, "integer" if column.integer else "real", shape)
            # A frame in doubt may have left any number here, and is overwritten later.
            with np.errstate(invalid="ignore"):
                rows = values[atoms, start : start + column.width].reshape(-1, *shape)
                table.put_further(label, slots, rows, weights[frames])
            found[frames] = True
    return found


def put_header_values(
    table: Table, first: int, name: str, key: str, data: bytes, spans: Array, weights: Array, sure: Array
) -> None:
    """The kernel converts the usual shapes. Text and other shapes go to ASE, without the rest of their frame."""
    given = sure & (spans[:, 1] > spans[:, 0])
    converted = given & (key not in FORTRAN_KEYS)
    forms, integer, values = np.zeros(len(sure), np.uint8), np.zeros(len(sure), bool), np.zeros((len(sure), 9))
    read_values(np.frombuffer(data, np.uint8), spans, converted, forms, integer, values)
    if name in FURTHER_SHAPES:
        sure &= ~given | (converted & (forms == SCALAR))
    for form, shape in SHAPES.items():
        for is_integer in (False, True):
            if len(frames := np.flatnonzero(sure & converted & (forms == form) & (integer == is_integer))):
                label = Label(name, False, "integer" if is_integer else "real", shape)
                shaped = values[frames, : int(np.prod(shape))].reshape(-1, *shape)
                table.put_further(label, first + frames, shaped, weights[frames])
    for frame in np.flatnonzero(sure & given & ~converted).tolist():
        from shardmill.atoms.reading.reference import kept_value

        try:
            label, value = header_value(name, key, kept_value(data[slice(*spans[frame])].decode(), key))
            table.put_further(label, np.array([first + frame]), value[None], weights[frame])
        except Fault:
            sure[frame] = False
