"""The SPICE data set: HDF5 with a group per molecule, in Bohr and Hartree."""

import re
from collections.abc import Iterator
from types import MappingProxyType
from typing import Any

from ase import units

from shardmill.readers.frames.arrays import Group, Hdf5Reader, Rows, by_shape, first_group_has, hdf5_rows
from shardmill.readers.frames.images import Stack
from shardmill.storage.inputs.sources import Source

_GRADIENT = "dft_total_gradient"
_NOT_LABELS = ("atomic_numbers", "conformations", "smiles", "subset")
# As in [O-:3], [Ca+2:1] and [Mg++].
_FORMAL_CHARGE = re.compile(r"([+-]+)(\d*)(?::\d+)?\]")


class SpiceReader(Hdf5Reader):
    """The SPICE data set, with each molecule's total charge."""

    own_keys = MappingProxyType({"energy": ("dft_total_energy",), "forces": ("forces",)})

    @classmethod
    def has_layout(cls, source: Source) -> bool:
        return first_group_has(source, "atomic_numbers", "conformations")

    def groups(self, opened: Any) -> Iterator[Group]:
        for name, group in opened.items():
            # A molecule whose conformations were all filtered out has an array without further axes.
            shape = group["conformations"].shape
            yield Group(name, shape[0], sum(shape[1:2]))

    def stacks(self, opened: Any, rows: Rows) -> Iterator[Stack]:
        group = opened[rows.group]
        names = list(group)
        labels = ("forces" if name == _GRADIENT else name for name in names if name not in _NOT_LABELS)
        asked, unread = self.asked_for(labels, per_atom="forces|mbis_|_indices")
        arrays = hdf5_rows(group, ["conformations", *(_GRADIENT if name == "forces" else name for name in asked)], rows)
        positions, numbers = arrays.pop("conformations") * units.Bohr, group["atomic_numbers"][()]
        for word, unit in ("energy", units.Hartree), ("dipole", units.Bohr):
            arrays |= {name: each * unit for name, each in arrays.items() if word in name}
        if _GRADIENT in arrays:
            arrays["forces"] = arrays.pop(_GRADIENT) * -(units.Hartree / units.Bohr) + 0.0
        texts = {name: str(group[name].asstr()[...].item(0)) for name in ("smiles", "subset") if name in names}
        constants: dict[str, Any] = {"name": rows.group, **texts, "config_type": texts.get("subset")}
        if "smiles" in texts:
            constants["total_charge"] = total_charge(texts["smiles"])
        yield Stack(numbers, positions, *by_shape(arrays, len(numbers)), constants=constants, unread=unread)


def total_charge(smiles: str) -> int:
    charges = _FORMAL_CHARGE.findall(smiles)
    return sum((1 if signs[0] == "+" else -1) * int(digits or len(signs)) for signs, digits in charges)
