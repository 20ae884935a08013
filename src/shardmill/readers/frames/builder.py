"""Checking each frame against the limits and the shapes that MACE takes, and filling in a shard in any order."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from shardmill.errors import InputError
from shardmill.frames.batch import (
    HEADER,
    INTEGER,
    MATRIX,
    PER_ATOM,
    SCALAR,
    SHAPES,
    VECTOR_3,
    VECTOR_6,
    VECTOR_9,
    Frames,
    Label,
    Values,
)
from shardmill.ragged import Array, offsets_of, positions_of
from shardmill.readers.frames.keys import (
    ELEMENTS,
    FURTHER_SHAPES,
    WEIGHT_KEYS,
    Keys,
    column_role,
    header_role,
    weight_key,
)

MAX_ATOMS = 1_000_000
MAX_FRAME_BYTES = 256 << 20
MAX_HEADER_BYTES = 1 << 20
MAX_NAME_BYTES = 255
MAX_COLUMNS = 10_000
MAX_KEPT_VALUES = 1024
# The reasons for which a reader drops a frame that is not broken, and what is said of a file that has no other frame.
PREDICTED, NOT_COMPUTED, NOT_CONVERGED, NOT_PRINTED = "predicted", "not_computed", "not_converged", "not_printed"
NOT_BROKEN = {
    PREDICTED: "has no DFT step: a machine-learned force field predicted all of them",
    NOT_COMPUTED: "has no frame for which the chosen level of theory was computed",
    NOT_CONVERGED: "has no step whose SCF loop converged",
    NOT_PRINTED: "has no step whose positions were written. Raise the program's print level",
}

_REMEDIES = {
    "no_count": "Start each frame with its number of atoms, alone on a line",
    "no_atoms": "Remove the frame",
    "cut_short": "Download or generate the file again",
    "unreadable": "Download or generate the file again",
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
        expected = " or ".join(map(_shape_in_words, shapes))
        raise Fault(reason, f"{key} has {_shape_in_words(array.shape)}, where MACE takes {expected}")
    return array


def table_of(lines: str, first: int, rows: int, width: int = 3) -> Array:
    """Some numbers from each line of a table in a program's output."""
    table = [line.split()[first : first + width] for line in lines.strip().splitlines()]
    if len(table) != rows or len(table[-1]) < width:
        raise ValueError(f"a table has {len(table):,} whole or partial lines, and not {rows:,}")
    return np.array(table, float)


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


def _shape_in_words(shape: tuple[int, ...]) -> str:
    if shape == (1,):
        return "a list of one value"
    return f"{'x'.join(map(str, shape))} values" if shape else "one value"


DEFAULT_CONFIG_TYPE = b"Default"


class FrameBuilder:
    def __init__(self, atoms: Array, lines: Array) -> None:
        self.offsets = offsets_of(atoms)
        self.headers = np.zeros(len(atoms), HEADER)
        self.headers["atoms"], self.headers["line"] = atoms, lines
        self.names: dict[str, Array] = {role: np.zeros(len(atoms), "S1") for role in ("config_type", "head")}
        self.widths = np.zeros(len(atoms), np.int64)  # how many columns each frame of xyz declares
        self.numbers = np.zeros(self.offsets[-1], np.uint8)
        self.positions = np.zeros((self.offsets[-1], 3))
        self.forces = np.zeros((self.offsets[-1], 3))
        self.charges = np.zeros(self.offsets[-1])
        self.further: dict[Label, Values] = {}

    def put_further(self, label: Label, slots: Array, values: Array, weights: Array) -> None:
        if label not in self.further:
            self.further[label] = Values.blank(label, len(self.headers), len(self.numbers))
        target = self.further[label]
        if label.kind == "text" and values.itemsize > target.values.itemsize:
            target = self.further[label] = target._replace(values=target.values.astype(values.dtype))
        rows = positions_of(self.offsets[slots], self.headers["atoms"][slots]) if label.per_atom else slots
        target.present[slots], target.weights[slots], target.values[rows] = True, weights, values

    def clear_further(self, slot: int) -> None:
        for label, (present, weights, values) in self.further.items():
            if present[slot]:
                present[slot], weights[slot] = False, 0
                values[self.atoms_of(slot) if label.per_atom else slot] = np.zeros((), values.dtype)

    def atoms_of(self, slot: int) -> slice:
        return slice(self.offsets[slot], self.offsets[slot + 1])

    def names_of_width(self, role: str, width: int) -> Array:
        """A role's names, with room for this many bytes in each."""
        if width > self.names[role].itemsize:
            self.names[role] = self.names[role].astype(f"S{width}")
        return self.names[role]

    def finish(self, kept: Array) -> Frames:
        """The frames that `kept` marks."""
        types = np.where(self.names["config_type"] == b"", DEFAULT_CONFIG_TYPE, self.names["config_type"])
        frames = Frames(
            headers=self.headers,
            config_types=types,
            heads=self.names["head"],
            numbers=self.numbers,
            positions=self.positions,
            forces=self.forces,
            charges=self.charges,
            further={label: self.further[label] for label in sorted(self.further) if self.further[label].present.any()},
        )
        if not kept.all():
            frames = frames.take(np.flatnonzero(kept))
        frames = replace(frames, config_types=_narrowed(frames.config_types), heads=_narrowed(frames.heads))
        for label, values in frames.further.items():
            if label.kind == "text":
                frames.further[label] = values._replace(values=_narrowed(values.values))
        return frames


def _narrowed(names: Array) -> Array:
    return names.astype(f"S{np.strings.str_len(names).max(initial=1)}")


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


class RawFrame(NamedTuple):
    """A frame as ASE read it, with its labels still unchecked. `values` are by role."""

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


def store_frame(builder: FrameBuilder, slot: int, structure: RawFrame, keys: Keys) -> None:
    """Overwrite one slot whole, or raise the structure's first fault."""
    values, roles, atoms = structure.values, keys.per_frame(), builder.atoms_of(slot)
    header = np.zeros((), builder.headers.dtype)
    header["atoms"], header["line"] = builder.headers["atoms"][slot], builder.headers["line"][slot]
    header["cell"], header["pbc"] = finite(structure.cell, "the cell"), structure.pbc
    if structure.pbc.any() and independence(structure.cell[None], structure.pbc[None])[0] < SINGULAR_BELOW:
        raise Fault("singular_cell", "the cell is singular: a periodic vector is missing, zero or made of the others")
    header["weight"] = finite(numeric(values.get("config_weight", 1.0), keys.weight, [()]), keys.weight)
    for role in builder.names:
        text = name_bytes(values.get(role, ""), roles[role])
        builder.names_of_width(role, len(text))[slot] = text
    for name, forms in LABEL_FORMS.items():
        if name in values:
            _fill(header["properties"][name], values[name], roles[name], forms)
    for name, key in WEIGHT_KEYS.items():
        weight = values.get(key, 1.0) if name in values or name == "head" else 0.0
        _fill(header["weights"][name], weight, key, WEIGHT_FORMS[name])

    if len(unknown := np.flatnonzero((structure.numbers < 0) | (structure.numbers >= len(ELEMENTS)))):
        raise Fault("unknown_element", f"no element has the number {structure.numbers[unknown[0]]}")
    builder.numbers[atoms] = structure.numbers
    builder.positions[atoms] = finite_rows(structure.positions, "the position")
    for name, column in (("forces", builder.forces[atoms]), ("charges", builder.charges[atoms])):
        column[:] = 0
        if name in values:
            key = keys.per_atom()[name]
            column[:] = array = finite_rows(numeric(values[name], key, [column.shape]), key)
            header["properties"][name]["form"] = PER_ATOM + INTEGER * is_integer(array, 2**31)
    _store_further(builder, slot, values, keys)
    builder.headers[slot] = header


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


def _store_further(builder: FrameBuilder, slot: int, values: Mapping[str, object], keys: Keys) -> None:
    """Overwrites whatever the slot had. A column comes ahead of a header key of the same name."""
    builder.clear_further(slot)
    atoms = int(builder.headers["atoms"][slot])
    for name, key in keys.further().items():
        if column_role(name) in values:
            label, array = _column_value(name, key, values[column_role(name)], atoms)
        elif header_role(name) in values:
            label, array = header_value(name, key, values[header_role(name)])
        else:
            continue
        weight = finite(numeric(values.get(weight_key(name), 1.0), weight_key(name), [()]), weight_key(name))
        builder.put_further(label, np.array([slot]), array if label.per_atom else array[None], weight)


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
    label = Label(name, True, "integer" if is_integer(array, 2**53) else "real", array.shape[1:])
    return label, finite_rows(array, key)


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
