"""The input formats of frames. Each is a subclass of `base.FrameReader`, most by way of `whole_files.FileReader`."""

from typing import TYPE_CHECKING

from shardmill.tables import Table

if TYPE_CHECKING:
    from shardmill.readers.frames.base import FrameReader

# The first that recognises a file reads it. Those of other packages are asked before these.
FRAME_READERS: "Table[FrameReader]" = Table(
    "shardmill.frame_readers",
    __name__,
    {
        "xyz": "xyz:XyzReader",
        "lammps": "lammps:LammpsReader",
        "ase_database": "databases:DatabaseReader",
        "vasp": "vasp:VaspReader",
        "gaussian": "gaussian:GaussianReader",
        "ase": "ase_files:AseReader",
    },
)
