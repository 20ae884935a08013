"""Finding and opening the files of frames in an output, in any format."""

from collections.abc import Collection

from shardmill.errors import InputError
from shardmill.formats.frames import FRAME_FORMATS
from shardmill.formats.frames.base import FrameFormat


def format_of(name: str) -> type[FrameFormat] | None:
    """None for a file that holds no frames. A later format may claim some of the names of an earlier one."""
    return next((each for each in map(FRAME_FORMATS.load, reversed(FRAME_FORMATS.names)) if each.owns(name)), None)


def open_frames(url: str, name: str = "") -> FrameFormat:
    """`name` is the file's name within its output. Only that tells nep/train.xyz from extxyz in a folder `nep`."""
    if not (kind := format_of(name or url)):
        raise InputError(f"{url} is not named like a file of frames in {', '.join(FRAME_FORMATS.names)}.")
    return kind(url)


def frame_files(names: Collection[str]) -> list[tuple[str, int, str]]:
    """The set, number and name of each file in the preferred format. Any other format holds the same frames."""
    for kind in map(FRAME_FORMATS.load, FRAME_FORMATS.names):
        if found := [(*place, name) for name in names if (place := kind.place_of(name)) and format_of(name) is kind]:
            return found
    return []
