"""Large trajectories and ASE databases as input."""

import sys
from pathlib import Path

import ase.db
import ase.io
import numpy as np
import pytest
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator
from ase.constraints import FixAtoms

import shardmill
from helpers.support import computed, data_files, gzipped
from shardmill.errors import InputError
from shardmill.storage import files

KEYS = {"energy_key": "energy", "forces_key": "forces", "keep_keys": ["run"]}
each_format = pytest.mark.parametrize("name", ["in.traj", "in.db", "in.aselmdb"])


def write(name, numbers, broken=None):
    """Appends. The first 30 frames are alike, so that a trajectory stores their elements only once."""
    for number in numbers:
        rng, size = np.random.default_rng(number), 3 if number < 30 else 2 + number % 4
        atoms = Atoms([1 + size] * size, rng.uniform(0, 9, (size, 3)), cell=[9] * 3, pbc=size > 2)
        atoms.set_constraint(FixAtoms([0]))
        energy = np.inf if number == broken else -float(number)
        atoms.calc = SinglePointCalculator(atoms, energy=energy, forces=rng.normal(size=(size, 3)))
        if name.endswith(".traj"):
            atoms.info["run"] = number // 4
            with ase.io.Trajectory(name, "a") as trajectory:
                trajectory.write(atoms)
        else:
            with ase.db.connect(name) as database:
                database.write(atoms, run=number // 4)


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(name, out="out", **options):
        fixed = {"shard_size": "4kB", "num_process": 1, "runner": "inline", "format": ["extxyz"], **KEYS}
        return shardmill.run("atoms", train_file=name, h5_prefix=f"{out}/", **fixed | options)

    return run


@each_format
def test_ranges_give_what_the_whole_file_gives(run, name):
    write(name, range(60))
    if not name.endswith(".traj"):
        with ase.db.connect(name) as database:
            database.delete([1, 7, 60])
    remote = f"memory://{Path.cwd().name}/{name}.gz"
    files.write_bytes(remote, gzipped(Path(name).read_bytes()))
    assert computed(run(name, "whole", shard_size="64MB", split_by="run"))["parse"] == 1
    for out, source in {"cut": name, "remote": remote}.items():
        assert computed(run(source, out, split_by="run"))["parse"] > 3
        assert data_files(out) == data_files("whole")
    for item in range(0, 50, 7):
        assert shardmill.inspect("cut", item=item)["source"] == shardmill.inspect("whole", item=item)["source"] != []


@each_format
def test_appended_frames_leave_the_earlier_ranges_cached(run, name):
    write(name, range(50))
    ranges = computed(run(name))["parse"]
    assert computed(run(name)) == {}
    write(name, [50])
    summary = run(name)
    assert summary["counts"]["kept"] == 51
    assert computed(summary)["parse"] == 1 < ranges


@each_format
def test_a_broken_frame_is_counted_from_the_start_of_its_file(run, name):
    write(name, range(50), broken=44)
    with pytest.raises(InputError, match=f"{name}, frame 45: energy holds"):
        run(name)
    summary = run(name, on_error="skip")
    assert summary["counts"]["dropped"] == {"not_finite": 1}
    assert any(f"{name}, frame 45. " in warning for warning in summary["warnings"])


@each_format
@pytest.mark.parametrize("shard_size", ["4kB", "64MB"])
def test_half_a_file_is_an_error(run, name, shard_size):
    write(name, range(50))
    Path(name).write_bytes(Path(name).read_bytes()[: Path(name).stat().st_size // 2])
    with pytest.raises(InputError, match=f"{name}: ASE cannot read it"):
        run(name, shard_size=shard_size)


def test_a_stride_runs_on_through_the_ranges(run):
    write("in.traj", range(60))
    run("in.traj", "whole", shard_size="64MB", stride=7)
    assert run("in.traj", stride=7)["counts"]["kept"] == 9
    assert data_files("out") == data_files("whole")


def test_the_lock_file_of_a_database_is_not_input(run):
    Path("in").mkdir()
    write("in/a.aselmdb", range(20))
    assert Path("in/a.aselmdb-lock").exists()
    assert run("in")["counts"]["kept"] == 20


@pytest.mark.parametrize("module", ["lmdb", "ase_db_backends"])
def test_without_the_lmdb_extra_the_error_names_it(run, monkeypatch, module):
    write("in.aselmdb", range(20))
    write("in.traj", range(20))
    run("in.traj", "made", format=["aselmdb"])
    monkeypatch.setitem(sys.modules, module, None)
    for attempt in (
        lambda: run("in.aselmdb", shard_size="64MB"),
        lambda: run("in.traj", format=["hdf5", "aselmdb"]),
        lambda: shardmill.verify("made"),
        lambda: shardmill.inspect("made", item=0),
    ):
        with pytest.raises(InputError, match=r"needs LMDB support.*`lmdb` extra"):
            attempt()
    assert not Path("out/.shardmill/cache/parse").exists()
