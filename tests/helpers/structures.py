"""Small periodic structures with every label, under MACE's default keys."""

import numpy as np
from ase import Atoms

KEPT = ["level", "site"]


def labelled_structures(count):
    rng, made = np.random.default_rng(0), []
    for number in range(count):
        size = 2 + number % 3
        atoms = Atoms("CHHO"[:size], 1.1 * np.eye(4, 3)[:size] + rng.random((size, 3)) / 5, cell=[5] * 3, pbc=True)
        stress, virials, polarizability = (matrix + matrix.T for matrix in rng.normal(0, 0.01, (3, 3, 3)))
        atoms.info = {
            "REF_energy": -size - rng.random(),
            "REF_stress": stress,
            "REF_virials": virials,
            "dipole": rng.normal(size=3),
            "polarizability": polarizability,
            "total_charge": number % 3 - 1,
            "total_spin": 2,
            "elec_temp": 300.5 + number,
            "level": number,
            "config_type": "bulk" if number % 3 else "gas",
            "config_weight": 0.5,
            "config_forces_weight": 3.0,
        }
        atoms.arrays |= {f"REF_{name}": rng.normal(size=(size, 3)) for name in ("forces", "magmom", "magforces")}
        atoms.arrays |= {"REF_charges": rng.normal(size=size), "site": np.arange(size)}
        made.append(atoms)
    return made
