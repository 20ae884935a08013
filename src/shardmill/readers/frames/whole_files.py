"""The readers that give the frames of one file as images, such as the `ase.Atoms` of a library.

Such a reader needs only `recognises` and `images`. Small files share a shard, each with a reader of its own.
"""

import errno
import re
import tempfile
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import Any, ClassVar, NamedTuple, Self

from shardmill.errors import InputError, OutageError
from shardmill.frames.batch import Frames
from shardmill.ragged import Array
from shardmill.readers.frames.base import FrameReader, Parsed, value_of
from shardmill.readers.frames.builder import NOT_BROKEN, Fault, excerpt
from shardmill.readers.frames.images import ImageStore, Stored, Unread, labels_of, one_by_one
from shardmill.readers.frames.keys import Keys
from shardmill.storage.cache import Cache, key_of
from shardmill.storage.inputs.shards import Piece, Shard
from shardmill.storage.inputs.sources import Source, content_key
from shardmill.storage.inputs.unpacking import plain_name
from shardmill.tables import identity_of

# ASE's names for the results of a calculation. With smearing, the forces are the gradient of the free energy.
CALCULATED: Mapping[str, Sequence[str]] = {
    "energy": ("free_energy", "energy"),
    "forces": ("forces",),
    "stress": ("stress",),
    "virials": ("virials",),
}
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


class Part(NamedTuple):
    """A file, or as much of it as one task reads, with about how many bytes that is."""

    reader: "FileReader"
    piece: Piece
    size: int


@dataclass(frozen=True)
class FileReader(FrameReader):
    # What messages say has read the file.
    library: ClassVar[str] = "its reader"
    # In a format that fixes its keys, those that may hold each label, the best first. They are read without an option.
    own_keys: ClassVar[Mapping[str, Sequence[str]]] = {}

    # The name of the local copy, since libraries tell formats by it.
    file_name: str = "structures"
    # The `companions` that the file has, by their paths from its folder.
    beside: Mapping[str, Source] = field(default_factory=dict)
    # Stands in the cache key for what is read besides the shard's own bytes.
    digest: str = ""

    @abstractmethod
    def images(self, path: Path) -> Iterator[Any]:
        """Each frame as `ase.Atoms`, or any other image. Any exception is a damaged file."""

    def contents(self, path: Path) -> tuple[ExpectedFrames, Iterator[Any]]:
        """`images`, and how many there should be. It may rewrite the local copy first."""
        return ExpectedFrames(), self.images(path)

    def parts(self, shard_bytes: int, cache: Cache, source: Source) -> list[Part]:
        """A format that can be divided gives several, each of which is a shard."""
        size = sum(each.size for each in (source, *self.beside.values()))
        digest = key_of({name: content_key(each.url) for name, each in self.beside.items()})
        return [Part(replace(self, digest=digest), Piece(source, 0, source.size), size)]

    def frames_before(self, piece: Piece) -> int:
        """In its file. It is asked only for a message."""
        return piece.copied_from[1] if piece.copied_from else 0

    def opened(self, plain: Source, encoding: str, cache: Cache) -> tuple[Self, Source]:
        return replace(self, file_name=plain_name(PurePosixPath(plain.name).name) or self.file_name), plain

    def fingerprint(self) -> object:
        # Where the files lie is no part of it.
        settings = {name: value for name, value in vars(self).items() if name != "beside"}
        return identity_of(type(self)), self.version, settings

    def read(self, shard: Shard) -> Parsed:
        [piece] = shard.pieces
        name, store, batches = piece.source.name, ImageStore(self.keys, self.own_keys, self.engine), list[Stored]()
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

        with self.local_copy(shard) as path:
            remaining = images(path)
            while some := list(islice(remaining, _BATCH)):
                batches.append(store.store(some))
                for index, fault in batches[-1].faults.items():
                    if not self.skip_errors and fault.reason not in NOT_BROKEN:
                        raise fault.at(f"{name}, frame {self.frames_before(piece) + index + 1}")
        for source in self.beside.values():
            source.check_unchanged()
        read, begun = store.count, expected.begun
        if not read and not begun and not self.skip_errors:
            raise InputError(f"{name}: {self.library} finds no structure in it. {_REMEDY}")
        dropped = [(index, fault.reason) for batch in batches for index, fault in batch.faults.items()]
        if has_failed or not (read or begun):
            # Where the format does not tell how many frames are lost, the rest of the file counts as one.
            dropped += [(index, "unreadable") for index in range(read, max(begun, piece.rows, read + 1))]
        elif read < begun:
            if not self.skip_errors:
                raise Fault("cut_short", f"{expected.cause}, so only {read:,} of its {begun:,} frames can be read").at(
                    name
                )
            dropped += [(index, "cut_short") for index in range(read, begun)]
        frames = Frames.concatenate([batch.frames for batch in batches or [store.store([])]])
        unconverged = {index: change for batch in batches for index, change in batch.unconverged.items()}
        groups = {index: group for batch in batches for index, group in batch.groups.items()}
        return Parsed(frames, dropped, [len(frames) + len(dropped)], [store.seen], 0, unconverged, groups)

    def header_values(self, shard: Shard, lines: Array, key: str) -> Iterator[bytes]:
        if not (wanted := set(lines.tolist())):
            return
        # A reader may load only the keys that are asked for.
        reader = replace(self, keys=replace(self.keys, kept=(*self.keys.kept, ("split_by", key))))
        with reader.local_copy(shard) as path:
            # What follows the last of them may be damaged.
            for index, image in enumerate(islice(one_by_one(reader.contents(path)[1]), max(wanted) + 1)):
                if index in wanted:
                    yield value_of(key, list(labels_of(image)[0].items()))

    def asked_for(self, names: Iterable[str], per_atom: str) -> tuple[list[str], Unread]:
        """Those of a file's keys that an option chooses or that are read without one, and the others.

        `per_atom` is a regular expression that finds the keys with a value per atom.
        """
        chosen, defaults = self.keys.chosen(), Keys().chosen()
        own = (key for label, keys in self.own_keys.items() if chosen[label] == defaults[label] for key in keys)
        wanted, names = {key.lower() for key in (*chosen.values(), *own)}, list(names)
        unread = [name for name in names if name.lower() not in wanted]
        columns = [name for name in unread if re.search(per_atom, name)]
        asked = [name for name in names if name not in unread]
        return asked, Unread([name for name in unread if name not in columns], columns)

    @contextmanager
    def explaining_errors(self, path: Path, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not is_about_content(error):
                raise
            if isinstance(error, InputError):
                raise type(error)(f"{name}: {error}") from None
            detail = f"{type(error).__name__}: {excerpt(str(error).replace(str(path), path.name))}"
            raise InputError(f"{name}: {self.library} cannot read it ({detail}). {_REMEDY}") from None

    @contextmanager
    def local_copy(self, shard: Shard) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(prefix="shardmill-") as folder:
            path = Path(folder, self.file_name)
            path.write_bytes(shard.contents()[0])
            yield path

    def text_of(self, companion: str) -> str:
        source = self.beside[companion]
        return source.read(source.start, source.size).decode("latin-1")


def is_about_content(error: Exception) -> bool:
    """Libraries report bad content by any exception at all, but only real I/O errors have a number."""
    return not isinstance(error, MemoryError | OutageError) and getattr(error, "errno", None) in _CONTENT_ERRORS
