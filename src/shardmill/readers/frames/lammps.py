"""LAMMPS dumps, for which ASE makes up what the file lacks: elements from the type numbers, and an energy of 0."""

import re
import struct
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Self

from shardmill.errors import InputError
from shardmill.frames.units import AS_GIVEN
from shardmill.readers.frames.ase_files import frames_begun
from shardmill.readers.frames.whole_files import ExpectedFrames, FileReader, WrongOptionError
from shardmill.storage.cache import Cache
from shardmill.storage.inputs.sources import Source

_BINARY_MARK = struct.pack("=q", -10) + b"DUMPCUSTOM"


class LammpsReader(FileReader):
    """LAMMPS dumps, as text or binary."""

    library = "ASE"

    @classmethod
    def recognises(cls, name: str, head: Callable[[], bytes]) -> bool:
        if name.lower().endswith((".dump", ".lammpstrj", ".lammps-dump-binary")):
            return True
        return head().startswith((b"ITEM: ", _BINARY_MARK)) or b"\nITEM: TIMESTEP\n" in head()

    def opened(self, plain: Source, encoding: str, cache: Cache) -> tuple[Self, Source]:
        # Only a dump written with `dump_modify units yes` says which they are.
        declared = re.match(rb"ITEM: UNITS\s+(\w+)", plain.head())
        if declared and (units := declared[1].decode()) != "metal" and self.units == AS_GIVEN:
            remedy = (
                "Pass --energy_unit kcal/mol" if units == "real" else "Name them with --energy_unit and --length_unit"
            )
            raise InputError(f"{plain.name}, line 2: the dump is in LAMMPS's `{units}` units, not eV and Å. {remedy}.")
        return super().opened(plain, encoding, cache)

    def contents(self, path: Path) -> tuple[ExpectedFrames, Iterator[Any]]:
        content = path.read_bytes()
        begun = frames_begun(content, (rb"^ITEM: TIMESTEP", rb"^ITEM: ATOMS"))
        return ExpectedFrames(begun, readable=begun - 1 if _lacks_last_atoms(content) else None), self.images(path)

    def images(self, path: Path) -> Iterator[Any]:
        from ase.io.formats import iread

        with path.open("rb") as stream:
            head = stream.read(1 << 16)
        if text_columns := re.search(rb"^ITEM: ATOMS(.*)", head, re.MULTILINE):
            columns = text_columns[1].decode().split()
            images = iread(str(path), ":", "lammps-dump-text", parallel=False, do_not_split_by_at_sign=True)
        else:
            columns = _binary_columns(head)
            images = _binary_images(path, columns)
        for atoms in images:
            if atoms.calc:
                del atoms.calc.results["energy"]
            if "element" not in columns and (self.type_map or "mass" not in columns):
                atoms.numbers = self._elements(atoms.arrays["type"].tolist())
            yield atoms

    def _elements(self, types: list[int]) -> list[int]:
        if not self.type_map:
            raise WrongOptionError(
                "the dump has LAMMPS's type numbers, and no elements. Name the element of each type in order, "
                "as in --type_map Cu O."
            )
        if unknown := [number for number in types if not 1 <= number <= len(self.type_map)]:
            raise WrongOptionError(
                f"the dump has atoms of type {unknown[0]}, and --type_map names {len(self.type_map)}."
            )
        return [self.type_map[number - 1] for number in types]


def _lacks_last_atoms(content: bytes) -> bool:
    """ASE takes a frame that is cut among its atoms for a smaller one."""
    frame = content[max(content.rfind(b"ITEM: NUMBER OF ATOMS"), 0) :]
    found = re.match(rb"ITEM: NUMBER OF ATOMS\s+(\d{1,18})\s.*?ITEM: ATOMS[^\n]*(.*)", frame, re.DOTALL)
    return found is not None and len(found[2].strip().splitlines()) < int(found[1])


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
    if not head.startswith(_BINARY_MARK):
        raise ValueError("the dump does not name its columns")
    # The header: mark, byte order, revision, step, atoms, kind of box, boundaries, box, and values per atom.
    at = len(_BINARY_MARK) + 24
    at += 4 + 24 + 8 * (6, 9, 12)[struct.unpack_from("=i", head, at)[0]] + 4
    # Then the units, the time if it is flagged, and the columns.
    at += 4 + struct.unpack_from("=i", head, at)[0]
    at += 9 if head[at] else 1
    return head[at + 4 : at + 4 + struct.unpack_from("=i", head, at)[0]].decode().split()
