"""Writes rattled copper-gold cells and isolated atoms, labelled by ASE's EMT potential.

usage: python examples/atoms/make_structures.py FOLDER
"""

import sys
from pathlib import Path

import numpy as np
from ase import Atoms
from ase.build import bulk
from ase.calculators.emt import EMT
from ase.io import write


def labelled(atoms, config_type):
    atoms.calc = EMT()
    atoms.info |= {"config_type": config_type, "REF_energy": atoms.get_potential_energy()}
    atoms.arrays["REF_forces"] = atoms.get_forces()
    if atoms.pbc.all():
        atoms.info["REF_stress"] = atoms.get_stress()
    atoms.calc = None
    return atoms


def alloy(rng):
    atoms = bulk("Cu", a=rng.uniform(3.6, 3.9), cubic=True).repeat((rng.integers(1, 3), 1, 1))
    atoms.numbers[: rng.integers(0, 4)] = 79
    atoms.positions += rng.normal(0, 0.08, atoms.positions.shape)
    return labelled(atoms, "alloy" if 79 in atoms.numbers else "copper")


def main(folder):
    rng = np.random.default_rng(0)
    folder.mkdir(parents=True, exist_ok=True)
    isolated = [labelled(Atoms(symbol), "IsolatedAtom") for symbol in ("Cu", "Au")]
    write(folder / "train.xyz", isolated + [alloy(rng) for _ in range(100)])
    write(folder / "test.xyz", [alloy(rng) for _ in range(12)])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
