"""Telling xyz from the other formats that ASE reads, and reading those through ASE."""

import codecs
import errno
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import chain, islice, repeat
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from shardmill.atoms.reading.columns import ELEMENTS, WIDTHS
from shardmill.atoms.reading.convergence import UNCONVERGED, unconverged_steps
from shardmill.atoms.reading.damage import Extent, extent_of
from shardmill.atoms.reading.dft_logs import as_ase_needs, predicted_steps
from shardmill.atoms.reading.faults import PREDICTED, Fault, excerpt
from shardmill.atoms.reading.gaussian import gaussian_images
from shardmill.atoms.reading.keys import Keys, SeenKeys, Spellings
from shardmill.atoms.reading.labels import Structure, check_count, store
from shardmill.atoms.reading.lammps import BINARY_MARK, TypeMapError, dump_images
from shardmill.atoms.reading.table import Parsed, Table
from shardmill.errors import InputError
from shardmill.formats.frames.aselmdb import remove_copies, rows_of
from shardmill.frames.batch import Frames
from shardmill.storage.inputs.shards import Shard
from shardmill.storage.inputs.sources import Source
from shardmill.storage.inputs.unpacking import plain_name

_XYZ_SUFFIXES = (".xyz", ".extxyz", ".exyz")
# A count, then a comment with extended keys, or any comment and an atom. A POSCAR's title can be a number too.
_XYZ_START = re.compile(
    r"\s*\+?\d+[ \t]*\n(?:.*\b(?:Properties|Lattice)\s*=|.*\n[ \t]*(?:[a-z]{1,2}|\d{1,3})(?:[ \t]+[-+.\d]\S*){3})",
    re.IGNORECASE,
)
_PER_ATOM_RESULTS = ("forces", "stresses", "charges", "magmoms", "energies", "born_effective_charges")
# The names that ASE takes for it.
VASP_OUTPUT = re.compile(r"OUTCAR|vasp.*\.(?i:xml)$")
# How a file of each format without fixed units begins, and the suffix that stands for the format.
_SUFFIXES = {
    b"ITEM: ": ".dump",
    BINARY_MARK: ".dump",
    b"- of UlmASE-Trajectory": ".traj",
    b"SQLite format 3": ".db",
}
_ASCII_ONLY = bytes(range(128)) + b"?" * 128
_BATCH = 1024
_CONTENT_ERRORS = (None, errno.EINVAL, errno.ENOENT)
_REMEDY = "Check that the file is whole and that its name shows its format, or pass --on_error skip."
_UNKNOWN_REMEDY = (
    "If it holds structures, give it the usual name or extension for their format. If not, select the files with "
    "a pattern such as 'runs/**/vasprun.xml', or pass --on_error skip."
)


def has_xyz_name(name: str) -> bool:
    return plain_name(name).lower().endswith(_XYZ_SUFFIXES)


def head_of(source: Source) -> bytes:
    return source.read(source.start, min(source.size, source.start + (1 << 16)))


def ase_name_of(name: str, head: bytes) -> str:
    """The file's own name, with a suffix for its format where the content shows that."""
    name = plain_name(PurePosixPath(name).name)
    suffix = next((suffix for start, suffix in _SUFFIXES.items() if head.startswith(start)), "")
    return name if name.endswith(suffix) else name + suffix


def is_xyz(source: Source) -> bool:
    return has_xyz_name(source.name) or starts_like_xyz(head_of(source))


def starts_like_xyz(head: bytes) -> bool:
    is_wide = head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = head.decode("utf-16" if is_wide else "utf-8-sig", "replace")
    return _XYZ_START.match(re.sub(r"\r\n?", "\n", text)) is not None


def parse_with_ase(shard: Shard, file_name: str, keys: Keys, skip_errors: bool, type_map: Sequence[int] = ()) -> Parsed:
    """One file, whose `file_name` tells ASE the format. A frame's "line" is its index in the shard."""
    name, seen = shard.pieces[0].source.name, SeenKeys()
    _, frames_before = shard.pieces[0].copied_from or (0, 0)
    parts: list[Frames] = []
    dropped: list[tuple[int, str]] = []
    with _local_copy(shard, file_name) as path:
        file = _File(path, name, skip_errors, type_map)
        images = enumerate(file.images())
        while steps := list(islice(images, _BATCH)):
            faults = [(index, each) for index, each in steps if isinstance(each, Fault)]
            batch = [(index, _structure(each, keys, seen)) for index, each in steps if not isinstance(each, Fault)]
            sizes = np.array([len(each.numbers) for _, each in batch], np.int64)
            table, kept = Table(sizes, np.array([index for index, _ in batch])), np.zeros(len(batch), bool)
            for slot, (index, structure) in enumerate(batch):
                try:
                    check_count(len(structure.numbers))
                    store(table, slot, structure, keys)
                    kept[slot] = True
                except Fault as error:
                    faults.append((index, error))
            for index, fault in sorted(faults, key=lambda pair: pair[0]):
                if not skip_errors and fault.reason != PREDICTED:
                    raise fault.at(f"{name}, frame {frames_before + index + 1}")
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
    type_map: Sequence[int]
    extent: Extent = field(default_factory=lambda: Extent(begun=0))
    unconverged: dict[int, float] = field(default_factory=dict)
    has_failed: bool = False

    def images(self) -> Iterator[Any]:
        """`ase.Atoms`, or the `Fault` of a step that is of no use."""
        try:
            for index, image in enumerate(self._steps()):
                if not isinstance(image, Fault) and UNCONVERGED in image.info:
                    self.unconverged[index] = image.info.pop(UNCONVERGED)
                yield image
        except InputError as error:
            if not self.skip_errors or isinstance(error, TypeMapError):
                raise
            self.has_failed = True

    def _steps(self) -> Iterator[Any]:
        with as_input_error(self.path, self.name):
            kind, original = _format_of(self.path), self.path.read_bytes()
        predicted, content = predicted_steps(kind, original), as_ase_needs(kind, original)
        if content != original:
            self.path.write_bytes(content)
        extent, unconverged = extent_of(kind, content), unconverged_steps(kind, content)
        self.extent = replace(extent, begun=extent.begun + sum(predicted))
        # Without any DFT step, ASE fails or gives the input structure.
        readable = 0 if predicted and all(predicted) else extent.readable
        computed = enumerate(islice(_images(self.path, self.name, self.type_map), readable))
        for is_predicted in chain(predicted, repeat(False)):
            if is_predicted:
                yield Fault(PREDICTED, "")
                continue
            number, image = next(computed, (0, None))
            if image is None:
                return
            if number in unconverged:
                image.info[UNCONVERGED] = unconverged[number]
            yield image


def _no_frames() -> Frames:
    nothing = np.zeros(0, np.int64)
    return Table(nothing, nothing).finish(np.zeros(0, bool), [], SeenKeys(), []).frames


def frame_values(shard: Shard, file_name: str) -> Iterator[dict[str, Any]]:
    """Each frame's own keys and values."""
    with _local_copy(shard, file_name) as path:
        # No element is looked at, so any will do for the types of a dump.
        for image in _File(path, shard.pieces[0].source.name, False, type_map=[1] * len(ELEMENTS)).images():
            yield {} if isinstance(image, Fault) else _labels(image)[0]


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


def _images(path: Path, name: str, type_map: Sequence[int]) -> Iterator[Any]:
    import ase.db
    from ase.io.formats import iread

    with as_input_error(path, name):
        kind = _format_of(path)
        if kind in ("db", "json"):
            # `iread` would leave out each row's own keys and data.
            for row in rows_of(path) if path.suffix == ".aselmdb" else ase.db.connect(str(path), serial=True).select():
                atoms, data = row.toatoms(), dict(row.data)
                remove_copies(data)
                # MACE keeps a frame's further arrays and values under these two keys.
                atoms.arrays |= data.pop("__arrays__", {})
                atoms.info = {**data.pop("__info__", {}), **data, **row.key_value_pairs}
                yield atoms
        elif kind.startswith("lammps-dump"):
            yield from dump_images(path, name, type_map)
        elif kind == "gaussian-out":
            yield from gaussian_images(path.read_text("latin-1"))
        else:
            images = iread(str(path), ":", kind, parallel=False, do_not_split_by_at_sign=True)
            # ASE makes an empty frame of the END that follows a PDB file's last ENDMDL.
            yield from filter(len, images) if kind == "proteindatabank" else images


def _format_of(path: Path) -> str:
    from ase.io.formats import filetype

    return "lammps-dump-text" if path.suffix == ".dump" else str(filetype(str(path)))


@contextmanager
def as_input_error(path: Path, name: str) -> Iterator[None]:
    from ase.io.formats import UnknownFileTypeError

    try:
        yield
    except Exception as error:
        # ASE's readers report bad content by any exception at all, but only real I/O errors have a number.
        if isinstance(error, MemoryError | TypeMapError) or getattr(error, "errno", None) not in _CONTENT_ERRORS:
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
