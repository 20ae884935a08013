"""Real molecular dynamics with ASE's EMT potential, and RMSDs worked out the plain way."""

from functools import cache

import numpy as np
from ase import Atoms, units
from ase.build import bulk, molecule
from ase.calculators.emt import EMT
from ase.md.langevin import Langevin
from ase.md.verlet import VelocityVerlet
from ase.optimize import BFGS


@cache
def _trajectory(system, steps, seed):
    atoms = bulk("Cu", cubic=True).repeat((2, 1, 1)) if system == "crystal" else molecule("CH3CH2OH")
    atoms.calc = EMT()
    BFGS(atoms, logfile=None).run(fmax=0.05, steps=200)
    atoms.positions = atoms.positions.round(2)
    spread = np.sqrt(atoms.get_masses() * units.kB * 600)[:, None]
    momenta = np.random.default_rng(seed).normal(0, spread, (len(atoms), 3))
    atoms.set_momenta(momenta - momenta.mean(axis=0))
    frames = []
    for _ in VelocityVerlet(atoms, 1 * units.fs).irun(steps - 1):
        # Dynamics is chaotic, so a processor that rounds differently would otherwise give other frames.
        atoms.positions = atoms.positions.round(6)
        atoms.set_momenta(atoms.get_momenta().round(6))
        frame = Atoms(atoms.numbers, atoms.positions, cell=atoms.cell, pbc=atoms.pbc)
        frame.wrap()
        frame.info["REF_energy"], frame.arrays["REF_forces"] = atoms.get_potential_energy(), atoms.get_forces()
        frame.info["serial"] = seed * 1_000_000 + len(frames)
        frames.append(frame)
    return frames


def trajectory(system, steps, seed=0):
    """Frames 1 fs apart of a `crystal`, wrapped into its cell, or of a `molecule`. Each has its own `serial`."""
    return [frame.copy() for frame in _trajectory(system, steps, seed)]


def least_rmsds(frames, others):
    """From each frame to the nearest of the others: by nearest images in a cell, and after alignment without one."""
    targets, least = np.array([each.positions for each in others]), []
    for frame in frames:
        if frame.pbc.all():
            moves = targets - frame.positions
            moves -= np.rint(moves @ np.linalg.inv(frame.cell.array)) @ frame.cell.array
        else:
            own, centred = frame.positions - frame.positions.mean(axis=0), targets - targets.mean(1, keepdims=True)
            left, _, right = np.linalg.svd(centred.transpose(0, 2, 1) @ own)
            moves = centred @ left @ right - own
        least.append(np.sqrt(np.square(moves).sum(axis=2).mean(axis=1)).min())
    return np.array(least)


def heated(atoms, frames, kelvins, femtoseconds=2):
    """Langevin dynamics, with a temperature that goes from the first of `kelvins` to the second."""
    atoms.calc, made = EMT(), []
    settings = {"friction": 0.02 / units.fs, "rng": np.random.default_rng(0), "fixcm": False}
    dynamics = Langevin(atoms, min(femtoseconds, 5) * units.fs, temperature_K=kelvins[0], **settings)
    for serial, kelvin in enumerate(np.linspace(*kelvins, frames)):
        dynamics.set_temperature(temperature_K=kelvin)
        dynamics.run(max(1, femtoseconds // 5))
        info = {"serial": serial, "REF_energy": atoms.get_potential_energy()}
        made.append(Atoms(atoms.numbers, atoms.positions, cell=atoms.cell, pbc=atoms.pbc, info=info))
    return made
