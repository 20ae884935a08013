"""Small labelled molecules for tests of the atoms flow."""

import numpy as np
from ase import Atoms

E0 = {1: -13.6, 6: -1029.0, 7: -1484.0, 8: -2042.0}
STATISTICS = {"compute_statistics": True, "E0s": "average"}


def molecule(rng, symbols=None, **info):
    """A rattled chain."""
    made = Atoms(symbols or "C" * rng.integers(1, 4) + "H" * rng.integers(1, 5) + "O" * rng.integers(0, 3))
    made.positions = np.outer(range(len(made)), [1.3, 0, 0]) + rng.normal(0, 0.08, (len(made), 3))
    made.info = {"REF_energy": sum(E0[z] + rng.normal(-4, 0.1) for z in made.numbers), **info}
    made.arrays["REF_forces"] = balanced(made.positions, rng.normal(0, 1, (len(made), 3)))
    return made


def balanced(positions, forces):
    """Without a net force or torque, like the forces of any real calculation."""
    moves = [np.broadcast_to(axis, forces.shape) for axis in np.eye(3)]
    turns = [np.cross(axis, positions) for axis in np.eye(3)]
    rigid = np.reshape([*moves, *turns], (6, -1)).T
    return forces - (rigid @ np.linalg.lstsq(rigid, forces.ravel(), rcond=1e-9)[0]).reshape(-1, 3)


def molecules(count, seed=0, symbols=None, **info):
    rng = np.random.default_rng(seed)
    return [molecule(rng, symbols, **info) for _ in range(count)]


def place(structures, index, name="train.xyz"):
    return f"{name}, line {1 + sum(len(each) + 2 for each in structures[:index])}, frame {index + 1}"
