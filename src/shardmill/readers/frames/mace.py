"""MACE's HDF5 shards, and ours."""

import re
from collections.abc import Iterator
from types import MappingProxyType
from typing import Any

import numpy as np

from shardmill.errors import InputError
from shardmill.formats.frames.ase_keys import MACE_KEYS
from shardmill.formats.mace_hdf5 import stored_values
from shardmill.formats.mace_hdf5.structures import FRAME_PREFIX
from shardmill.frames.batch import LABEL_FIELDS
from shardmill.readers.frames.arrays import Group, Hdf5Reader, Rows
from shardmill.readers.frames.keys import weight_key

_PER_ATOM = ("forces", "charges", "magmom", "magforces")


class MaceReader(Hdf5Reader):
    """MACE's HDF5 shards, from mace_prepare_data or from shardmill."""

    own_keys = MappingProxyType({label: (label,) for label in MACE_KEYS})

    def groups(self, opened: Any) -> Iterator[Group]:
        """This reader is the last to be asked about HDF5."""
        if not all(re.fullmatch(r"config_batch_\d+", name) for name in opened):
            raise InputError("it is HDF5, but not in the layout of MACE, SPICE or ANI-1x. Convert it to extended xyz.")
        for name in sorted(opened, key=lambda name: int(name.rpartition("_")[2])):
            batch = opened[name]
            yield Group(name, len(batch), len(batch[f"{FRAME_PREFIX}0/atomic_numbers"]) if len(batch) else 0)

    def stacks(self, opened: Any, rows: Rows) -> Iterator[Any]:
        from ase import Atoms

        batch = opened[rows.group]
        for index in range(rows.start, rows.stop):
            frame = stored_values(batch[f"{FRAME_PREFIX}{index}"])
            numbers, positions, cell, pbc = (frame.pop(key) for key in ("atomic_numbers", "positions", "cell", "pbc"))
            info = {"config_weight": frame.pop("weight", None), "config_type": frame.pop("config_type", None)}
            atoms = Atoms(numbers=numbers, positions=positions, cell=cell, pbc=pbc, info=info)
            # Older versions of MACE have the labels and their weights beside the positions.
            weights = frame.pop("property_weights", {}) | {
                key.removesuffix("_weight"): frame.pop(key) for key in list(frame) if key.endswith("_weight")
            }
            for name, value in frame.get("properties", frame).items():
                if value is not None:
                    is_per_atom = name not in LABEL_FIELDS and np.shape(value)[:1] == (len(atoms),)
                    (atoms.arrays if is_per_atom or name in _PER_ATOM else atoms.info)[name] = value
                    atoms.info[weight_key(name)] = weights.get(name)
            yield atoms
