"""The shapes that MACE takes for each label, and one structure checked and stored by those rules."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from shardmill.atoms.reading.columns import ELEMENTS
from shardmill.atoms.reading.faults import MAX_ATOMS, Fault
from shardmill.atoms.reading.further import store_further
from shardmill.atoms.reading.keys import WEIGHT_KEYS, Keys
from shardmill.atoms.reading.table import Table
from shardmill.atoms.reading.values import finite, finite_rows, is_integer, name_bytes, numeric
from shardmill.frames.batch import INTEGER, MATRIX, PER_ATOM, SCALAR, SHAPES, VECTOR_3, VECTOR_6, VECTOR_9
from shardmill.ragged import Array

_TENSOR = (VECTOR_6, VECTOR_9, MATRIX)
LABEL_FORMS: dict[str, tuple[int, ...]] = {
    "energy": (SCALAR,),
    "stress": _TENSOR,
    "virials": _TENSOR,
    "dipole": (VECTOR_3,),
    "polarizability": (VECTOR_9, MATRIX),
    "total_charge": (SCALAR,),
    "total_spin": (SCALAR,),
}
WEIGHT_FORMS: dict[str, tuple[int, ...]] = dict.fromkeys(WEIGHT_KEYS, (SCALAR,)) | {
    "dipole": (SCALAR, VECTOR_3),
    "polarizability": (SCALAR, VECTOR_9, MATRIX),
}
# Under these keys ASE's calculator holds the value, as floats.
REAL_KEYS = ("stress", "dipole")
# Under these, nine values in an xyz header are a matrix in Fortran order.
FORTRAN_KEYS = ("stress", "virial")
# The places of xx, yy, zz, yz, xz and xy in a flat matrix.
VOIGT = [0, 4, 8, 5, 2, 1]
SINGULAR_BELOW = 1e-9


@dataclass(frozen=True)
class Structure:
    """A frame as ASE read it. `values` are by role."""

    numbers: Array
    positions: Array
    cell: Array
    pbc: Array
    values: Mapping[str, object]


def independence(cells: Array, pbc: Array) -> Array:
    """The volume, area or length that each cell's periodic vectors span once scaled to about 1."""
    scale = np.abs(cells).max(axis=2, keepdims=True)
    a, b, c = (cells / np.where(scale > 0, scale, 1) * pbc[:, :, None]).transpose(1, 0, 2)
    normal = np.cross(a, b)
    # The vectors that are not periodic are now zero, so of each sum only one term is left.
    length, area = np.abs(a + b + c).max(axis=1), np.abs(normal + np.cross(a + b, c)).max(axis=1)
    spanned: Array = np.choose(pbc.sum(axis=1), [1.0, length, area, np.abs((normal * c).sum(axis=1))])
    return spanned


def check_count(atoms: int) -> None:
    if atoms == 0:
        raise Fault("no_atoms", "the frame has no atoms", 0)
    if atoms > MAX_ATOMS:
        raise Fault("over_limit", f"the frame has more than the limit of {MAX_ATOMS:,} atoms", 0)


def store(table: Table, slot: int, structure: Structure, keys: Keys) -> None:
    """Overwrite one slot whole, or raise the structure's first fault."""
    values, roles, atoms = structure.values, keys.per_frame(), table.atoms_of(slot)
    header = np.zeros((), table.headers.dtype)
    header["atoms"], header["line"] = table.headers["atoms"][slot], table.headers["line"][slot]
    header["cell"], header["pbc"] = finite(structure.cell, "the cell"), structure.pbc
    if structure.pbc.any() and independence(structure.cell[None], structure.pbc[None])[0] < SINGULAR_BELOW:
        raise Fault("singular_cell", "the cell is singular: a periodic vector is missing, zero or made of the others")
    header["weight"] = finite(numeric(values.get("config_weight", 1.0), keys.weight, [()]), keys.weight)
    for role in table.names:
        text = name_bytes(values.get(role, ""), roles[role])
        table.names_of_width(role, len(text))[slot] = text
    for name, forms in LABEL_FORMS.items():
        if name in values:
            _fill(header["properties"][name], values[name], roles[name], forms)
    for name, key in WEIGHT_KEYS.items():
        weight = values.get(key, 1.0) if name in values or name == "head" else 0.0
        _fill(header["weights"][name], weight, key, WEIGHT_FORMS[name])

    if len(unknown := np.flatnonzero((structure.numbers < 0) | (structure.numbers >= len(ELEMENTS)))):
        raise Fault("unknown_element", f"no element has the number {structure.numbers[unknown[0]]}")
    table.numbers[atoms] = structure.numbers
    table.positions[atoms] = finite_rows(structure.positions, "the position")
    for name, column in (("forces", table.forces[atoms]), ("charges", table.charges[atoms])):
        column[:] = 0
        if name in values:
            key = keys.per_atom()[name]
            column[:] = array = finite_rows(numeric(values[name], key, [column.shape]), key)
            header["properties"][name]["form"] = PER_ATOM + INTEGER * is_integer(array, 2**31)
    store_further(table, slot, values, keys)
    table.headers[slot] = header


def _fill(target: Array, value: object, key: str, forms: tuple[int, ...]) -> None:
    if forms == (SCALAR,) and numeric(value, key, None).shape == (1,):
        # SchNetPack stores a number as a list of one.
        value = np.asarray(value)[0]
    array = finite(numeric(value, key, [SHAPES[form] for form in forms]), key)
    if key == "stress" and array.size == 9 and VECTOR_6 in forms:
        array = array.ravel()[VOIGT]
    form = next(form for form in forms if SHAPES[form] == array.shape)
    target["form"] = form + INTEGER if key not in REAL_KEYS and is_integer(array, 2**53) else form
    target["values"][: array.size] = array.ravel()
