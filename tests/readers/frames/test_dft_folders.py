"""Folders of DFT runs, made from the real output of VASP 5.3 and 6.3 that ASE ships for its own tests."""

import re
from pathlib import Path

import ase.db
import ase.io
import numpy as np
import pytest
from ase import Atoms

from flows.atoms import atoms
from helpers.mace import exactly, frames_in
from helpers.support import computed, gzipped, snapshot, summary_of
from shardmill.atoms import inputs
from shardmill.errors import InputError
from shardmill.readers.frames.vasp import unconverged_steps

SHIPPED = Path(ase.__file__).parent / "test/testdata/vasp"
REACHED = "aborting loop because EDIFF is reached"


def outcar(*last_changes, nelm=63, verdict=REACHED):
    """An ionic step of 63 iterations for each last change of energy. EDIFF is 1e-4."""
    text = (SHIPPED / "OUTCAR_example_1").read_text().replace("NELM   =    120", f"NELM   = {nelm:6}")
    start, stop = text.rindex("\n", 0, text.index("- Iteration")), text.index("General timing")
    steps = [text[start:stop].replace(" 0.5969621E-05", change).replace(REACHED, verdict) for change in last_changes]
    return text[:start] + "".join(steps) + text[stop:]


def vasprun(*last_energies, nelm=9):
    """An ionic step of 9 iterations for each last energy. The one before it is -20.24695945, and EDIFF is 1e-4."""
    text = (SHIPPED / "vasprun_pstress.xml").read_text().replace('"NELM">    60', f'"NELM"> {nelm}')
    start, stop = text.index("<calculation>"), text.index("</calculation>") + len("</calculation>")
    return text[:start] + "".join(text[start:stop].replace("-20.24695937", e) for e in last_energies) + text[stop:]


GOOD, BAD = "-20.24695937", "-20.49695945"


def write(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)


def table(name):
    rows = Path(f"out/{name}.tsv").read_text().replace(f"{Path.cwd()}/", "").splitlines()
    return [tuple(row.split("\t")) for row in rows[1:]]


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    given = {"train_file": "runs/*/*", "h5_prefix": "out/", "runner": "inline", "valid_fraction": 0.3}
    # The steps of these runs all have one structure.
    given["split"] = "mace"
    return lambda **options: atoms(**given | {"energy_key": "energy", "forces_key": "forces"} | options)


@pytest.mark.parametrize(
    ("kind", "text", "expected"),
    [
        ("vasp-out", outcar(" 0.1E-05", "-0.25E+00", " 0.1E-05"), {1: 0.25}),
        ("vasp-out", outcar("-0.25E+00", nelm=64), {}),
        (
            "vasp-out",
            outcar("-0.25E+00", nelm=64, verdict="aborting loop EDIFF was not reached (unconverged)"),
            {0: 0.25},
        ),
        ("vasp-out", outcar("-0.25E+00", nelm=64) + outcar("-0.25E+00"), {1: 0.25}),
        ("vasp-out", outcar("**************"), {0: 1e30}),
        ("vasp-out", outcar("-0.25E+00").replace("\n", "\r\n"), {0: 0.25}),
        ("vasp-xml", vasprun(GOOD, BAD, GOOD), {1: 0.25}),
        ("vasp-xml", vasprun(BAD, nelm=10), {}),
        ("vasp-xml", vasprun(BAD, nelm=10).replace('"NELMGW"', '"NELM"'), {}),
        ("vasp-xml", (SHIPPED / "vasprun_dfpt.xml").read_text().replace('"NELM">   100', '"NELM"> 20'), {}),
    ],
    ids=["5", "early", "6", "joined", "stars", "crlf", "xml", "xml early", "second NELM", "linear response"],
)
def test_which_steps_are_unconverged(kind, text, expected):
    assert unconverged_steps(kind, text.encode()) == pytest.approx(expected)


@pytest.mark.parametrize("shard_size", ["32MB", "1kB"])
def test_unconverged_frames_are_found_listed_and_dropped(run, shard_size):
    write("runs/a/vasprun.xml", vasprun(GOOD, GOOD, GOOD)[:-9000])
    write("runs/b/OUTCAR.gz", gzipped(outcar(" 0.1E-05", " 0.2E-02").encode()))
    write("runs/c/vasprun.xml", vasprun(GOOD, GOOD, BAD, GOOD))
    options = {"on_error": "skip", "shard_size": shard_size, "num_process": 1}
    [finding] = [text for text in run(**options)["findings"] if "SCF" in text]
    assert re.search(
        r"2 frames\. The first is at \S*runs/b/OUTCAR\.gz, frame 2, .*0\.002 eV.*--drop unconverged", finding
    )
    listed = [row for row in table("flagged") if row[2] == "unconverged"]
    assert listed == [
        ("runs/c/vasprun.xml", "3", "unconverged", "0.25"),
        ("runs/b/OUTCAR.gz", "2", "unconverged", "0.002"),
    ]

    summary = run(**options, drop=["unconverged"])
    assert summary["counts"] == {"read": 9, "kept": 6, "dropped": {"cut_short": 1, "unconverged": 2}}
    assert table("dropped_unconverged") == [("runs/b/OUTCAR.gz", "2"), ("runs/c/vasprun.xml", "3")]
    assert "parse" not in computed(summary)
    assert not any("SCF" in text for text in summary["findings"])


BROKEN = {
    "empty": ("vasprun.xml", b"", {"cut_short": 1}, 0),
    "header only": ("OUTCAR", outcar("0")[:9000], {"unreadable": 1}, 0),
    "cut in the first step": ("OUTCAR", outcar("0")[:60000], {"cut_short": 1}, 0),
    "xml cut in the first step": ("vasprun.xml", vasprun(GOOD)[:-9000], {"cut_short": 1}, 0),
    "stars in a step": ("vasprun.xml", vasprun(GOOD, "*****", GOOD), {"unreadable": 2}, 1),
    "cut archive": ("OUTCAR.gz", gzipped(outcar("0").encode())[:3000], {"unreadable": 1}, 0),
    "not a trajectory": ("md.traj", b"- of UlmASE-Trajectory" + bytes(range(256)) * 300, {"unreadable": 1}, 0),
    "unknown format": ("slurm-1.log2", "killed\n", {"unreadable": 1}, 0),
}


@pytest.mark.parametrize("shard_size", ["32MB", "50kB"])
@pytest.mark.parametrize("case", BROKEN)
def test_a_broken_file_is_an_error_or_is_counted(run, case, shard_size):
    name, content, dropped, saved = BROKEN[case]
    for folder in "ac":
        write(f"runs/{folder}/vasprun.xml", vasprun(GOOD, GOOD))
    run()
    before = snapshot("out")
    write(f"runs/b/{name}", content)
    options = {"train_file": sorted(map(str, Path("runs").glob("*/*"))), "shard_size": shard_size}
    with pytest.raises(InputError, match=f"runs/b/{name}"):
        run(**options)
    assert snapshot("out") == before
    summary = run(**options, on_error="skip", compute_statistics=True, E0s="average")
    assert summary["counts"] == {"read": 4 + saved + sum(dropped.values()), "kept": 4 + saved, "dropped": dropped}
    assert re.search(rf"The first is at \S*runs/b/{name}, frame {saved + 1}\.", " ".join(summary["warnings"]))


@pytest.mark.parametrize("encoding", ["latin-1", "utf-8", "utf-8-sig"])
def test_a_title_in_any_encoding(run, encoding):
    write("runs/a/OUTCAR", outcar("0", "0").replace("SYSTEM =", "SYSTEM = 5 Å", 1).encode(encoding))
    write("runs/b/vasprun.xml", vasprun(GOOD, GOOD).replace('"SYSTEM">', '"SYSTEM">5 Å', 1).encode(encoding))
    assert not any(path.read_bytes().isascii() for path in Path("runs").glob("*/*"))
    assert run()["counts"]["kept"] == 4


def test_nothing_but_broken_files(run):
    write("runs/a/OUTCAR", "")
    write("runs/b/OUTCAR", "killed")
    with pytest.raises(InputError, match="every frame is broken"):
        run(on_error="skip")


def small_runs(count):
    rng = np.random.default_rng(0)
    for number in range(count):
        steps = [Atoms("H2", [[0, 0, 0], [0, 0, rng.uniform(0.7, 0.8)]]) for _ in range(1 + number % 3)]
        for step in steps:
            step.info = {"energy": rng.normal(), "run": number}
        Path(f"runs/{number:02}").mkdir(parents=True)
        if number % 4:
            ase.io.write(f"runs/{number:02}/h{number}.traj", steps)
        else:
            for step in steps:
                ase.db.connect(f"runs/{number:02}/h{number}.db").write(step, data=step.info)


def test_small_files_share_a_task_and_give_the_same_output(run, monkeypatch):
    small_runs(12)
    write("runs/05/h5.traj", "broken")
    write("runs/09/h9.traj", "broken")
    options = {"on_error": "skip", "split_by": "run", "stride": 2}
    outputs = []
    for files_per_shard, shards in (256, 1), (5, 3), (1, 12):
        monkeypatch.setattr(inputs, "FILES_PER_SHARD", files_per_shard)
        summary = run(**options)
        assert sum(summary["stages"]["parse"].values()) == shards
        frames = exactly(frames_in("out/train")), exactly(frames_in("out/val"))
        outputs.append((frames, summary["counts"], summary["warnings"]))
    assert outputs[0] == outputs[1] == outputs[2]
    assert re.search(r"these files: \S*05/h5\.traj, \S*09/h9\.traj\.", " ".join(summary["warnings"]))


def test_errors_name_the_file_and_frame_within_a_shared_task(run):
    small_runs(4)
    thin = Atoms("H", cell=[0.01] * 3, pbc=True, info={"energy": 1.0})
    ase.io.write("runs/03/h3.traj", [Atoms("H", info={"energy": 1.0, "run": 3}), thin])
    with pytest.raises(InputError, match=r"03/h3\.traj, frame 2: the frame has no run"):
        run(split_by="run")
    with pytest.raises(InputError, match=r"03/h3\.traj, frame 2: "):
        run(compute_statistics=True, E0s="average")


def test_unit_options_reach_only_the_files_without_units_of_their_own(run):
    write("runs/a/vasprun.xml", vasprun(GOOD, GOOD))
    ase.io.write("runs/a/z.traj", [Atoms("H2", [[0, 0, 0], [0, 0, 0.7]], info={"energy": -1.0})] * 2)
    summary = run(train_file=["runs/a/vasprun.xml", "runs/a/z.traj"], energy_unit="Hartree")
    energies = sorted(frame["properties/energy"] for name in ("train", "val") for frame in frames_in(f"out/{name}"))
    assert energies == pytest.approx([-27.211386] * 2 + [ase.io.read("runs/a/vasprun.xml").get_total_energy()] * 2)
    assert re.search(r"do not apply to \S*vasprun\.xml", " ".join(summary["warnings"]))


def test_the_command_on_worker_processes(run, tmp_path):
    write("runs/a/vasprun.xml", vasprun(GOOD, BAD, GOOD, GOOD))
    write("runs/b/vasprun.xml", "")
    flags = "--energy_key energy --forces_key forces --on_error skip --drop unconverged --split mace --workers 1"
    summary = summary_of(
        "atoms", "--train_file", "runs/**/vasprun.xml", "--h5_prefix", "out/", *flags.split(), cwd=tmp_path
    )
    assert summary["counts"] == {"read": 5, "kept": 3, "dropped": {"cut_short": 1, "unconverged": 1}}


@pytest.mark.parametrize("shard_size", ["32MB", "50kB"])
def test_every_skipped_frame_is_listed(run, shard_size):
    for number in range(3):
        write(f"runs/good{number}/vasprun.xml", vasprun(GOOD, GOOD))
    assert "broken" not in str(run(on_error="skip")["warnings"])
    assert not Path("out/dropped_broken.tsv").exists()
    whole = vasprun(GOOD, GOOD, GOOD)
    write("runs/cut/vasprun.xml", whole[: whole.rindex("</calculation>")])
    for number in range(25):
        write(f"runs/never_started_{number:02}/vasprun.xml", "")
    summary = run(on_error="skip", shard_size=shard_size)
    empty = [(f"runs/never_started_{number:02}/vasprun.xml", "1") for number in range(25)]
    assert table("dropped_broken") == [("runs/cut/vasprun.xml", "3"), *empty]
    assert "dropped_broken.tsv" in str(summary["warnings"])
    run(train_file="runs/good*/*")
    assert not Path("out/dropped_broken.tsv").exists()


def test_a_run_that_is_cut_off_in_its_first_step_is_called_so(run):
    write("runs/a/vasprun.xml", vasprun(GOOD).partition("</calculation>")[0])
    with pytest.raises(InputError, match=r"a/vasprun.xml: the XML breaks at line \d+"):
        run()


def test_a_whole_folder_needs_no_flag_and_gives_each_step_once(run):
    write("runs/a/OUTCAR", outcar(" 0.1E-05"))
    write("runs/a/vasprun.xml", vasprun(GOOD, GOOD))
    write("runs/b/OUTCAR.gz", gzipped(outcar(" 0.1E-05").encode()))
    for name in ("a/INCAR", "a/WAVECAR", "b/POSCAR", "b/slurm-1.out", "c/INCAR", "submit.sh"):
        write(f"runs/{name}", "ENCUT = 400\n")
    summary = atoms(train_file="runs", h5_prefix="out/", runner="inline", valid_fraction=0, shuffle=False)
    expected = [*ase.io.read("runs/a/vasprun.xml", ":"), ase.io.read("runs/a/OUTCAR")]
    for frame, step in zip(frames_in("out/train"), expected, strict=True):
        assert frame["properties/energy"] == step.get_potential_energy(force_consistent=True)
        assert frame["properties/forces"].tolist() == step.get_forces(apply_constraint=False).tolist()
        assert frame["properties/stress"].tolist() == step.get_stress().tolist()
    assert re.search(r"left out: .*INCAR.*No output of a run was found in: \S*runs/c\.", str(summary["warnings"]))


def test_dropping_unconverged_steps_from_xyz_warns_that_none_can_be_found(run):
    write("runs/a/vasprun.xml", vasprun(GOOD, BAD, GOOD))
    ase.io.write("converted.xyz", ase.io.read("runs/a/vasprun.xml", ":"))
    assert "has no effect" not in str(run(drop="unconverged")["warnings"])
    assert "--drop unconverged has no effect" in str(run(train_file="converted.xyz", drop="unconverged")["warnings"])


def test_born_charges_are_not_offered_as_charges(run):
    write("runs/a/vasprun.xml", (SHIPPED / "vasprun_dfpt.xml").read_bytes())
    write("runs/b/vasprun.xml", vasprun(GOOD))
    assert "--charges_key" not in str(run()["warnings"])


def test_an_extension_in_capitals(run):
    write("runs/a/vasprun.XML", vasprun(GOOD, BAD, GOOD))
    assert run(drop="unconverged")["counts"] == {"read": 3, "kept": 2, "dropped": {"unconverged": 1}}
