"""LAMMPS dumps, for which ASE makes up what the file lacks: elements from the type numbers, and an energy of 0."""

import re
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from shardmill.errors import InputError

BINARY_MARK = struct.pack("=q", -10) + b"DUMPCUSTOM"


class TypeMapError(InputError):
    """The fault is in the options, so --on_error skip does not apply."""


def dump_images(path: Path, name: str, type_map: Sequence[int]) -> Iterator[Any]:
    with path.open("rb") as stream:
        head = stream.read(1 << 16)
    if text_columns := re.search(rb"^ITEM: ATOMS(.*)", head, re.MULTILINE):
        columns = text_columns[1].decode().split()
        images = _text_images(path)
    else:
        columns = _binary_columns(head)
        images = _binary_images(path, columns)
    for atoms in images:
        if atoms.calc:
            del atoms.calc.results["energy"]
        if "element" not in columns and (type_map or "mass" not in columns):
            atoms.numbers = _elements(atoms.arrays["type"].tolist(), type_map, name)
        yield atoms


def declared_units(head: bytes) -> str:
    """Only a dump written with `dump_modify units yes` says which they are."""
    found = re.match(rb"ITEM: UNITS\s+(\w+)", head)
    return found[1].decode() if found else ""


def _elements(types: list[int], type_map: Sequence[int], name: str) -> list[int]:
    if not type_map:
        raise TypeMapError(
            f"{name}: the dump has LAMMPS's type numbers, and no elements. Name the element of each type in order, "
            "as in --type_map Cu O."
        )
    if unknown := [number for number in types if not 1 <= number <= len(type_map)]:
        raise TypeMapError(f"{name}: the dump has atoms of type {unknown[0]}, and --type_map names {len(type_map)}.")
    return [type_map[number - 1] for number in types]


def _text_images(path: Path) -> Iterator[Any]:
    from ase.io.formats import iread

    return iread(str(path), ":", "lammps-dump-text", parallel=False, do_not_split_by_at_sign=True)


def _binary_images(path: Path, columns: list[str]) -> Iterator[Any]:
    """ASE ends without a word where the file is cut."""
    from ase.io.lammpsrun import iread_lammps_dump_binary

    with path.open("rb") as stream:
        end = 0
        for atoms in iread_lammps_dump_binary(stream, slice(None), colnames=columns):
            end = stream.tell()
            yield atoms
    if end < path.stat().st_size:
        raise EOFError("the file ends within a frame")


def _binary_columns(head: bytes) -> list[str]:
    """ASE would assume one fixed list of columns, whatever the header says."""
    if not head.startswith(BINARY_MARK):
        raise ValueError("the dump does not name its columns")
    # The header: mark, byte order, revision, step, atoms, kind of box, boundaries, box, and values per atom.
    at = len(BINARY_MARK) + 24
    at += 4 + 24 + 8 * (6, 9, 12)[struct.unpack_from("=i", head, at)[0]] + 4
    # Then the units, the time if it is flagged, and the columns.
    at += 4 + struct.unpack_from("=i", head, at)[0]
    at += 9 if head[at] else 1
    return head[at + 4 : at + 4 + struct.unpack_from("=i", head, at)[0]].decode().split()
