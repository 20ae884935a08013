"""Pinned outputs of the atoms flow: every reader and format, and the options that interact."""

import gzip
import io
import json
import random
import re
from pathlib import Path

import ase.io
import pytest
from ase.calculators.singlepoint import SinglePointCalculator

from flows.atoms import atoms
from helpers.pins import check, digests
from helpers.stage_jobs import JOBS as STAGE_JOBS
from shardmill.formats.frame_sets import open_frames

PINS = Path(__file__).with_name("atoms.json")
E0S = {"H": -13.6, "C": -1029.0, "O": -2042.0, "N": -1484.0}
STATISTICS = {"compute_statistics": True, "E0s": "{1: -13.6, 6: -1029.0, 7: -1484.0, 8: -2042.0}"}
EVERY_FORMAT = {"format": ["hdf5", "extxyz", "aselmdb"]}
ASE_KEYS = {"energy_key": "energy", "forces_key": "forces"}
EVERY_DROP = (
    "duplicates,leaks,near_copies,overlaps,energy_outliers,force_outliers,stress_outliers,net_forces,unlabelled"
)


def frame(rng, symbols="", keys="", step=1.3, shift=0.0, pull=0.5, push=0.0, stress=0.0, columns=""):
    """A rattled chain along x. Its forces lie along it and add up to `push`."""
    symbols = symbols or "C" * rng.randint(1, 3) + "H" * rng.randint(1, 3) + "O" * rng.randint(0, 2)
    energy = sum(E0S[symbol] - 4 + rng.random() / 10 for symbol in symbols) + shift * len(symbols)
    header = f"Properties=species:S:1:pos:R:3:REF_forces:R:3{columns} REF_energy={energy:.5f} {keys}"
    if stress:
        header += f' Lattice="12 0 0 0 5 0 0 0 5" REF_stress="{stress:.4f} 0.002 0.003 0 0 0.001"'
    forces = [pull * (1 + rng.random()), *[0] * (len(symbols) - 1)]
    forces[-1] += push - forces[0]
    more = " 0.5 0 -1 7" if columns else ""
    lines = [
        f"{symbol} {step * (at + rng.random() / 5):.4f} {rng.random() / 50:.4f} 0 {force:.4f} 0 0{more}"
        for at, (symbol, force) in enumerate(zip(symbols, forces, strict=True))
    ]
    return "\n".join([str(len(symbols)), header, *lines, ""])


def frames(count, seed=0, keys="", **shape):
    rng = random.Random(seed)
    return "".join(
        frame(rng, keys=f"config_type={('bulk', 'gas', 'a/b')[at % 3]} run={at // 5} {keys}", **shape)
        for at in range(count)
    )


def isolated_atoms(config_type="IsolatedAtom"):
    return "".join(f"1\nREF_energy={energy} config_type={config_type}\n{name} 0 0 0\n" for name, energy in E0S.items())


def trajectory(count, sign=1):
    """A C-H spring that is stretched a little more in each frame."""
    header = "2\nProperties=species:S:1:pos:R:3:REF_forces:R:3"
    return "".join(
        f"{header} REF_energy={16 * x * x - 1050:.6f}\nC {at / 90:.5f} 0 0 {sign * 32 * x:.5f} 0 0\n"
        f"H {at / 90 + 1.0 + x:.5f} 0 0 {-sign * 32 * x:.5f} 0 0\n"
        for at, x in ((at, at / 1000) for at in range(count))
    )


def faulty():
    """Frames for every check, among sound ones. The validation and test files repeat some of them."""
    rng, sound = random.Random(1), frames(60, stress=0.01)
    faults = [{"step": 0.2}, {"shift": 30}, {"pull": 80}, {"stress": 40}, {"push": 3}, {"step": 0.3, "pull": 90}]
    copied = frames(2, stress=0.01)
    unlabelled = "2\nconfig_type=gas\nC 0 0 0\nH 1.1 0 0\n"
    return {
        "train.xyz": sound + "".join(frame(rng, **fault) for fault in faults) + unlabelled + copied,
        "valid.xyz": frames(6, 2) + copied + frame(rng, "NH") + frame(rng, shift=-20),
        "test.xyz": frames(6, 3) + copied.replace(" 0 0\n", " 0 0.001\n").replace(" 0 0.5", " 0.005 0.5"),
    }


def placeholders():
    text = re.sub(r"REF_energy=\S+", "REF_energy=0", frames(40, keys="config_weight=0", pull=0))
    return {"train.xyz": text + isolated_atoms("isolated")}


def broken():
    sound = [frames(12, seed) for seed in range(4)]
    return {
        "a/train.xyz": sound[0] + "2\nREF_energy=x\nH 0 0 0\nH 1 0 0\n" + sound[1] + "1\nREF_energy=1\nQq 0 0 0\n",
        "b/train.xyz.gz": gzip.compress((sound[2] + sound[3][:-40]).encode()),
    }


def through_ase(*names):
    def write(path):
        images = ase.io.read(io.StringIO(frames(30, len(path.name), stress=0.01)), ":", "extxyz")
        for image in images:
            results = {"energy": image.info.pop("REF_energy"), "forces": image.arrays.pop("REF_forces")}
            image.calc = SinglePointCalculator(image, **results)
        ase.io.write(path, images)

    return dict.fromkeys(names, write)


def lammps_dump():
    box = "ITEM: BOX BOUNDS pp pp pp\n0 6\n0 6\n0 6\nITEM: ATOMS id type x y z fx fy fz\n"
    steps = (f"1 1 0 0 0 {at} 0 0\n2 2 {1 + at / 8} 0 0 {-at} 0 0\n" for at in range(8))
    return "".join(f"ITEM: TIMESTEP\n0\nITEM: NUMBER OF ATOMS\n2\n{box}{step}" for step in steps)


def gaussian_log():
    rule = " " + "-" * 69 + "\n"
    return "".join(
        f" Entering Gaussian System, Link 0=g16\n Input orientation:\n{rule} Center\n Number\n{rule}"
        f" 1 9 0 0.000000 0.000000 0.000000\n 2 1 0 {0.9 + at / 10:.6f} 0.000000 0.000000\n{rule}"
        f"{' >>>> Convergence criterion not met.' * (at == 2)}\n SCF Done:  E(RHF) =  -100.{at}   A.U. after 9 cycles\n"
        " Normal termination of Gaussian 16\n"
        for at in range(6)
    )


def vasp_runs():
    return {
        name.removeprefix("memory://job/"): text for name, text in STAGE_JOBS["atoms from VASP runs"]["inputs"].items()
    }


PLAIN = {"train.xyz": frames(120)}
THREE_SETS = {"valid_file": "valid.xyz", "test_file": "test.xyz"}
HEADS = {
    "train.xyz": frames(30, 0, "head=dft") + frames(30, 1, "head=cc", shift=2),
    "test.xyz": frames(6, 2, "head=cc"),
}
FURTHER = frames(
    24,
    keys='total_charge=1 total_spin=2 elec_temp=300 level=pbe dipole="1 0 0.5" config_forces_weight=2 charge=0',
    columns=":REF_magmom:R:3:site:I:1",
    stress=0.01,
)
SELECTION = {"stride": 2, "elements": ["C", "H"], "config_types": ["bulk", "gas", "absent"], "max_force": 0.9}
JOBS = {
    "defaults": (PLAIN, {}),
    "as MACE": (
        {"train.xyz": isolated_atoms() + frames(120), "test.xyz": frames(9, 1)},
        {"split": "mace", "num_process": 3, "test_file": "test.xyz", "compute_statistics": True, "seed": 7},
    ),
    "every format in small shards": (faulty(), EVERY_FORMAT | THREE_SETS | {"shard_size": "4kB"}),
    "reference engine": (faulty(), EVERY_FORMAT | THREE_SETS | STATISTICS | {"engine": "reference"}),
    "tuned parser": ({"train.xyz": frames(400, stress=0.01)}, {"split_by": "run", "format": "extxyz"}),
    "every drop": (faulty(), THREE_SETS | {"drop": EVERY_DROP, "shard_size": "2kB", "format": "extxyz"}),
    "leaks and near copies dropped": (
        {
            "train.xyz": trajectory(30),
            "valid.xyz": frames(5) + trajectory(36),
            "test.xyz": frames(3, 1) + trajectory(33),
        },
        THREE_SETS | {"drop": "near_copies,leaks", "format": "extxyz"},
    ),
    "drops after selection": (faulty(), {"drop": "overlaps,force_outliers,duplicates", "max_force": 150, "stride": 2}),
    "selection": (PLAIN, SELECTION | {"shard_size": "3kB", "shuffle": False, "valid_fraction": 0.3}),
    "stable by key": (PLAIN, {"split": "stable", "split_by": "run", "valid_fraction": 0.3, "shard_size": "5kB"}),
    "mace by file": (
        {f"run{at}.xyz": frames(15, at, shift=8 * (at == 2)) for at in range(5)},
        {"train_file": "run*.xyz", "split": "mace", "split_by": "@file", "config_type_weights": '{"gas": 2, "x": 3}'},
    ),
    "trajectory": ({"train.xyz": trajectory(200)}, {"valid_fraction": 0.3, "shard_size": "4kB", "format": "extxyz"}),
    "near copies and gradients": ({"train.xyz": trajectory(100, sign=-1)}, {"split": "mace"}),
    "fitted E0s": ({"train.xyz": frames(30, symbols="CHH")}, {"E0s": "average", "compute_statistics": True}),
    "placeholders": (placeholders(), {}),
    "lengths in Bohr": ({"train.xyz": frames(30, symbols="CCO", step=2.7, stress=30)}, {}),
    "converted units": (
        {"train.xyz": FURTHER},
        {"energy_unit": "kcal/mol", "length_unit": "Bohr", "forces_are_gradients": True, "stress_sign": "vasp"},
    ),
    "further labels": ({"train.xyz": FURTHER}, EVERY_FORMAT | {"keep_keys": ["theory=level", "site"]}),
    "unused keys": ({"train.xyz": frames(20), "more.xyz": frames(9, 1).replace("REF_f", "f")}, {"train_file": "*.xyz"}),
    "broken frames": (broken(), {"train_file": "*/train.*", "on_error": "skip", "shard_size": "2kB"}),
    "named heads": (HEADS, STATISTICS | {"head_names": ["dft", "cc"], "test_file": "test.xyz", "shard_size": "4kB"}),
    "train config": (
        HEADS | {"own.yaml": "max_num_epochs: 3\nheads: {dft: {E0s: foundation}, cc: {valid_file: test.xyz}}\n"},
        STATISTICS | {"train_config": "own.yaml", "format": ["extxyz", "aselmdb"]},
    ),
    "trajectories and databases": (
        through_ase("a.traj", "b.db", "c.aselmdb") | {"d.xyz": frames(9).replace("REF_", "")},
        ASE_KEYS | {"train_file": ["a.traj", "b.db", "c.aselmdb", "d.xyz"], "shard_size": "8kB", "format": "extxyz"},
    ),
    "trajectory by key": (through_ase("a.traj"), ASE_KEYS | {"train_file": "a.traj", "split_by": "run"}),
    "VASP": (vasp_runs(), ASE_KEYS | {"train_file": "*/*", "on_error": "skip", "valid_fraction": 0.3}),
    "Gaussian and LAMMPS": (
        {"hf.log": gaussian_log(), "md.dump": lammps_dump()},
        ASE_KEYS
        | {"train_file": ["hf.log", "md.dump"], "type_map": ["C", "O"], "energy_unit": "Ry", "drop": "unconverged"},
    ),
}


def rounded(text):
    """The last digits of a fit depend on the processor."""
    return re.sub(r"-?\d+\.\d{7,}(e-\d+)?", lambda number: f"{float(number[0]):.5f}", text)


def by_value(path):
    """For the files that a library lays out, whose bytes depend on its version."""
    file = open_frames(str(path))
    values = json.dumps([file[at] for at in range(len(file))], default=lambda array: array.tolist(), sort_keys=True)
    file.close()
    return values


@pytest.mark.parametrize("job", JOBS)
def test_the_output_is_as_pinned(job, tmp_path, monkeypatch):
    inputs, options = JOBS[job]
    monkeypatch.chdir(tmp_path)
    for name, content in inputs.items():
        (path := Path(name)).parent.mkdir(exist_ok=True)
        if callable(content):
            content(path)
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
    summary = json.loads(
        rounded(json.dumps(atoms(**{"train_file": "train.xyz"} | options, h5_prefix="out/", runner="inline")))
    )
    found = digests(summary, "out", tmp_path, items=(0, 5))

    stable = tmp_path / "stable"
    stable.mkdir()
    for section in Path("out/report.html").read_text().split("<h2>"):
        if plots := re.findall(r"(?s)<svg.*?</svg>", section):
            with (stable / ("funnel" if section.startswith("Steps<") else "plots")).open("a") as stream:
                stream.writelines(plots)
    for name in [name for name in found if name.startswith("file ")]:
        path = Path("out", name.removeprefix("file "))
        if path.suffix == ".aselmdb" or (path.suffix == ".h5" and options.get("engine") == "reference"):
            (stable / path.as_posix().replace("/", " ")).write_text(by_value(path))
            del found[name]
        elif path.name == "statistics.json":
            (stable / path.as_posix().replace("/", " ")).write_text(rounded(path.read_text()))
            del found[name]
    check(PINS, job, found | digests(summary, stable, tmp_path, items=()))
