"""Reading with dpdata, which the `dft` extra installs.

dpdata leaves out unconverged and unfinished steps without a word, so its callers count the steps themselves.
"""

import contextlib
import importlib.util
import io
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from shardmill.errors import how_to_install
from shardmill.readers.frames.whole_files import WrongOptionError


def is_installed() -> bool:
    return importlib.util.find_spec("dpdata") is not None


def read(kind: str, path: Path, **settings: Any) -> Iterator[Any]:
    """Each frame as `ase.Atoms`."""
    if not is_installed():
        raise WrongOptionError(f"reading it needs dpdata. {how_to_install('dft')}")
    from ase import Atoms
    from dpdata.format import Format

    # Not through `LabeledSystem`, which may rotate the frames.
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
        data = Format.get_formats()[kind]().from_labeled_system(str(path), **settings)
    elements = [data["atom_names"][number] for number in data["atom_types"]]
    for step, energy in enumerate(data["energies"]):
        atoms = Atoms(
            elements, data["coords"][step], cell=data["cells"][step], pbc=True, info={"energy": float(energy)}
        )
        if np.size(data.get("forces", ())):
            atoms.arrays["forces"] = data["forces"][step]
        if "virials" in data:
            atoms.info["stress"] = -data["virials"][step] / atoms.get_volume() + 0.0
        yield atoms
