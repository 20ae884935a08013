"""Telling xyz from the other formats that ASE reads, and reading those through ASE."""

import codecs
import errno
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from shardmill.atoms.reading.columns import WIDTHS
from shardmill.atoms.reading.convergence import unconverged_steps
from shardmill.atoms.reading.damage import Extent, extent_of
from shardmill.atoms.reading.faults import Fault, excerpt
from shardmill.atoms.reading.keys import Keys, SeenKeys, Spellings
from shardmill.atoms.reading.labels import Structure, check_count, store
from shardmill.atoms.reading.table import Parsed, Table
from shardmill.errors import InputError
from shardmill.formats.aselmdb import rows_of
from shardmill.formats.frames import Frames
from shardmill.storage.inputs.compression import plain_name
from shardmill.storage.inputs.shards import Shard
from shardmill.storage.inputs.sources import Source

_XYZ_SUFFIXES = (".xyz", ".extxyz", ".exyz")
# A count, then a comment with extended keys, or any comment and an atom. A POSCAR's title can be a number too.
_XYZ_START = re.compile(
    r"\s*\+?\d+[ \t]*\n(?:.*\b(?:Properties|Lattice)\s*=|.*\n[ \t]*(?:[a-z]{1,2}|\d{1,3})(?:[ \t]+[-+.\d]\S*){3})",
    re.IGNORECASE,
)
_PER_ATOM_RESULTS = ("forces", "stresses", "charges", "magmoms", "energies", "born_effective_charges")
# The names that ASE takes for it.
VASP_OUTPUT = re.compile(r"OUTCAR|vasp.*\.(?i:xml)$")
_ASCII_ONLY = bytes(range(128)) + b"?" * 128
_BATCH = 1024
_REMEDY = "Check that the file is whole and that its name shows its format, or pass --on_error skip."
_UNKNOWN_REMEDY = (
    "If it holds structures, give it the usual name or extension for their format. If not, select the files with "
    "a pattern such as 'runs/**/vasprun.xml', or pass --on_error skip."
)


def has_xyz_name(name: str) -> bool:
    return plain_name(name).lower().endswith(_XYZ_SUFFIXES)


def is_xyz(source: Source) -> bool:
    if has_xyz_name(source.name):
        return True
    head = source.read(source.start, min(source.size, source.start + (1 << 16)))
    is_wide = head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = head.decode("utf-16" if is_wide else "utf-8-sig", "replace")
    return _XYZ_START.match(re.sub(r"\r\n?", "\n", text)) is not None


def parse_with_ase(shard: Shard, file_name: str, keys: Keys, skip_errors: bool) -> Parsed:
    """One file, whose `file_name` tells ASE the format. A frame's "line" is its index in the shard."""
    name, seen = shard.pieces[0].source.name, SeenKeys()
    _, frames_before = shard.pieces[0].copied_from or (0, 0)
    parts: list[Frames] = []
    dropped: list[tuple[int, str]] = []
    with _local_copy(shard, file_name) as path:
        file = _File(path, name, skip_errors)
        images = enumerate(file.images())
        while batch := [(index, _structure(atoms, keys, seen)) for index, atoms in islice(images, _BATCH)]:
            table = Table(np.array([len(each.numbers) for _, each in batch]), np.array([index for index, _ in batch]))
            kept = np.zeros(len(batch), bool)
            for slot, (index, structure) in enumerate(batch):
                try:
                    check_count(len(structure.numbers))
                    store(table, slot, structure, keys)
                    kept[slot] = True
                except Fault as fault:
                    if not skip_errors:
                        raise fault.at(f"{name}, frame {frames_before + index + 1}") from None
                    dropped.append((index, fault.reason))
            parts.append(table.finish(kept, [], seen, []).frames)
    if not parts and not file.extent.begun and not skip_errors:
        raise InputError(f"{name}: ASE finds no structure in it. {_REMEDY}")
    frames = Frames.concatenate(parts) if parts else _no_frames()
    read, begun = len(frames) + len(dropped), file.extent.begun
    if file.has_failed or not (read or begun):
        # Where the format does not tell how many frames are lost, the rest of the file counts as one.
        dropped += [(index, "unreadable") for index in range(read, max(begun, shard.pieces[0].rows, read + 1))]
    elif read < begun:
        if not skip_errors:
            cause = f"{file.extent.cause}, so only {read:,} of its {begun:,} frames can be read"
            raise Fault("cut_short", cause).at(name)
        dropped += [(index, "cut_short") for index in range(read, begun)]
    return Parsed(
        frames=frames,
        dropped=dropped,
        header_keys=list(seen.header),
        column_keys=list(seen.columns),
        piece_frames=[len(frames) + len(dropped)],
        piece_keys=[seen],
        unconverged={index: change for index, change in file.unconverged.items() if index < read},
    )


@dataclass
class _File:
    """The last three fields are known once `images` is used up."""

    path: Path
    name: str
    skip_errors: bool
    extent: Extent = field(default_factory=lambda: Extent(begun=0))
    unconverged: dict[int, float] = field(default_factory=dict)
    has_failed: bool = False

    def images(self) -> Iterator[Any]:
        try:
            self._scan()
            yield from islice(_images(self.path, self.name), self.extent.readable)
        except InputError:
            if not self.skip_errors:
                raise
            self.has_failed = True

    def _scan(self) -> None:
        with as_input_error(self.path, self.name):
            kind, content = _format_of(self.path), self.path.read_bytes()
        self.extent, self.unconverged = extent_of(kind, content), unconverged_steps(kind, content)


def _no_frames() -> Frames:
    nothing = np.zeros(0, np.int64)
    return Table(nothing, nothing).finish(np.zeros(0, bool), [], SeenKeys(), []).frames


def frame_values(shard: Shard, file_name: str) -> Iterator[dict[str, Any]]:
    """Each frame's own keys and values."""
    with _local_copy(shard, file_name) as path:
        for atoms in _images(path, shard.pieces[0].source.name):
            yield _labels(atoms)[0]


@contextmanager
def _local_copy(shard: Shard, file_name: str) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="shardmill-") as folder:
        path = Path(folder, PurePosixPath(plain_name(file_name)).name or "structures")
        if path.suffix.lower() == ".xml":
            # ASE knows vasprun.xml by a pattern that is case-sensitive.
            path = path.with_suffix(".xml")
        content = shard.contents()[0]
        if VASP_OUTPUT.search(path.name) and not content.isascii():
            # VASP copies the user's title and comments byte for byte, and ASE decodes them by the locale.
            content = content.removeprefix(codecs.BOM_UTF8).translate(_ASCII_ONLY)
        path.write_bytes(content)
        yield path


def _images(path: Path, name: str) -> Iterator[Any]:
    import ase.db
    from ase.io.formats import iread

    with as_input_error(path, name):
        kind = _format_of(path)
        if kind in ("db", "json"):
            # `iread` would leave out each row's own keys and data.
            for row in rows_of(path) if path.suffix == ".aselmdb" else ase.db.connect(str(path), serial=True).select():
                atoms, data = row.toatoms(), dict(row.data)
                # MACE keeps a frame's further arrays and values under these two keys.
                atoms.arrays |= data.pop("__arrays__", {})
                atoms.info = {**data.pop("__info__", {}), **data, **row.key_value_pairs}
                yield atoms
        else:
            images = iread(str(path), ":", kind, parallel=False, do_not_split_by_at_sign=True)
            # ASE makes an empty frame of the END that follows a PDB file's last ENDMDL.
            yield from filter(len, images) if kind == "proteindatabank" else images


def _format_of(path: Path) -> str:
    from ase.io.formats import filetype

    return str(filetype(str(path)))


@contextmanager
def as_input_error(path: Path, name: str) -> Iterator[None]:
    from ase.io.formats import UnknownFileTypeError

    try:
        yield
    except Exception as error:
        # ASE's readers report bad content by any exception at all, but only real I/O errors have a number.
        if isinstance(error, MemoryError) or getattr(error, "errno", None) not in (None, errno.EINVAL, errno.ENOENT):
            raise
        if name.endswith((".h5", ".hdf5")):
            raise InputError(f"{name}: HDF5 cannot be an input. Give the structures that it was made from.") from None
        if isinstance(error, UnknownFileTypeError):
            raise InputError(f"{name}: ASE does not recognise its format. {_UNKNOWN_REMEDY}") from None
        detail = excerpt(str(error).replace(str(path), path.name))
        raise InputError(f"{name}: ASE cannot read it ({type(error).__name__}: {detail}). {_REMEDY}") from None


def _labels(atoms: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    # The calculator's results as they are: its getters would apply the constraints.
    results = getattr(atoms.calc, "results", {})
    per_frame = {str(key): value for key, value in atoms.info.items() if value is not None}
    per_atom = dict(atoms.arrays)
    for key, value in results.items():
        if value is not None:
            (per_atom if key in _PER_ATOM_RESULTS else per_frame)[key] = value
    return per_frame, per_atom


def _structure(atoms: Any, keys: Keys, seen: SeenKeys) -> Structure:
    per_frame, per_atom = _labels(atoms)
    # A trajectory or a database has no place for an array of the user's own but among the frame's values.
    for role, key in keys.per_atom().items():
        shape = np.shape(np.asarray(per_frame.get(key), object))
        # A kept list is the frame's own, even if it happens to be as long as the frame.
        is_per_atom = bool(shape) if role in WIDTHS else len(shape) == 2 and shape[0] == len(atoms)
        if key not in per_atom and is_per_atom:
            per_atom[key] = per_frame.pop(key)
    like_forces = [key for key, value in per_frame.items() if getattr(value, "shape", ()) == (len(atoms), 3)]
    seen.note(per_frame, [*per_atom, *like_forces])
    values: dict[str, object] = {}
    for roles, found in ((keys.per_frame(), per_frame), (keys.per_atom(), per_atom)):
        names = list(found)
        spellings = Spellings(names)
        values |= {role: found[names[at]] for role, key in roles.items() if (at := spellings.find(key)) is not None}
    return Structure(
        numbers=atoms.numbers, positions=atoms.positions, cell=atoms.cell.array, pbc=atoms.pbc, values=values
    )
