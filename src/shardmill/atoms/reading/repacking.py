"""A large trajectory or database as several small ones, each of which ASE can read by itself.

Each function yields the bytes of one small file after another, with its number of frames. A file ends with the frame
that fills it, so frames that are appended to the large file leave the earlier small ones as they were.
"""

import io
import sqlite3
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

from shardmill.formats.frames import aselmdb

Row = TypeVar("Row")
SmallFiles = Iterator[tuple[bytes, int]]
# A trajectory stores these with its first frame, and again only where they change.
_TRAJECTORY_HEADER = ("version", "pbc", "numbers", "masses", "constraints")


def small_trajectories(path: Path, size: int) -> SmallFiles:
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


def small_sqlite_databases(path: Path, size: int) -> SmallFiles:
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


def small_lmdb_databases(path: Path, size: int) -> SmallFiles:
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
