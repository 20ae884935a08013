"""Stands in for dynamics with a young model: 2,000 copper-gold cells without labels. In one, two atoms have collided.

usage: python examples/active-learning/explore.py FILE
"""

import sys

import numpy as np
from ase.build import bulk
from ase.io import write

rng, frames = np.random.default_rng(0), []
for _ in range(200):
    atoms = bulk("Cu", a=rng.uniform(3.7, 4.0), cubic=True)
    atoms.numbers[: rng.integers(0, 5)] = 79
    for _ in range(10):
        atoms.positions += rng.normal(0, 0.025, atoms.positions.shape)
        frames.append(atoms.copy())
frames[99].positions[3] = frames[99].positions[2] + [0.3, 0, 0]
write(sys.argv[1], frames)
