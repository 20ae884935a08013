"""Writes copper-gold cells at two levels of theory, for which ASE's EMT and Morse potentials stand in.

usage: python examples/fine-tuning/make_structures.py FOLDER
"""

import sys
from pathlib import Path

import numpy as np
from ase import Atoms
from ase.build import bulk
from ase.calculators.emt import EMT
from ase.calculators.morse import MorsePotential
from ase.io import write

# Each program has its own zero of energy.
MORSE_E0S = {"Cu": -1250.0, "Au": -870.0}


def alloy(rng):
    atoms = bulk("Cu", a=rng.uniform(3.6, 3.9), cubic=True)
    atoms.numbers[: rng.integers(0, 4)] = 79
    atoms.positions += rng.normal(0, 0.08, atoms.positions.shape)
    return atoms


def by_emt(atoms):
    atoms.info["REF_energy"], atoms.arrays["REF_forces"] = EMT().get_potential_energy(atoms), EMT().get_forces(atoms)
    return atoms


def by_morse(atoms):
    morse = MorsePotential(epsilon=0.35, r0=2.7, rho0=4.0)
    atoms.info["morse_energy"] = morse.get_potential_energy(atoms) + sum(MORSE_E0S[each] for each in atoms.symbols)
    atoms.arrays["morse_forces"] = morse.get_forces(atoms)
    return atoms


def main(folder):
    rng = np.random.default_rng(0)
    folder.mkdir(parents=True, exist_ok=True)
    isolated = [by_morse(Atoms(symbol, info={"config_type": "IsolatedAtom"})) for symbol in MORSE_E0S]
    write(folder / "emt.xyz", [by_emt(alloy(rng)) for _ in range(20)])
    write(folder / "morse.xyz", isolated + [by_morse(alloy(rng)) for _ in range(10)])
    write(folder / "morse_test.xyz", [by_morse(alloy(rng)) for _ in range(4)])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
