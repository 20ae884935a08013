"""The shards of a file that ASE reads.

A range of a trajectory or database cannot be read without the rest of the file. So a large one is copied into the
cache once, as a row of small files. Each of those is a shard.
"""

from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import TypedDict

from shardmill.atoms.reading import repacking
from shardmill.atoms.reading.other_formats import as_input_error
from shardmill.errors import InputError
from shardmill.formats.frames.aselmdb import LmdbFile
from shardmill.storage.cache import Cache, Sink, key_of
from shardmill.storage.files import local_copy
from shardmill.storage.inputs.shards import Piece, Shard
from shardmill.storage.inputs.sources import Source, content_key
from shardmill.storage.inputs.unpacking import plain_name

_VERSION = 1
Repack = Callable[[Path, int], repacking.SmallFiles]


class CopyFacts(TypedDict):
    # The offset and the first frame of each small file, and then the totals.
    edges: list[tuple[int, int]]


def ase_shards(shard_size: int, cache: Cache, source: Source, skip_errors: bool = False) -> list[Shard]:
    if _is_lmdb(source):
        LmdbFile.require(source.name)
    repack = _repacker(source) if source.size > shard_size else None
    try:
        pieces = _copied_pieces(source, repack, shard_size, cache) if repack else []
    except InputError:
        if not skip_errors:
            raise
        # The parser takes the file whole, keeps what it can read and counts the rest.
        pieces = []
    return [Shard([piece], unit="frame") for piece in pieces or [Piece(source, 0, source.size)]]


def _is_lmdb(source: Source) -> bool:
    return plain_name(source.name).endswith(".aselmdb")


def _repacker(source: Source) -> Repack | None:
    if _is_lmdb(source):
        return repacking.small_lmdb_databases
    head = source.head()
    if head.startswith(b"SQLite format 3\0"):
        return repacking.small_sqlite_databases
    return repacking.small_trajectories if head.startswith(b"- of UlmASE-Trajectory") else None


def _copied_pieces(source: Source, repack: Repack, shard_size: int, cache: Cache) -> list[Piece]:
    def write_copy(sink: Sink) -> CopyFacts:
        edges = [(0, 0)]
        with sink.part_path("plain") as target, target.open("wb") as stream, local_copy(source.url) as path:
            with as_input_error(path, source.name):
                for content, frames in repack(path, shard_size):
                    edges.append((edges[-1][0] + stream.write(content), edges[-1][1] + frames))
            source.file.check_unchanged()
        return {"edges": edges}

    key = key_of(_VERSION, repack.__name__, shard_size, content_key(source.url))
    source.file.check_unchanged()
    copy = cache.fetch("unpack", key, write_copy)
    blob = copy.blobs["plain"]
    copied = replace(source, url=blob.url, size=blob.size, stop=blob.size)
    return [
        Piece(copied, start, stop, rows=last - first, copied_from=(0, first))
        for (start, first), (stop, last) in pairwise(copy.facts["edges"])
    ]
