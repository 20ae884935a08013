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
        "deepmd": "deepmd:DeepmdReader",
        "deepmd_arrays": "deepmd:StrayArraysReader",
        "mptrj": "mptrj:MptrjReader",
        "spice": "spice:SpiceReader",
        "ani": "ani:AniReader",
        "mace_hdf5": "mace:MaceReader",
        "md17": "md17:Md17Reader",
        "ase_database": "databases:DatabaseReader",
        "vasp": "vasp:VaspReader",
        "abacus": "abacus:AbacusReader",
        "cp2k": "cp2k:Cp2kReader",
        "fhi_aims": "fhi_aims:AimsReader",
        "siesta": "siesta:SiestaReader",
        "gaussian": "gaussian:GaussianReader",
        "ase": "ase_files:AseReader",
    },
)
