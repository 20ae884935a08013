"""The readers of files that hold frames as groups of arrays, with a row per frame. A task reads some of the rows."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from shardmill.errors import InputError
from shardmill.ragged import Array
from shardmill.readers.frames.builder import Fault
from shardmill.readers.frames.whole_files import CALCULATED, FileReader, Part, WrongOptionError, is_about_content
from shardmill.storage import files
from shardmill.storage.cache import Cache, Sink, key_of
from shardmill.storage.inputs.shards import Piece, Shard
from shardmill.storage.inputs.sources import Source

# What a frame takes as a batch.
_BYTES_PER_ATOM, _BYTES_PER_FRAME = 57, 700
# The file's own name in `beside`.
MAIN = "."


class Group(NamedTuple):
    name: str
    frames: int
    # Per frame. It only sizes the shards, so an estimate will do.
    atoms: int


class Rows(NamedTuple):
    group: str
    start: int
    stop: int


@dataclass(frozen=True)
class ArrayReader(FileReader):
    has_fixed_units = True
    own_keys = CALCULATED

    # None for the whole file.
    rows: tuple[Rows, ...] | None = None

    @abstractmethod
    def open(self) -> AbstractContextManager[Any]:
        """What the next two methods are given."""

    @abstractmethod
    def groups(self, opened: Any) -> Iterator[Group]: ...

    @abstractmethod
    def stacks(self, opened: Any, rows: Rows) -> Iterator[Any]:
        """The images of exactly these frames. An exception makes them all broken, and leaves the other groups."""

    def images(self, path: Path) -> Iterator[Any]:
        with self.open() as opened:
            for rows in self.rows or [Rows(group.name, 0, group.frames) for group in self.groups(opened)]:
                try:
                    yield from list(self.stacks(opened, rows)) if rows.start < rows.stop else ()
                except Exception as error:
                    if isinstance(error, WrongOptionError) or not is_about_content(error):
                        raise
                    cause = str(error).strip('".')
                    fault = Fault("unreadable", f"{rows.group or 'the file'} cannot be read: {cause[:200]}")
                    yield from [fault] * (rows.stop - rows.start)

    @contextmanager
    def local_copy(self, shard: Shard) -> Iterator[Path]:
        yield Path(self.file_name)

    def parts(self, shard_bytes: int, cache: Cache, source: Source) -> list[Part]:
        [(reader, _, size)] = FileReader.parts(replace(self, beside={**self.beside, MAIN: source}), 0, cache, source)
        assert isinstance(reader, ArrayReader)
        # `digest` stands for the content, so the shard itself has no bytes.
        whole = [Part(reader, Piece(source, 0, 0), size := size - source.size)]
        if size <= shard_bytes:
            return whole

        def index(_: Sink) -> dict[str, list[Group]]:
            with reader.explaining_errors(Path(reader.file_name), source.name), reader.open() as opened:
                return {"groups": list(reader.groups(opened))}

        try:
            groups = cache.fetch("unpack", key_of("groups", type(self).__name__, self.version, reader.digest), index)
        except InputError:
            # `read` meets the same fault, and raises it or counts it.
            return whole
        parts, first = list[Part](), 0
        for number, rows in enumerate(_divided(map(Group._make, groups.facts["groups"]), shard_bytes)):
            count = sum(each.stop - each.start for each in rows)
            piece = Piece(source, 0, 0, row_group=number, rows=count, copied_from=(0, first))
            parts.append(Part(replace(reader, rows=rows), piece, shard_bytes))
            first += count
        return parts or whole


def _divided(groups: Iterator[Group], shard_bytes: int) -> Iterator[tuple[Rows, ...]]:
    shard, room = list[Rows](), shard_bytes
    for name, frames, atoms in groups:
        start, frame_bytes = 0, atoms * _BYTES_PER_ATOM + _BYTES_PER_FRAME
        while start < frames:
            count = min(frames - start, math.ceil(room / frame_bytes))
            shard.append(Rows(name, start, start := start + count))
            if (room := room - count * frame_bytes) <= 0:
                yield tuple(shard)
                shard, room = [], shard_bytes
    if shard:
        yield tuple(shard)


class Hdf5Reader(ArrayReader):
    library = "h5py"

    @classmethod
    def recognises(cls, name: str, head: Callable[[], bytes]) -> bool:
        """ASE reads NetCDF, which is HDF5 too."""
        return name.lower().endswith((".h5", ".hdf5")) or (head().startswith(b"\x89HDF") and not name.endswith(".nc"))

    def open(self) -> AbstractContextManager[Any]:
        return open_hdf5(self.beside[MAIN])


@contextmanager
def open_hdf5(source: Source) -> Iterator[Any]:
    import h5py

    # Without a lock, which a read-only or network file system may refuse.
    with (
        source.stream() as stream,
        h5py.File(source.url if files.is_local(source.url) else stream, locking=False) as file,
    ):
        yield file


def first_group_has(source: Source, *names: str) -> bool:
    try:
        with open_hdf5(source) as file:
            group = file[file.id.get_objname_by_idx(0)]
            return hasattr(group, "keys") and all(name in group for name in names)
    except Exception as error:
        if not is_about_content(error):
            raise
        return False


def same_rows(lengths: Mapping[str, int]) -> None:
    """Raises unless each array has as many frames as the first."""
    (first, expected), *others = lengths.items()
    for name, length in others:
        if length != expected:
            raise ValueError(f"{name} has {length:,} frames, and {first} has {expected:,}")


def hdf5_rows(group: Any, names: list[str], rows: Rows) -> dict[str, Array]:
    """Of datasets that have a row per frame. Floats come as float64, so that a change of units loses no digit."""
    datasets = {name: group[name] for name in names}
    same_rows({name: len(dataset) for name, dataset in datasets.items()})
    return {name: widened(dataset[rows.start : rows.stop]) for name, dataset in datasets.items()}


def widened(array: Array) -> Array:
    return array.astype(np.float64, copy=False) if array.dtype.kind == "f" else array


class Npy:
    """The header of a .npy file, and then some of its rows, without reading the others."""

    def __init__(self, name: str, stream: IO[bytes]) -> None:
        from numpy.lib import format as npy

        try:
            read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
            self.shape, self._is_fortran, self.dtype = read_header(stream)
        except ValueError:
            raise ValueError(f"{name} is empty, or is not a .npy file") from None
        self._name, self._stream, self._start, self.size = name, stream, stream.tell(), math.prod(self.shape)

    def rows(self, start: int, stop: int, width: int) -> Array:
        """Whatever its shape is, it is taken as rows of `width` values."""
        if self.dtype.hasobject:
            raise ValueError(f"{self._name} holds Python objects, and not numbers")
        first, count = (0, self.size) if self._is_fortran else (start * width, (stop - start) * width)
        self._stream.seek(self._start + first * self.dtype.itemsize)
        if len(data := self._stream.read(count * self.dtype.itemsize)) < count * self.dtype.itemsize:
            raise ValueError(f"{self._name} ends before its last frame")
        values = np.frombuffer(data, self.dtype)
        if self._is_fortran:
            values = values.reshape(self.shape, order="F").ravel()[start * width : stop * width]
        return widened(values.reshape(stop - start, width))


def by_shape(arrays: Mapping[str, Array], atoms: int) -> tuple[dict[str, Array], dict[str, Array]]:
    """Those of the frames, and those per atom. Three values are a frame's, even if it has three atoms."""
    per_atom = {key: each for key, each in arrays.items() if each.shape[1:2] == (atoms,) and each.shape[1:] != (3,)}
    per_atom |= {key: each.reshape(len(each), atoms) for key, each in arrays.items() if "charges" in key}
    return {key: each for key, each in arrays.items() if key not in per_atom}, per_atom
