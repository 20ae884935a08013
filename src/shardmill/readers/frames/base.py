"""What a reader of frames is, and how a shard is read with the readers of its files."""

import posixpath
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import pairwise
from typing import ClassVar, Self

import numpy as np

from shardmill.frames.batch import Frames
from shardmill.frames.units import AS_GIVEN, Units, converted
from shardmill.options.common import Engine
from shardmill.ragged import Array, offsets_of
from shardmill.readers.frames import FRAME_READERS
from shardmill.readers.frames.keys import KeyFinder, Keys, SeenKeys
from shardmill.storage.cache import Cache
from shardmill.storage.inputs.finding import InputFile
from shardmill.storage.inputs.shards import Shard
from shardmill.storage.inputs.sources import Source
from shardmill.storage.inputs.unpacking import plain_name
from shardmill.tables import identity_of


@dataclass(frozen=True)
class Parsed:
    """A shard as it was read. A frame's `line` is its first line there, or its index in a format without lines."""

    frames: Frames
    # The line of each skipped frame, and the reason.
    dropped: list[tuple[int, str]]
    # For each piece of the shard: how many frames it has, skipped ones too, and their keys.
    piece_frames: list[int]
    piece_keys: list[SeenKeys]
    # How many words each frame's first atom line has beyond its declared columns.
    undeclared: Array | int = 0
    # By line, the last change of energy of each frame whose SCF loop did not converge.
    unconverged: dict[int, float] = field(default_factory=dict)
    # By line, the hash of the group of each frame that the format itself puts in one.
    groups: dict[int, int] = field(default_factory=dict)

    @property
    def ordinals(self) -> Array:
        """Each frame's place in the shard, from 0, with the skipped ones counted."""
        skipped_before = np.searchsorted([line for line, _ in self.dropped], self.frames.headers["line"])
        ordinals: Array = np.arange(len(self.frames)) + skipped_before
        return ordinals


@dataclass(frozen=True)
class FrameReader(ABC):
    """Recognises one input format, and gives a shard of it as frames. The fields are the run's options."""

    # Raise it whenever the same file gives other frames.
    version: ClassVar[int] = 5
    # Whether the reader gives eV, ångströms and ASE's signs. If not, the unit options apply to its files.
    has_fixed_units: ClassVar[bool] = False
    # Globs, from the file's folder, for the other files that are read with it.
    companions: ClassVar[Sequence[str]] = ()
    # Whether the program gives its files fixed names, so that all the others in the folder belong to the same run.
    owns_folder: ClassVar[bool] = False

    keys: Keys = field(default_factory=Keys)
    skip_errors: bool = False
    engine: Engine = "auto"
    units: Units = AS_GIVEN
    # The atomic number of each type, in the formats that only number them.
    type_map: tuple[int, ...] = ()

    @classmethod
    @abstractmethod
    def recognises(cls, name: str, head: Callable[[], bytes]) -> bool:
        """`name` has no folder and no suffix of compression. `head` reads the first 64 KiB."""

    @classmethod
    def has_layout(cls, source: Source) -> bool:
        """For formats that begin alike, and that `recognises` cannot tell apart."""
        return True

    @classmethod
    def run_of(cls, name: str, head: Callable[[], bytes]) -> str | None:
        """If the file is a program's output, what its run is called within the folder. One file per run is read."""
        return None

    @classmethod
    def is_data_set(cls, head: Callable[[], bytes]) -> bool:
        """If so, a file that is found among the folders of runs is read too."""
        return True

    @classmethod
    def merit(cls, file: InputFile) -> int:
        """Of the outputs of one run, that with the most is read."""
        return 0

    def opened(self, plain: Source, encoding: str, cache: Cache) -> tuple[Self, Source]:
        """The reader for this one file, and what it is to read in place of the decompressed file."""
        return self, plain

    def frame_end(self, source: Source, offset: int) -> int:
        """Where a shard may end, at or after `offset`."""
        return source.stop

    @abstractmethod
    def read(self, shard: Shard) -> Parsed: ...

    @abstractmethod
    def header_values(self, shard: Shard, lines: Array, key: str) -> Iterator[bytes]:
        """For --split_by: the `value_of` a key, for each of the sound frames at `lines`."""

    def fingerprint(self) -> object:
        return identity_of(type(self)), self.version, vars(self)


HEAD_BYTES = 1 << 16


def readers_for(file: InputFile, head: Callable[[], bytes]) -> Iterator[type[FrameReader]]:
    """Those that recognise it, in the order in which they are asked."""
    readers = map(FRAME_READERS.load, sorted(FRAME_READERS.names, key=FRAME_READERS.built_in.__contains__))
    return (reader for reader in readers if reader.recognises(plain_name(posixpath.basename(file.name)), head))


def reader_of(source: Source) -> type[FrameReader]:
    head = cache(lambda: source.read(source.start, min(source.size, source.start + HEAD_BYTES)))
    return next(reader for reader in readers_for(source.file, head) if reader.has_layout(source))


def read_shard(shard: Shard, readers: Sequence[FrameReader]) -> Parsed:
    """In eV and ångströms. There is one reader for the whole shard, or one for each of its files."""
    parts = []
    for reader, file in _with_files(readers, shard):
        part = reader.read(file)
        parts.append(part if reader.has_fixed_units else replace(part, frames=converted(part.frames, reader.units)))
    if len(parts) == 1:
        return parts[0]
    counts = [part.piece_frames[0] for part in parts]
    placed = list(zip(offsets_of(counts).tolist(), parts, strict=False))
    for first, part in placed:
        part.frames.headers["line"] += first
    return Parsed(
        frames=Frames.concatenate([part.frames for part in parts]),
        dropped=[(first + index, reason) for first, part in placed for index, reason in part.dropped],
        piece_frames=counts,
        piece_keys=[part.piece_keys[0] for part in parts],
        unconverged={first + index: change for first, part in placed for index, change in part.unconverged.items()},
        groups={first + index: group for first, part in placed for index, group in part.groups.items()},
    )


def read_header_values(
    shard: Shard, readers: Sequence[FrameReader], piece_frames: list[int], lines: Array, key: str
) -> Iterator[bytes]:
    edges = pairwise(offsets_of(piece_frames)) if len(readers) > 1 else [(0, np.inf)]
    for (reader, file), (first, stop) in zip(_with_files(readers, shard), edges, strict=True):
        yield from reader.header_values(file, lines[(lines >= first) & (lines < stop)] - first, key)


def _with_files(readers: Sequence[FrameReader], shard: Shard) -> Iterator[tuple[FrameReader, Shard]]:
    return zip(readers, shard.by_piece() if len(readers) > 1 else [shard], strict=True)


class KeyMissing(Exception):
    """Its arguments are the keys that the frame does have."""


def value_of(key: str, pairs: Sequence[tuple[str, object]]) -> bytes:
    """As text, so that it is the same in every format."""
    names = [name for name, _ in pairs]
    if (index := KeyFinder(names).find(key)) is None:
        seen = SeenKeys()
        seen.note(names, [])
        raise KeyMissing(*seen.header)
    value = pairs[index][1]
    text = " ".join(map(str, value.ravel().tolist())) if isinstance(value, np.ndarray) else str(value)
    return text.encode(errors="surrogatepass")
