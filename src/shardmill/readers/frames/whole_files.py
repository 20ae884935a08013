"""The readers that take a file whole, and get its frames from a library as `ase.Atoms`.

Such a reader needs only `recognises` and `images`. Small files share a shard, each with a reader of its own.
"""

import errno
import tempfile
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from shardmill.errors import InputError
from shardmill.frames.batch import Frames
from shardmill.ragged import Array
from shardmill.readers.frames.base import FrameReader, Parsed, value_of
from shardmill.readers.frames.builder import PREDICTED, Fault, FrameBuilder, RawFrame, check_count, excerpt, store_frame
from shardmill.readers.frames.keys import WIDTHS, KeyFinder, Keys, SeenKeys
from shardmill.storage.cache import Cache
from shardmill.storage.inputs.shards import Piece, Shard
from shardmill.storage.inputs.sources import Source
from shardmill.storage.inputs.unpacking import plain_name

# The key of `Atoms.info` under which a reader passes on the last change of energy of an unconverged SCF loop.
UNCONVERGED = "shardmill unconverged"
_PER_ATOM_RESULTS = ("forces", "stresses", "charges", "magmoms", "energies", "born_effective_charges")
_BATCH = 1024
_CONTENT_ERRORS = (None, errno.EINVAL, errno.ENOENT)
_REMEDY = "Check that the file is whole and that its name shows its format, or pass --on_error skip."


class ExpectedFrames(NamedTuple):
    """How many frames a file has begun, where a library can lose some without raising. 0 if that is not known."""

    begun: int = 0
    # Past this many frames, the library would make up what is missing.
    readable: int | None = None
    cause: str = "the file is damaged or unfinished"


class WrongOptionError(InputError):
    """The fault is in the options and not in the file, so --on_error skip does not apply."""


@dataclass(frozen=True)
class FileReader(FrameReader):
    # What messages say has read the file.
    library: ClassVar[str] = "its reader"

    # The name of the local copy, since libraries tell formats by it.
    file_name: str = "structures"

    @abstractmethod
    def images(self, path: Path) -> Iterator[Any]:
        """Each frame as `ase.Atoms`, or the `Fault` of a step that is of no use. Any exception is a damaged file."""

    def contents(self, path: Path) -> tuple[ExpectedFrames, Iterator[Any]]:
        """`images`, and how many there should be. It may rewrite the local copy first."""
        return ExpectedFrames(), self.images(path)

    def pieces(self, shard_bytes: int, cache: Cache, source: Source) -> list[Piece]:
        """A format that can be divided gives several pieces, each of which is a shard."""
        return [Piece(source, 0, source.size)]

    def opened(self, plain: Source, encoding: str, cache: Cache) -> tuple[Self, Source]:
        return replace(self, file_name=plain_name(PurePosixPath(plain.name).name) or self.file_name), plain

    def read(self, shard: Shard) -> Parsed:
        [piece] = shard.pieces
        name, (_, frames_before) = piece.source.name, piece.copied_from or (0, 0)
        parts, dropped, unconverged, seen = list[Frames](), list[tuple[int, str]](), dict[int, float](), SeenKeys()
        expected, has_failed = ExpectedFrames(), False

        def images(path: Path) -> Iterator[Any]:
            nonlocal expected, has_failed
            try:
                with self.explaining_errors(path, name):
                    expected, found = self.contents(path)
                    yield from islice(found, expected.readable)
            except InputError as error:
                if not self.skip_errors or isinstance(error, WrongOptionError):
                    raise
                has_failed = True

        with self._local_copy(shard) as path:
            numbered = enumerate(images(path))
            while steps := dict(islice(numbered, _BATCH)):
                for index, image in steps.items():
                    if not isinstance(image, Fault) and UNCONVERGED in image.info:
                        unconverged[index] = image.info.pop(UNCONVERGED)
                frames, faults = _as_frames(steps, self.keys, seen)
                for index, fault in sorted(faults.items()):
                    if not self.skip_errors and fault.reason != PREDICTED:
                        raise fault.at(f"{name}, frame {frames_before + index + 1}")
                    dropped.append((index, fault.reason))
                parts.append(frames)
        if not parts and not expected.begun and not self.skip_errors:
            raise InputError(f"{name}: {self.library} finds no structure in it. {_REMEDY}")
        frames = Frames.concatenate(parts or [_as_frames({}, self.keys, seen)[0]])
        read, begun = len(frames) + len(dropped), expected.begun
        if has_failed or not (read or begun):
            # Where the format does not tell how many frames are lost, the rest of the file counts as one.
            dropped += [(index, "unreadable") for index in range(read, max(begun, piece.rows, read + 1))]
        elif read < begun:
            if not self.skip_errors:
                raise Fault("cut_short", f"{expected.cause}, so only {read:,} of its {begun:,} frames can be read").at(
                    name
                )
            dropped += [(index, "cut_short") for index in range(read, begun)]
        return Parsed(frames, dropped, [len(frames) + len(dropped)], [seen], unconverged=unconverged)

    def header_values(self, shard: Shard, lines: Array, key: str) -> Iterator[bytes]:
        if not (wanted := set(lines.tolist())):
            return
        with self._local_copy(shard) as path:
            # What follows the last of them may be damaged.
            for index, image in enumerate(islice(self.contents(path)[1], max(wanted) + 1)):
                if index in wanted:
                    image.info.pop(UNCONVERGED, None)
                    yield value_of(key, list(_labels(image)[0].items()))

    @contextmanager
    def explaining_errors(self, path: Path, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            # Libraries report bad content by any exception at all, but only real I/O errors have a number.
            if isinstance(error, MemoryError) or getattr(error, "errno", None) not in _CONTENT_ERRORS:
                raise
            if isinstance(error, InputError):
                raise type(error)(f"{name}: {error}") from None
            detail = f"{type(error).__name__}: {excerpt(str(error).replace(str(path), path.name))}"
            raise InputError(f"{name}: {self.library} cannot read it ({detail}). {_REMEDY}") from None

    @contextmanager
    def _local_copy(self, shard: Shard) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(prefix="shardmill-") as folder:
            path = Path(folder, self.file_name)
            path.write_bytes(shard.contents()[0])
            yield path


def _as_frames(steps: dict[int, Any], keys: Keys, seen: SeenKeys) -> tuple[Frames, dict[int, Fault]]:
    """The sound frames among some images, and the faults of the others, by index."""
    faults = {index: each for index, each in steps.items() if isinstance(each, Fault)}
    structures = {index: _structure(each, keys, seen) for index, each in steps.items() if index not in faults}
    builder = FrameBuilder(
        np.array([len(each.numbers) for each in structures.values()], np.int64), np.array([*structures])
    )
    for slot, (index, structure) in enumerate(structures.items()):
        try:
            check_count(len(structure.numbers))
            store_frame(builder, slot, structure, keys)
        except Fault as fault:
            faults[index] = fault
    return builder.finish(np.array([index not in faults for index in structures], bool)), faults


def _labels(atoms: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    # The calculator's results as they are: its getters would apply the constraints.
    results = getattr(atoms.calc, "results", {})
    per_frame = {str(key): value for key, value in atoms.info.items() if value is not None}
    per_atom = dict(atoms.arrays)
    for key, value in results.items():
        if value is not None:
            (per_atom if key in _PER_ATOM_RESULTS else per_frame)[key] = value
    return per_frame, per_atom


def _structure(atoms: Any, keys: Keys, seen: SeenKeys) -> RawFrame:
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
        finder = KeyFinder(names)
        values |= {role: found[names[at]] for role, key in roles.items() if (at := finder.find(key)) is not None}
    return RawFrame(
        numbers=atoms.numbers, positions=atoms.positions, cell=atoms.cell.array, pbc=atoms.pbc, values=values
    )
