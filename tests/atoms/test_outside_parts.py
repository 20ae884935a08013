"""A reader, a step, a check and a format of frames from another package, and a step from the user's own file."""

import json
import os
import subprocess
import sys
from pathlib import Path

import ase.io
import pytest

from flows.atoms import atoms
from helpers.molecules import molecules
from helpers.support import computed
from shardmill.errors import InputError

PARTS = '''
import json

import numpy as np
from ase import Atoms

from shardmill import authoring as mill


class Dimers(mill.FileReader):
    """A bond length and an energy on each line."""

    @classmethod
    def recognises(cls, name, head):
        return head().startswith(b"# dimers")

    def images(self, path):
        for length, energy in np.loadtxt(path):
            yield Atoms("H2", [[0, 0, 0], [0, 0, length]], info={"REF_energy": energy})


@mill.step(version=1)
class Stretched(mill.Measure):
    """Drop frames that reach too far along z."""

    max_z: float = 2.0

    def measure(self, batch):
        return {"z": np.maximum.reduceat(batch.positions[:, 2], batch.offsets[:-1])}


@mill.step(version=1)
class Unbound(mill.Check):
    """Frames with a positive energy."""

    def flags(self, columns, fit):
        return mill.Flags(columns["energy_per_atom"] > 0, columns["energy_per_atom"])


class JsonFrames(mill.FrameFormat):
    """A JSON list of frames in each shard."""

    file_name = "{set}_json/{stem}_{number}.frames"

    @classmethod
    def write(cls, path, chunks, set_size, engine):
        frames = [vars(frame) for chunk in chunks for frame in mill.structures(chunk, cls.keys)]
        path.write_text(json.dumps(frames, default=np.ndarray.tolist))

    def __len__(self):
        with open(self.url) as file:
            return len(json.load(file))

    def frame(self, index):
        with open(self.url) as file:
            values = json.load(file)[index]
        arrays = {name: np.array(values[name]) for name in ("numbers", "positions", "cell", "pbc")}
        return mill.as_stored(mill.Structure(**values | arrays), self.keys)
'''
ENTRY_POINTS = """
[shardmill.frame_readers]
dimers = other_parts:Dimers
[shardmill.frame_steps]
stretched = other_parts:Stretched
[shardmill.frame_checks]
unbound = other_parts:Unbound
[shardmill.frame_formats]
json = other_parts:JsonFrames
"""
# One process runs all the commands, since each would take seconds to start.
COMMANDS = """
import contextlib, json, sys
from shardmill.cli.commands import run_command

outputs = []
for command in sys.argv[1:]:
    name, *arguments = command.split()
    with open("printed", "w") as output, contextlib.redirect_stdout(output):
        try:
            run_command(name, arguments)
        except SystemExit as end:
            assert not end.code, command
    outputs.append(" ".join(open("printed").read().split()))
print(json.dumps(outputs))
"""
OWN_STEP = '''
from shardmill import authoring as mill


@mill.step(version=1)
class Size(mill.Measure):
    """Drop frames with many atoms."""

    max_atoms: int = 100

    def measure(self, batch: mill.Frames) -> mill.Columns:
        return {"atoms": batch.atoms}
'''


def test_parts_from_another_package(tmp_path):
    (package := tmp_path / "site/other_parts-1.0.dist-info").mkdir(parents=True)
    (package / "METADATA").write_text("Metadata-Version: 2.1\nName: other-parts\nVersion: 1.0\n")
    (package / "entry_points.txt").write_text(ENTRY_POINTS)
    (tmp_path / "site/other_parts.py").write_text(PARTS)
    (tmp_path / "scan.txt").write_text("# dimers\n" + "".join(f"{0.6 + at / 8} {at - 9.5}\n" for at in range(12)))
    run = "atoms --train_file scan.txt --h5_prefix out/ --format json --steps stretched,max_z=1.9 --runner inline"
    commands = ["atoms --help", f"{run} --split mace --shuffle False --json", "verify out", "inspect out --item 0"]
    path = os.pathsep.join([str(tmp_path / "site"), os.environ.get("PYTHONPATH", "")])
    done = subprocess.run(
        [sys.executable, "-c", COMMANDS, *commands],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": path},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    help_text, summary, verified, item = json.loads(done.stdout)

    for line in "A bond length and an energy", "Drop frames that reach too far", "A JSON list of frames":
        assert line in help_text
    assert json.loads(summary)["counts"] == {"read": 12, "kept": 11, "dropped": {"stretched": 1}}
    assert (tmp_path / "out/dropped_stretched.tsv").read_text().endswith("scan.txt\t12\n")
    assert (tmp_path / "out/flagged.tsv").read_text().endswith("scan.txt\t11\tunbound\t0.25\n")
    report = (tmp_path / "out/report.html").read_text()
    assert "Drop frames that reach too far" in report
    assert "Flagged as unbound: 1 frame" in report
    assert len(json.loads((tmp_path / "out/train_json/train_0.frames").read_text())) == 10
    assert "out" in verified
    assert "scan.txt, frame" in item
    assert "formula H2" in item


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("own.py").write_text(OWN_STEP)
    ase.io.write("train.xyz", molecules(12, symbols="CH") + molecules(8, 1, symbols="CHH") + molecules(4, 2, "CHHH"))
    return lambda *steps, **options: atoms(
        train_file="train.xyz", h5_prefix="out/", shard_size="2kB", runner="inline", steps=list(steps), **options
    )


def test_a_users_step_drops_frames_and_a_new_threshold_measures_nothing(run):
    summary = run("own:Size,max_atoms=3")
    assert summary["counts"]["dropped"] == {"size": 4}
    assert computed(summary)["measure"] == computed(summary)["parse"] > 1
    assert [row.split("\t")[1] for row in Path("out/dropped_size.tsv").read_text().splitlines()[1:]] == [
        "21",
        "22",
        "23",
        "24",
    ]
    summary = run("own:Size,max_atoms=2", stride=2)
    assert summary["counts"]["dropped"] == {"stride": 12, "size": 6}
    assert computed(summary).keys().isdisjoint({"parse", "measure"})


def test_our_own_steps_can_be_named_too(run):
    assert run("stride,every=3", "overlaps")["counts"]["dropped"] == {"stride": 16}
    assert Path("out/dropped_overlaps.tsv").read_text() == "file\tframe\n"


def test_a_step_that_leaves_nothing_or_fails_is_bad_input(run):
    with pytest.raises(InputError, match="--steps own:Size,max_atoms=1 drops every frame of --train_file"):
        run("own:Size,max_atoms=1")
    Path("own.py").write_text(OWN_STEP.replace("batch.atoms", "batch.atomz"))
    with pytest.raises(InputError, match=r"own:Size raised AttributeError.*own.py, line 12"):
        run("own:Size")
