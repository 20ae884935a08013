"""Stands in for one round of exploring and labelling: short runs of copper-gold cells, labelled by ASE's EMT potential.

The first round has two faults. In one frame an atom has run into another, and one frame is written twice.
Given a FILE, it labels the frames of that file instead.

usage: python examples/active-learning/label_round.py FOLDER ROUND [FILE]
"""

import sys
from pathlib import Path

import numpy as np
from ase.build import bulk
from ase.calculators.emt import EMT
from ase.io import read, write


def trajectory(rng):
    atoms = bulk("Cu", a=rng.uniform(3.7, 3.9), cubic=True)
    atoms.numbers[: rng.integers(0, 4)] = 79
    frames = []
    for _ in range(8):
        atoms.positions += rng.normal(0, 0.03, atoms.positions.shape)
        frames.append(atoms.copy())
    return frames


def labelled(frame):
    calculated = frame.copy()
    calculated.calc = EMT()
    frame.info["REF_energy"] = calculated.get_potential_energy()
    frame.arrays["REF_forces"] = calculated.get_forces()
    return frame


def main(folder, number, file=None):
    rng = np.random.default_rng(number)
    runs = [read(file, ":")] if file else [trajectory(rng) for _ in range(40)]
    if number == 1 and not file:
        runs[3][-1].positions[3] = runs[3][-1].positions[2] + [0.4, 0, 0]
        runs[6].append(runs[6][-1])
    (folder / f"round_{number}").mkdir(parents=True, exist_ok=True)
    for index, frames in enumerate(runs):
        write(folder / f"round_{number}/md_{index}.xyz", [labelled(frame) for frame in frames])


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), *sys.argv[3:])
