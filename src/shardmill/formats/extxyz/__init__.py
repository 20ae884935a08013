"""Extended xyz whose floats ASE reads back to the same bits: two writers that are equal in value, and a reader."""

from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from shardmill.formats.extxyz.direct import text_directly
from shardmill.formats.extxyz.reader import XyzFile
from shardmill.formats.extxyz.reference import text_with_ase
from shardmill.formats.extxyz.spelling import XYZ_KEYS
from shardmill.formats.frames import Frames

__all__ = ["XYZ_KEYS", "XyzFile", "write_extxyz"]


def write_extxyz(path: Path, chunks: Iterable[Frames], engine: Literal["auto", "reference"]) -> None:
    """Stream frames into one file. Its bytes do not depend on how they are divided into chunks."""
    text_of = text_with_ase if engine == "reference" else text_directly
    with path.open("wb") as stream:
        for frames in chunks:
            stream.writelines(text_of(frames))
