"""The plain twin: one xyz frame, rewritten into the strict form that ASE reads, and read by ASE.

The rewritten frame has only the chosen keys and columns, under names that mean nothing to ASE, so
nothing moves to a calculator or becomes a constraint.
"""

import io
import re

import numpy as np
from ase.io.extxyz import key_val_str_to_dict, read_xyz

from shardmill.ragged import Array
from shardmill.readers.frames.builder import FORTRAN_KEYS, Fault, RawFrame, excerpt, numeric
from shardmill.readers.frames.keys import ELEMENTS, Keys, header_role
from shardmill.readers.frames.xyz.header import (
    PLAIN_PROPERTIES,
    ColumnLayout,
    Pairs,
    header_roles,
    layout_of,
    read_pbc,
    texts_by_role,
)

_REAL = re.compile(r"[-+]?(?:(?:\d++\.?\d*+|\.\d++)(?:[ed][-+]?\d++)?|nan|inf|infinity)", re.ASCII | re.IGNORECASE)
_INTEGER = re.compile(r"[-+]?\d{1,9}", re.ASCII)
_ATOMIC_NUMBER = re.compile(r"(\d{1,3})(?:\.0*)?", re.ASCII)
_FORTRAN_EXPONENT = str.maketrans("dD", "ee")
_TEXT_ROLES = ("config_type", "head", "pbc", "Properties")


def read_frame(pairs: Pairs, atom_lines: list[str], vector_lines: list[str], keys: Keys) -> RawFrame:
    roles = header_roles(keys)
    texts = texts_by_role(pairs, roles)
    layout = layout_of(texts.get("Properties", PLAIN_PROPERTIES), keys)
    values = {role: text if role in _TEXT_ROLES else _value(text, roles[role]) for role, text in texts.items()}
    for name, key in keys.kept:
        if (role := header_role(name)) in texts:
            values[role] = kept_value(texts[role], key)
    if vector_lines:
        cell, pbc = _cell_of(vector_lines, 2 + len(atom_lines)), [axis < len(vector_lines) for axis in range(3)]
    else:
        cell = _lattice(values["Lattice"], texts["Lattice"]) if "Lattice" in texts else np.zeros((3, 3))
        pbc = read_pbc(texts["pbc"]) if "pbc" in texts else ["Lattice" in texts] * 3

    labels = {role: column for role, column in layout.columns.items() if role in keys.per_atom()}
    declared = "".join(f":chosen{at}:{'RI'[each.integer]}:{each.width}" for at, each in enumerate(labels.values()))
    rows = [_strict_line(line, layout, 2 + atom) for atom, line in enumerate(atom_lines)]
    atoms = next(read_xyz(io.StringIO("\n".join([str(len(rows)), f"Properties=Z:I:1:pos:R:3{declared}", *rows])), 0))
    values |= {role: atoms.arrays[f"chosen{at}"] for at, role in enumerate(labels)}
    return RawFrame(numbers=atoms.numbers, positions=atoms.positions, cell=cell, pbc=np.array(pbc), values=values)


def kept_value(text: str, key: str) -> object:
    """The numbers that ASE makes of a header value, or else its text."""
    value = _value(text, key)
    is_numeric = isinstance(value, int | float | np.generic | np.ndarray) and np.asarray(value).dtype.kind in "biuf"
    return value if is_numeric and np.asarray(value).size else text


def _value(text: str, key: str) -> object:
    """What ASE makes of a header value, or the text itself if it makes nothing."""
    words = re.findall(r"[^\s,\[\]]+", text)
    if words and all(map(_REAL.fullmatch, words)):
        text = " ".join(words).translate(_FORTRAN_EXPONENT)
    try:
        value = key_val_str_to_dict('value="{}"'.format(re.sub(r'["\\]', r"\\\g<0>", text)))["value"]
    except (ValueError, OverflowError, RecursionError):
        return text
    if key in FORTRAN_KEYS and isinstance(value, np.ndarray) and value.shape == (9,):
        return value.reshape((3, 3), order="F")
    return value


def _lattice(value: object, text: str) -> Array:
    if text.count("[") > 1:
        raise Fault("bad_cell", "Lattice is nested, so its vectors could be rows or columns; it takes 9 values in line")
    return numeric(value, "Lattice", [(9,)], "bad_cell").reshape(3, 3).astype(float)


def _cell_of(vector_lines: list[str], first_line: int) -> Array:
    cell = np.zeros((3, 3))
    for axis, line in enumerate(vector_lines):
        name, *words = line.split()
        if name != f"VEC{axis + 1}" or len(words) != 3 or not all(map(_REAL.fullmatch, words)):
            raise Fault("bad_cell", f"{excerpt(line)} is not VEC{axis + 1} and three numbers", first_line + axis)
        cell[axis] = [float(word.translate(_FORTRAN_EXPONENT)) for word in words]
    return cell


def _strict_line(line: str, layout: ColumnLayout, place: int) -> str:
    words = line.split(maxsplit=layout.width)
    if len(words) < layout.width:
        raise Fault("bad_columns", f"the line has {len(words)} of its {layout.width} columns", place)
    strict = []
    for role, column in layout.columns.items():
        if role == "element":
            strict.append(str(_atomic_number(words[column.first], place)))
            continue
        for word in words[column.first : column.first + column.width]:
            if not (_INTEGER if column.integer else _REAL).fullmatch(word):
                kind = "an integer of up to nine digits" if column.integer else "a number"
                raise Fault("bad_number", f"{excerpt(word)} in the column {excerpt(column.name)} is not {kind}", place)
            strict.append(word)
    return " ".join(strict).translate(_FORTRAN_EXPONENT)


def _atomic_number(word: str, place: int) -> int:
    if (number := ELEMENTS.get(word.lower())) is not None:
        return number
    if (digits := _ATOMIC_NUMBER.fullmatch(word)) and int(digits[1]) < len(ELEMENTS):
        return int(digits[1])
    raise Fault("unknown_element", f"{excerpt(word)} is not an element", place)
