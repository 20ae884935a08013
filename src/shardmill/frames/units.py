"""The units and signs of the input, and its conversion to MACE's: eV, ångströms and ASE's signs."""

from dataclasses import dataclass, replace
from typing import Self, get_args

import numpy as np
from ase import units as ase

from shardmill.frames.batch import INTEGER, Frames, Label, Values
from shardmill.options.atoms import AtomsOptions, ForcesUnit
from shardmill.ragged import Array

ENERGIES = {"eV": 1.0, "Hartree": ase.Hartree, "Ry": ase.Ry, "kcal/mol": ase.kcal / ase.mol, "kJ/mol": ase.kJ / ase.mol}
LENGTHS = {"Angstrom": 1.0, "Bohr": ase.Bohr, "nm": ase.nm}
FORCES = [name for name in get_args(ForcesUnit) if name != "auto"]
STRESSES = {"eV/Angstrom^3": 1.0, "GPa": ase.GPa, "kbar": 1000 * ase.bar, "bar": ase.bar}


def force_unit(name: str) -> float:
    energy, _, length = name.rpartition("/")
    return float(ENERGIES[energy] / LENGTHS[length])


@dataclass(frozen=True)
class Units:
    """What each quantity of the input is multiplied by. A negative factor changes the sign convention too."""

    energy: float = 1.0
    length: float = 1.0
    forces: float = 1.0
    stress: float = 1.0

    @classmethod
    def of(cls, options: AtomsOptions) -> Self:
        energy, length = ENERGIES[options.energy_unit], LENGTHS[options.length_unit]
        forces = energy / length if options.forces_unit == "auto" else force_unit(options.forces_unit)
        stress = energy / length**3 if options.stress_unit == "auto" else STRESSES[options.stress_unit]
        return cls(
            energy=energy,
            length=length,
            forces=-forces if options.forces_are_gradients else forces,
            stress=-stress if options.stress_sign == "vasp" else stress,
        )


AS_GIVEN = Units()


def converted(frames: Frames, units: Units) -> Frames:
    if units == AS_GIVEN:
        return frames
    headers = frames.headers.copy()
    headers["cell"] *= units.length
    factors = {"energy": units.energy, "virials": units.energy, "stress": units.stress, "forces": units.forces}
    for name, factor in factors.items():
        if factor != 1:
            label = headers["properties"][name]
            label["values"] = _scaled(label["values"], factor)
            # Whole numbers would be written as integers, and so rounded.
            label["form"] &= ~np.uint8(INTEGER)
    positions, forces = frames.positions * units.length, _scaled(frames.forces, units.forces)
    further = _with_scaled_magforces(frames.further, units.energy)
    return replace(frames, headers=headers, positions=positions, forces=forces, further=further)


def _with_scaled_magforces(further: dict[Label, Values], energy: float) -> dict[Label, Values]:
    """A magnetic force is an energy per magnetic moment. Those given as whole numbers join the others."""
    scaled: dict[Label, Values] = {}
    for label, found in further.items():
        if label.name == "magforces" and energy != 1:
            label, found = label._replace(kind="real"), found._replace(values=found.values * energy)
        # No frame has a label in two kinds, and it is zero where absent.
        scaled[label] = Values(*map(np.add, scaled[label], found)) if label in scaled else found
    return scaled


def _scaled(values: Array, factor: float) -> Array:
    """Adding zero keeps a change of sign from making -0.0."""
    return values * factor + 0.0
