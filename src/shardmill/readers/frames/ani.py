"""The ANI-1x and ANI-1ccx data sets: HDF5 with a group per formula, in Hartree and ångströms.

Each level of theory has its own datasets, such as `wb97x_tz.energy`, with NaN in the frames that it did not compute.
"""

from collections.abc import Iterator
from types import MappingProxyType
from typing import Any

import numpy as np
from ase import units

from shardmill.readers.frames.arrays import Group, Hdf5Reader, Rows, by_shape, first_group_has, hdf5_rows
from shardmill.readers.frames.builder import NOT_COMPUTED, Fault
from shardmill.readers.frames.images import Stack, runs_of
from shardmill.readers.frames.keys import Keys
from shardmill.storage.inputs.sources import Source

_USUAL_ENERGY = "wb97x_dz.energy"


class AniReader(Hdf5Reader):
    """The ANI-1x data set. --energy_key chooses the level of theory, for the forces too."""

    own_keys = MappingProxyType({"energy": (_USUAL_ENERGY,), "forces": ("forces",)})

    @classmethod
    def has_layout(cls, source: Source) -> bool:
        return first_group_has(source, "atomic_numbers", "coordinates")

    def groups(self, opened: Any) -> Iterator[Group]:
        return (Group(name, *group["coordinates"].shape[:2]) for name, group in opened.items())

    def stacks(self, opened: Any, rows: Rows) -> Iterator[Stack | Fault]:
        group, energy = opened[rows.group], _USUAL_ENERGY if self.keys.energy == Keys.energy else self.keys.energy
        datasets = {name: name for name in group if name not in ("atomic_numbers", "coordinates")}
        if (forces := f"{energy.lower().partition('.')[0]}.forces") in datasets:
            datasets["forces"] = forces
        asked, unread = self.asked_for(datasets, per_atom="forces|charges|mbis_")
        read = hdf5_rows(group, ["coordinates", *(datasets[key] for key in asked)], rows)
        arrays = {
            key: read[datasets[key]] * (units.Hartree if "energy" in key or "forces" in key else 1) for key in asked
        }
        positions, numbers = read["coordinates"], group["atomic_numbers"][()]
        is_missing = np.zeros(len(positions), bool)
        for values in arrays.values():
            is_missing |= np.isnan(values).reshape(len(values), -1).any(axis=1)
        # The forces of another level would not go with this energy, so no message is to suggest them.
        unread = unread._replace(per_atom=[key for key in unread.per_atom if "forces" not in key])
        for run in runs_of(is_missing):
            if is_missing[run.start]:
                yield from [Fault(NOT_COMPUTED, "")] * (run.stop - run.start)
            else:
                labels = by_shape({key: values[run] for key, values in arrays.items()}, len(numbers))
                yield Stack(numbers, positions[run], *labels, constants={"name": rows.group}, unread=unread)
