"""The output formats of frames. Each is a subclass of `base.FrameFormat`."""

from typing import TYPE_CHECKING

from shardmill.tables import Table

if TYPE_CHECKING:
    from shardmill.formats.frames.base import FrameFormat

# An output in several formats is read, and trained on, in the first that will do. aselmdb cannot be read by range.
FRAME_FORMATS: "Table[FrameFormat]" = Table(
    "shardmill.frame_formats",
    "shardmill.formats",
    {
        "hdf5": "mace_hdf5:ShardFile",
        "extxyz": "frames.extxyz:XyzFile",
        "aselmdb": "frames.aselmdb:LmdbFile",
        "nep": "frames.nep:NepFile",
        "deepmd": "frames.deepmd:DeepmdSystem",
    },
)
