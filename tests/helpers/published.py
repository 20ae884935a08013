"""Structures with known labels in eV and ångströms, and writers of them in the layouts of published data sets."""

import json
from itertools import groupby
from pathlib import Path

import h5py
import numpy as np
from ase import Atoms

from helpers.molecules import molecules

# CODATA 2018, and so not the constants that the readers use.
HARTREE, BOHR, KCAL_PER_MOL, KBAR = 27.211386245988, 0.529177210903, 0.04336410424, 6.241509074e-4


def conformers(count, seed=0, formulas=("CH4", "COH2", "OH2")):
    return [each for n, formula in enumerate(formulas) for each in molecules(count, seed * 100 + n, formula)]


def crystals(count, seed=0, formulas=("Fe2O2", "LiCoO2", "Si3")):
    """With skewed cells and a stress."""
    rng, made = np.random.default_rng(seed), []
    for formula in formulas:
        for _ in range(count):
            atoms = Atoms(
                formula, cell=np.diag([1.9 * len(Atoms(formula)), 3, 3]) + rng.normal(0, 0.1, (3, 3)), pbc=True
            )
            atoms.set_scaled_positions(
                np.outer(range(len(atoms)), [1, 0, 0]) / len(atoms) + rng.random((len(atoms), 3)) / 30
            )
            stress, forces = rng.normal(0, 0.01, (3, 3)), rng.normal(size=(len(atoms), 3))
            atoms.info = {"REF_energy": -5 * len(atoms) + rng.normal(0, 0.2), "REF_stress": stress + stress.T}
            atoms.arrays["REF_forces"] = forces - forces.mean(axis=0)
            made.append(atoms)
    return made


def _groups(frames):
    for formula, group in groupby(frames, lambda atoms: str(atoms.symbols)):
        own = list(group)
        energies, forces = [each.info["REF_energy"] for each in own], [each.arrays["REF_forces"] for each in own]
        yield formula, own, np.array([each.positions for each in own]), np.array(energies), np.array(forces)


def write_deepmd(folder, frames, raw=False, per_set=4, dtype=np.float64):
    for formula, own, positions, energies, forces in _groups(frames):
        (system := Path(folder, formula)).mkdir(parents=True)
        names = sorted(set(own[0].symbols), reverse=True)
        (system / "type_map.raw").write_text("\n".join(names) + "\n")
        (system / "type.raw").write_text("".join(f"{names.index(each)}\n" for each in own[0].symbols))
        arrays = {"coord": positions, "energy": energies, "force": forces}
        if own[0].pbc.all():
            arrays["box"] = np.array([each.cell.array for each in own])
            arrays["virial"] = np.array([-each.info["REF_stress"] * each.get_volume() for each in own])
        else:
            (system / "nopbc").touch()
        for name, values in arrays.items():
            rows = values if name == "energy" else values.reshape(len(own), -1)
            if raw:
                np.savetxt(system / f"{name}.raw", rows)
            for first in [] if raw else range(0, len(own), per_set):
                (part := system / f"set.{first // per_set:03}").mkdir(exist_ok=True)
                np.save(part / f"{name}.npy", rows[first : first + per_set].astype(dtype))


def mptrj_frame(atoms, material):
    sites = [
        {"species": [{"element": symbol, "occu": 1}], "abc": scaled, "xyz": position, "label": symbol, "properties": {}}
        for symbol, scaled, position in zip(
            atoms.symbols, atoms.get_scaled_positions(wrap=False).tolist(), atoms.positions.tolist(), strict=True
        )
    ]
    lattice = {"matrix": atoms.cell.array.tolist(), "volume": atoms.get_volume()}
    return {
        "structure": {"@module": "pymatgen.core.structure", "@class": "Structure", "lattice": lattice, "sites": sites},
        "uncorrected_total_energy": atoms.info["REF_energy"],
        "corrected_total_energy": atoms.info["REF_energy"] - 1.5,
        "energy_per_atom": (atoms.info["REF_energy"] - 1.5) / len(atoms),
        "force": atoms.arrays["REF_forces"].tolist(),
        "stress": (-atoms.info["REF_stress"] / KBAR).tolist(),
        "magmom": None,
        "bandgap": 0.5,
        "mp_id": material,
    }


def write_mptrj(path, frames, per_material=3, **layout):
    materials = {}
    for number, atoms in enumerate(frames):
        name = f"mp-{number // per_material}"
        materials.setdefault(name, {})[f"{name}-0-{number}"] = mptrj_frame(atoms, name)
    Path(path).write_text(json.dumps(materials, **layout))


def write_spice(path, frames, smiles="[C:1]"):
    with h5py.File(path, "w") as file:
        for formula, own, positions, energies, forces in _groups(frames):
            group = file.create_group(formula)
            group["atomic_numbers"] = own[0].numbers.astype(np.int16)
            group["conformations"] = (positions / BOHR).astype(np.float32)
            group["dft_total_energy"], group["formation_energy"] = energies / HARTREE, energies / 900
            group["dft_total_gradient"] = (-forces * BOHR / HARTREE).astype(np.float32)
            for name, text in ("smiles", smiles), ("subset", "SPICE Dipeptides"):
                group.create_dataset(name, data=[text], dtype=h5py.string_dtype())


def write_ani(path, frames):
    """The larger basis is 1 eV lower, with twice the forces, and has only every second frame."""
    with h5py.File(path, "w") as file:
        for formula, own, positions, energies, forces in _groups(frames):
            group, gaps = file.create_group(formula), np.where(np.arange(len(own)) % 2, np.nan, 1)
            group["atomic_numbers"], group["coordinates"] = own[0].numbers.astype(np.uint8), positions.astype("f4")
            group["wb97x_dz.energy"], group["wb97x_dz.forces"] = energies / HARTREE, (forces / HARTREE).astype("f4")
            group["wb97x_tz.energy"] = (energies - 1) / HARTREE * gaps
            group["wb97x_tz.forces"] = (2 * forces / HARTREE * gaps[:, None, None]).astype("f4")
            group["ccsd(t)_cbs.energy"] = (energies - 2) / HARTREE * gaps


def write_md17(path, frames, revised=False):
    [(_, own, positions, energies, forces)] = _groups(frames)
    numbers, energies, forces = own[0].numbers.astype(np.uint8), energies / KCAL_PER_MOL, forces / KCAL_PER_MOL
    with open(path, "wb") as file:
        if revised:
            old = {"old_indices": np.arange(len(own)), "old_energies": energies + 9, "old_forces": forces + 9}
            np.savez(file, nuclear_charges=numbers, coords=positions, energies=energies, forces=forces, **old)
        else:
            texts = {"name": "molecule", "theory": "PBE+TS", "type": "d"}
            np.savez_compressed(file, z=numbers, R=positions, E=energies[:, None], F=forces, **texts)
