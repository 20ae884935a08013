"""The HDF5 shards that MACE trains on: two writers that are equal in value, and a reader."""

from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from shardmill.formats.frames import Frames
from shardmill.formats.mace_hdf5.direct import write_directly
from shardmill.formats.mace_hdf5.reader import ShardFile
from shardmill.formats.mace_hdf5.reference import write_with_h5py

__all__ = ["ShardFile", "write_shard"]


def write_shard(path: Path, chunks: Iterable[Frames], drop_last: bool, engine: Literal["auto", "reference"]) -> None:
    """Stream frames into one shard. Its bytes do not depend on how they are divided into chunks."""
    write = write_with_h5py if engine == "reference" else write_directly
    write(path, chunks, drop_last)
