"""The files of a set of frames, in any of the three formats."""

import re
from collections.abc import Collection

from shardmill.formats.aselmdb import LmdbFile
from shardmill.formats.extxyz import XyzFile
from shardmill.formats.frame_file import FrameFile
from shardmill.formats.mace_hdf5 import ShardFile

FrameReader = ShardFile | FrameFile

# In the order of preference. aselmdb is last because it cannot be read by range.
_READERS: dict[str, type[FrameReader]] = {".h5": ShardFile, ".xyz": XyzFile, ".aselmdb": LmdbFile}
FRAME_SUFFIXES = tuple(_READERS)
_NAMES = (
    re.compile(r"(?P<set>.+)/[^/]+_(?P<number>\d+)\.h5"),
    re.compile(r"(?P<set>.+)(?P<number>)\.xyz"),
    re.compile(r"(?P<set>.+)_lmdb/[^/]+_(?P<number>\d+)\.aselmdb"),
)


def open_frames(url: str) -> FrameReader:
    return _READERS["." + url.rpartition(".")[2]](url)


def frame_files(names: Collection[str]) -> list[tuple[str, int, str]]:
    """The set, number and name of each file in the preferred format. Any other format holds the same frames."""
    for pattern in _NAMES:
        if found := [match for name in names if (match := pattern.fullmatch(name))]:
            return [(match["set"], int(match["number"] or 0), match.string) for match in found]
    return []
