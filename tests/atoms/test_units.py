"""Conversion of units and signs, and the findings on data in which a wrong one is planted."""

import json
import re
from copy import copy
from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase import Atoms
from ase import units as u
from ase.build import bulk
from ase.calculators.emt import EMT
from ase.md.verlet import VelocityVerlet

from flows.atoms import atoms
from helpers.mace import frames_in
from helpers.random_frames import random_frames
from helpers.support import command, computed, snapshot
from shardmill.errors import InputError
from shardmill.frames import units
from shardmill.options.atoms import AtomsOptions
from shardmill.readers.frames import xyz
from shardmill.steps.frames import wrong_units
from shardmill.steps.frames.wrong_units import sampled_runs

# Written out, so that the conversion is not tested against its own tables.
EV_IN = {"eV": 1, "Hartree": 27.211386, "Ry": 13.605693, "kcal/mol": 0.043364104, "kJ/mol": 0.010364270}
ANGSTROMS_IN = {"Angstrom": 1, "Bohr": 0.52917721, "nm": 10}
PER_EV_PER_CUBIC_ANGSTROM = {"GPa": 160.21766, "kbar": 1602.1766, "bar": 1602176.6}
PUBLIC_KEYS = {
    "3bpa_train_300K": {"energy": "energy", "forces": "forces"},
    "eth_meth": {"energy": "energy", "forces": "forces"},
    "carbon_100": {"energy": "energy", "forces": "force", "virials": "virial"},
    "janus_mlip_train": {"energy": "dft_energy", "forces": "dft_forces", "stress": "dft_stress"},
    "qm9_100": {"energy": "U0"},
    "solvent_xtb_train_200": {"energy": "energy_xtb", "forces": "forces_xtb"},
}


def relabelled(structure, keys):
    found = structure.info | structure.arrays | getattr(structure.calc, "results", {})
    made = Atoms(structure.numbers, structure.positions, cell=structure.cell, pbc=structure.pbc)
    for label, key in keys.items():
        if key in found:
            (made.arrays if label == "forces" else made.info)[f"REF_{label}"] = copy(found[key])
    return made


@pytest.fixture(scope="module")
def copper():
    """Forty frames of a compressed crystal's dynamics, 12 fs apart."""
    crystal, steps = bulk("Cu", a=3.5, cubic=True) * (2, 1, 1), []
    crystal.rattle(0.08, seed=0)
    crystal.calc = EMT()
    dynamics = VelocityVerlet(crystal, 4 * u.fs)
    for _ in range(40):
        dynamics.run(3)
        crystal.get_stress()
        steps.append(relabelled(crystal, {label: label for label in ("energy", "forces", "stress")}))
    return steps


def scaled(structures, length=1, **factors):
    copies = [each.copy() for each in structures]
    for each in copies:
        each.positions, each.cell = each.positions * length, each.cell * length
        for label, factor in factors.items():
            for labels in (each.info, each.arrays):
                if f"REF_{label}" in labels:
                    labels[f"REF_{label}"] = labels[f"REF_{label}"] * factor
    return copies


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(structures=None, **options):
        if structures:
            ase.io.write("train.xyz", structures)
        return atoms(**{"train_file": "train.xyz", "h5_prefix": "out/", "runner": "inline"} | options)

    return run


def unit_findings(summary):
    return [text for text in summary["findings"] if text.startswith(("Distances that", "Forces that", "Implausibly"))]


def random_options(rng):
    return {
        "energy_unit": str(rng.choice(list(EV_IN))),
        "length_unit": str(rng.choice(list(ANGSTROMS_IN))),
        "stress_unit": str(rng.choice(["auto", *PER_EV_PER_CUBIC_ANGSTROM])),
        "stress_sign": str(rng.choice(["ase", "vasp"])),
        "forces_are_gradients": bool(rng.integers(2)),
    }


@pytest.mark.parametrize("seed", range(40))
def test_there_and_back_changes_nothing_beyond_rounding(seed):
    rng = np.random.default_rng(seed)
    there = units.Units.of(AtomsOptions(train_file=["any"], **random_options(rng)))
    back = units.Units(**{name: 1 / factor for name, factor in vars(there).items()})
    frames = random_frames(seed, rng.integers(1, 9, 30))
    returned = units.converted(units.converted(frames, there), back)
    given = random_frames(seed, frames.headers["atoms"])
    for name in ("positions", "forces", "charges"):
        np.testing.assert_allclose(getattr(returned, name), getattr(given, name), rtol=1e-15)
    np.testing.assert_allclose(returned.headers["cell"], given.headers["cell"], rtol=1e-15)
    for name in given.headers["properties"].dtype.names:
        values = (each.headers["properties"][name]["values"] for each in (returned, given))
        np.testing.assert_allclose(*values, rtol=1e-15)
        assert (returned.has(name) == given.has(name)).all()
    assert (returned.headers["weights"] == given.headers["weights"]).all()


@pytest.mark.parametrize("seed", range(8))
def test_a_file_in_other_units_gives_the_same_shards(run, copper, monkeypatch, seed):
    monkeypatch.setattr(xyz, "TUNED_FROM_BYTES", 0 if seed % 2 else 1 << 30)
    structures, options = scaled(copper[:12]), random_options(np.random.default_rng(seed))
    for each in structures:
        each.info |= {"REF_virials": np.arange(9.0), "dipole": np.ones(3)}
        each.arrays |= {"REF_magforces": each.arrays["REF_forces"] * 2, "REF_magmom": np.ones((len(each), 3))}
    run(structures, h5_prefix="plain/")
    energy, length = 1 / EV_IN[options["energy_unit"]], 1 / ANGSTROMS_IN[options["length_unit"]]
    stress = PER_EV_PER_CUBIC_ANGSTROM.get(options["stress_unit"], energy / length**3)
    factors = dict.fromkeys(("energy", "virials", "magforces"), energy)
    factors["forces"] = energy / length * (-1 if options["forces_are_gradients"] else 1)
    factors["stress"] = stress * (-1 if options["stress_sign"] == "vasp" else 1)
    assert unit_findings(run(scaled(structures, length, **factors), **options)) == []
    for plain, converted in zip(frames_in("plain/train"), frames_in("out/train"), strict=True):
        assert plain.keys() == converted.keys()
        for name, value in plain.items():
            if np.asarray(value).dtype.kind == "f":
                # ASE writes eight decimals.
                np.testing.assert_allclose(converted[name], value, rtol=1e-6, atol=1e-6, err_msg=name)
            else:
                assert np.array_equal(converted[name], value), name


def test_whole_numbers_are_not_rounded_after_conversion(run):
    frame = "2\nProperties=species:S:1:pos:R:3:REF_forces:I:3:m:I:3 REF_energy=-1\n"
    frame += "H 0 0 0 1 0 0 1 0 0\nH 0 0 1 1 0 0 1 0 0\n"
    Path("train.xyz").write_text(frame * 10)
    run(energy_unit="Hartree", magforces_key="m", split="mace")
    first = frames_in("out/train")[0]
    assert (first["properties/energy"], first["properties/forces"][0, 0]) == (-u.Hartree, u.Hartree)
    assert first["properties/magforces"][0, 0] == u.Hartree


def test_e0s_come_out_in_ev(run, copper):
    def e0s(structures, **options):
        summary = run(scaled(structures, energy=1 / u.Ry), energy_unit="Ry", compute_statistics=True, **options)
        energies = json.loads(Path("out/statistics.json").read_text())["atomic_energies"]
        return float(re.fullmatch(r"\{29: (.*)\}", energies)[1]), " ".join(summary["warnings"])

    lone = Atoms("Cu", info={"config_type": "IsolatedAtom", "REF_energy": 3.51})
    assert e0s([lone, *copper])[0] == pytest.approx(3.51)
    mean = np.mean([each.info["REF_energy"] / len(each) for each in copper])
    assert e0s(copper, E0s="average")[0] == pytest.approx(mean, abs=0.005)
    given, warnings = e0s(copper, E0s="{29: -2.0}")
    assert given == -2
    assert "--E0s is read as eV, not Ry" in warnings


@pytest.mark.parametrize(
    ("planted", "remedy"),
    [
        ({"length": 1 / u.Bohr, "forces": u.Bohr, "stress": u.Bohr**3}, "--length_unit Bohr"),
        ({"length": 0.1, "forces": 10, "stress": 0}, "--length_unit nm"),
        ({"stress": 1 / u.GPa}, "--stress_unit GPa"),
        ({"stress": 10 / u.GPa}, "--stress_unit kbar"),
        ({"stress": 1 / u.bar}, "--stress_unit bar"),
        ({"forces": -1}, "--forces_are_gradients"),
        ({"forces": u.Bohr / u.Hartree}, "--energy_unit eV --forces_unit Hartree/Bohr"),
        ({"energy": 1 / u.Hartree, "stress": 0}, "--energy_unit Hartree --forces_unit eV/Angstrom"),
        ({"energy": u.mol / u.kcal}, "--energy_unit kcal/mol --forces_unit eV/Angstrom"),
    ],
)
def test_a_planted_mistake_names_the_option_that_mends_it(run, copper, planted, remedy):
    [finding] = unit_findings(run(scaled(copper, **planted), split="mace"))
    assert remedy in finding
    assert "train.xyz" in finding
    options = {name: value or True for name, value in re.findall(r"--(\w+) ?(\S*)", remedy)}
    assert unit_findings(run(**options)) == []


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"forces_are_gradients": True}, "Leave out --forces_are_gradients"),
        ({"forces_unit": "Ry/Bohr"}, "Check --energy_unit, --forces_unit"),
        ({"length_unit": "Bohr", "stress_unit": "eV/Angstrom^3"}, "Leave out --length_unit"),
        ({"length_unit": "nm"}, "Leave out --length_unit"),
    ],
)
def test_an_option_that_the_data_did_not_need(run, copper, options, advice):
    assert unit_findings(run(copper)) == []
    [finding] = unit_findings(run(**options))
    assert advice in finding


def test_a_few_stresses_in_kbar(run, copper):
    [finding] = unit_findings(run(copper[:30] + scaled(copper[30:33], stress=10 / u.GPa) + copper[33:]))
    assert re.search(r"3 of 40 frames\. The first is at \S*train\.xyz, line 301, frame 31\b.*kbar", finding)
    rows = [row.split("\t") for row in Path("out/flagged.tsv").read_text().splitlines()[1:]]
    assert sorted((frame, kind) for _, frame, kind, _ in rows) == [(str(n), "stress_outliers") for n in (31, 32, 33)]
    cleaned = run(drop="stress_outliers")
    assert (cleaned["counts"]["dropped"], cleaned["findings"]) == ({"stress_outliers": 3}, [])


def test_frames_that_are_filtered_out_raise_no_finding(run, copper):
    in_bohr = scaled(copper * 6, length=1 / u.Bohr)
    for each in in_bohr:
        each.info["config_type"] = "old"
    assert "--length_unit Bohr" in unit_findings(run(in_bohr + copper))[0]
    assert unit_findings(run(config_types="Default")) == []


def test_a_stride_does_not_hide_the_neighbouring_frames(run, copper):
    [finding] = unit_findings(run(scaled(copper, energy=1 / u.Hartree, stress=0), stride=8))
    assert "--energy_unit Hartree" in finding


def test_one_wrong_file_among_sound_ones_is_named_however_they_are_sharded(run, copper):
    for name, sign in {"a": 1, "b": -1, "c": 1}.items():
        ase.io.write(f"{name}.xyz", scaled(copper, forces=sign))
    [finding] = unit_findings(run(train_file="?.xyz"))
    assert re.search(r"wrong sign, in \S*b\.xyz:", finding)
    assert unit_findings(run(train_file="?.xyz", shard_size="4kB")) == [finding]


@pytest.mark.parametrize("name", PUBLIC_KEYS)
def test_public_sets_raise_nothing_until_a_mistake_is_planted(run, shared_data, name):
    path, keys = shared_data / f"xyz/{name}.xyz", PUBLIC_KEYS[name]
    assert unit_findings(run(train_file=str(path), **{f"{label}_key": key for label, key in keys.items()})) == []
    structures = [relabelled(each, keys) for each in ase.io.read(path, ":200")]
    mistakes = {"--length_unit Bohr": {"length": 1 / u.Bohr}, "--length_unit nm": {"length": 0.1}}
    if "forces" in keys:
        mistakes["--forces_are_gradients"] = {"forces": -1}
    if "stress" in keys:
        mistakes["--stress_unit kbar"] = {"stress": -10 / u.GPa}
    if name in ("3bpa_train_300K", "eth_meth", "solvent_xtb_train_200"):
        mistakes["--forces_unit Hartree/Bohr"] = {"forces": u.Bohr / u.Hartree}
        mistakes["--forces_unit kcal/mol/Angstrom"] = {"energy": u.mol / u.kcal, "forces": u.mol / u.kcal}
    for remedy, planted in mistakes.items():
        assert remedy in " ".join(unit_findings(run(scaled(structures, **planted))))


def test_the_checks_look_at_a_bounded_sample_and_parse_nothing_again(run, copper, monkeypatch):
    sampled = []

    def noting(*arguments, **keywords):
        runs = sampled_runs(*arguments, **keywords)
        sampled.append(sum(map(len, runs)))
        return runs

    monkeypatch.setattr(wrong_units, "sampled_runs", noting)
    assert computed(run(copper * 20))["parse"] == 1
    assert "parse" not in computed(run(seed=1))
    assert sampled == [192, 192]
    assert computed(run(energy_unit="Ry"))["parse"] == 1


def test_files_that_ase_converts_are_left_alone(run, copper):
    ase.io.write("POSCAR", copper[0])
    with pytest.raises(InputError, match=r"do not apply to \S*POSCAR.*Leave the options out"):
        run(train_file="POSCAR", length_unit="Bohr")


def test_a_wrong_unit_is_a_clear_error_and_the_earlier_output_stays(run, copper, tmp_path):
    run(copper)
    before = snapshot("out")
    same = ("atoms", "--train_file", "train.xyz", "--h5_prefix", "out/", "--runner", "inline")
    unknown = command(*same, "--energy_unit", "joule", cwd=tmp_path)
    assert (unknown.returncode, "Traceback" in unknown.stderr) == (2, False)
    assert all(word in unknown.stderr for word in ("energy_unit", "joule", "Hartree", "kJ/mol"))
    with pytest.raises(InputError, match="Leave out --forces_are_gradients"):
        run(forces_are_gradients=True, strict=True)
    assert snapshot("out") == before
