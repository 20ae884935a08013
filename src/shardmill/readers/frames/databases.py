"""ASE's own trajectories and databases.

A range of one cannot be read without the rest of the file. So a large one is copied into the cache once, as a row of
small files, each of which is a shard. A small file ends with the frame that fills it, so frames that are appended to
the large file leave the earlier small ones as they were.
"""

import io
import sqlite3
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from itertools import chain, pairwise
from pathlib import Path
from types import MappingProxyType
from typing import Any, Self, TypeVar

from shardmill.errors import InputError
from shardmill.formats.frames import aselmdb
from shardmill.readers.frames.ase_files import AseReader, ase_format
from shardmill.readers.frames.whole_files import Part
from shardmill.storage.cache import Cache, Sink, key_of
from shardmill.storage.files import local_copy
from shardmill.storage.inputs.shards import Piece
from shardmill.storage.inputs.sources import Source, content_key

Row = TypeVar("Row")
# The bytes of one small file after another, each with its number of frames.
SmallFiles = Iterator[tuple[bytes, int]]

# How a file begins, and the suffix by which ASE knows its format.
_SUFFIXES = {b"- of UlmASE-Trajectory": ".traj", b"SQLite format 3\0": ".db"}
# A trajectory stores these with its first frame, and again only where they change.
_TRAJECTORY_HEADER = ("version", "pbc", "numbers", "masses", "constraints")


class DatabaseReader(AseReader):
    """ASE's trajectories and databases: .traj, .db, .json and .aselmdb."""

    # They hold whatever numbers were put in.
    has_fixed_units = False
    own_keys = MappingProxyType({})

    @classmethod
    def recognises(cls, name: str, head: Callable[[], bytes]) -> bool:
        return name.lower().endswith((".traj", ".db", ".json", ".aselmdb")) or head().startswith(tuple(_SUFFIXES))

    @classmethod
    def run_of(cls, name: str, head: Callable[[], bytes]) -> str | None:
        return None

    @classmethod
    def is_data_set(cls, head: Callable[[], bytes]) -> bool:
        return head().startswith(tuple(_SUFFIXES)) or b'"positions"' in head() or b"\0" in head()

    def opened(self, plain: Source, encoding: str, cache: Cache) -> tuple[Self, Source]:
        reader, _ = super().opened(plain, encoding, cache)
        if reader.file_name.endswith(".aselmdb"):
            aselmdb.LmdbFile.require(plain.name)
        suffix = _suffix_of(plain)
        return replace(reader, file_name=reader.file_name.removesuffix(suffix) + suffix), plain

    def images(self, path: Path) -> Iterator[Any]:
        import ase.db

        if ase_format(path) not in ("db", "json"):
            yield from super().images(path)
            return
        # `iread` would leave out each row's own keys and data.
        is_lmdb = path.suffix == ".aselmdb"
        for row in aselmdb.rows_of(path) if is_lmdb else ase.db.connect(str(path), serial=True).select():
            atoms, data = row.toatoms(), dict(row.data)
            aselmdb.remove_copies(data)
            # MACE keeps a frame's further arrays and values under these two keys.
            atoms.arrays |= data.pop("__arrays__", {})
            atoms.info = {**data.pop("__info__", {}), **data, **row.key_value_pairs}
            yield atoms

    def parts(self, shard_bytes: int, cache: Cache, source: Source) -> list[Part]:
        whole = super().parts(shard_bytes, cache, source)
        if source.size <= shard_bytes:
            return whole
        divide = {".traj": _small_trajectories, ".db": _small_sqlite_databases}.get(_suffix_of(source))
        if not (divide := _small_lmdb_databases if self.file_name.endswith(".aselmdb") else divide):
            return whole

        def write_copy(sink: Sink) -> dict[str, list[tuple[int, int]]]:
            """The offset and the first frame of each small file, and then the totals."""
            edges = [(0, 0)]
            with sink.part_path("plain") as target, target.open("wb") as stream, local_copy(source.url) as path:
                with self.explaining_errors(path, source.name):
                    for content, frames in divide(path, shard_bytes):
                        edges.append((edges[-1][0] + stream.write(content), edges[-1][1] + frames))
                source.file.check_unchanged()
            return {"edges": edges}

        key = key_of(self.version, divide.__name__, shard_bytes, content_key(source.url))
        source.file.check_unchanged()
        try:
            copy = cache.fetch("unpack", key, write_copy)
        except InputError:
            if not self.skip_errors:
                raise
            # `read` takes the file whole, keeps what it can and counts the rest.
            return whole
        blob = copy.blobs["plain"]
        copied = replace(source, url=blob.url, size=blob.size, stop=blob.size)
        ranges = pairwise(copy.facts["edges"])
        return [
            Part(self, Piece(copied, start, stop, rows=last - first, copied_from=(0, first)), stop - start)
            for (start, first), (stop, last) in ranges
        ] or whole


def _suffix_of(source: Source) -> str:
    head = source.head()
    return next((suffix for start, suffix in _SUFFIXES.items() if head.startswith(start)), "")


def _small_trajectories(path: Path, size: int) -> SmallFiles:
    from ase.io import ulm

    with ulm.open(str(path)) as large:
        header = {key: large.get(key) for key in _TRAJECTORY_HEADER if key in large}
        frames = (large[index] for index in range(len(large)))
        for first in frames:
            stream = io.BytesIO()
            small = ulm.Writer(stream, tag=large.get_tag())
            for frame in chain([first], frames):
                small.write(**{"version": header["version"]} if "numbers" in frame else header)
                _copy_item(frame, small)
                small.sync()
                if stream.tell() >= size:
                    break
            yield stream.getvalue(), len(small)


def _copy_item(reader: Any, writer: Any) -> None:
    for key in reader.keys():  # noqa: SIM118, since iterating gives the frames
        if isinstance(value := reader.get(key), type(reader)):
            _copy_item(value, writer.child(key))
        else:
            writer.write(key, value)


def _small_sqlite_databases(path: Path, size: int) -> SmallFiles:
    """ASE reads a row from `systems` alone. The other tables serve only to search."""
    with closing(sqlite3.connect(f"{path.absolute().as_uri()}?immutable=1", uri=True)) as large:
        tables = "SELECT sql FROM sqlite_master WHERE type = 'table' AND name IN ('systems', 'information')"
        schema = ";".join(statement for (statement,) in large.execute(tables))
        version = large.execute("SELECT name, value FROM information WHERE name = 'version'").fetchall()
        rows = large.execute("SELECT * FROM systems ORDER BY id")
        insert = f"INSERT INTO systems VALUES ({', '.join('?' * len(rows.description))})"

        def write(target: Path, group: Iterable[tuple[Any, ...]]) -> int:
            with closing(sqlite3.connect(target)) as small, small:
                small.executescript(f"PRAGMA synchronous = OFF; {schema}")
                small.executemany("INSERT INTO information VALUES (?, ?)", version)
                return small.executemany(insert, group).rowcount

        yield from _written(write, _groups(rows, _stored_size, size))


def _stored_size(row: tuple[Any, ...]) -> int:
    return sum(len(value) if isinstance(value, bytes | str) else 8 for value in row)


def _small_lmdb_databases(path: Path, size: int) -> SmallFiles:
    with aselmdb.reading(path) as transaction:
        yield from _written(aselmdb.write_rows, _groups(aselmdb.stored_rows(transaction), len, size))


def _groups(rows: Iterator[Row], size_of: Callable[[Row], int], size: int) -> Iterator[Iterator[Row]]:
    """Each group must be used up before the next is taken."""

    def group(first: Row) -> Iterator[Row]:
        room = size
        for row in chain([first], rows):
            yield row
            if (room := room - size_of(row)) <= 0:
                return

    return map(group, rows)


def _written(write: Callable[[Path, Iterable[Row]], int], groups: Iterable[Iterable[Row]]) -> SmallFiles:
    for group in groups:
        with tempfile.TemporaryDirectory(prefix="shardmill-") as folder:
            count = write(Path(folder, "small"), group)
            yield Path(folder, "small").read_bytes(), count
