"""Warnings about folders of VASP runs that the names of the files are enough for."""

import posixpath
from collections import defaultdict
from collections.abc import Iterator, Sequence

from shardmill.atoms.input_shards import Input
from shardmill.atoms.reading.other_formats import VASP_OUTPUT
from shardmill.frames.units import has_free_units
from shardmill.storage.inputs.unpacking import plain_name


def vasp_warnings(inputs: Sequence[Input], drop: Sequence[str]) -> Iterator[str]:
    names_by_folder: dict[str, set[str]] = defaultdict(set)
    for piece in (piece for each in inputs if each.ase_name for piece in each.shard.pieces):
        folder, name = posixpath.split(plain_name(piece.source.name))
        if VASP_OUTPUT.search(name):
            names_by_folder[folder].add(name)
    if doubled := [folder for folder, names in names_by_folder.items() if names >= {"OUTCAR", "vasprun.xml"}]:
        others = f" and {len(doubled) - 1:,} more" if len(doubled) > 1 else ""
        yield (
            f"Both OUTCAR and vasprun.xml are read from the folder {doubled[0]}{others}, so each step is read twice. "
            "Select one of the two with a pattern such as 'runs/**/vasprun.xml'."
        )
    if "unconverged" in drop and all(has_free_units(each.ase_name) for each in inputs):
        yield (
            "--drop unconverged has no effect on these files. Convergence is checked only in the output of "
            "VASP and Gaussian."
        )
