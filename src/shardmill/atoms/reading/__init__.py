"""Structure files into `Frames`. Importing this loads neither numba nor ASE's readers."""

from shardmill.atoms.reading.boundaries import frame_end
from shardmill.atoms.reading.keys import Keys
from shardmill.atoms.reading.other_formats import is_xyz, parse_with_ase
from shardmill.atoms.reading.ranges import ase_shards
from shardmill.atoms.reading.several_files import parse_files
from shardmill.atoms.reading.table import Parsed
from shardmill.atoms.reading.xyz import parse_xyz

__all__ = ["Keys", "Parsed", "ase_shards", "frame_end", "is_xyz", "parse_files", "parse_with_ase", "parse_xyz"]
