"""The atoms flow beside the real mace_prepare_data, and in front of the real mace_run_train."""

import ast
import json
import subprocess

import numpy as np
import pytest

from flows.atoms import atoms
from helpers.mace import exactly, frames_in, python
from helpers.support import ROOT, flags, summary_of

LITERAL = {"energy_key": "energy", "forces_key": "forces", "E0s": "average"}
JOBS = {
    "3bpa_train_300K": LITERAL,
    "eth_meth": LITERAL | {"config_type_weights": '{"methanol": 2.5}', "seed": 7, "valid_fraction": 0.25},
    "solvent_xtb_train_200": {"energy_key": "energy_xtb", "forces_key": "forces_xtb", "shuffle": False},
    "carbon_100": {"energy_key": "energy", "forces_key": "force", "virials_key": "virial", "E0s": "{6: -148.0}"},
    "qm9_100": {"energy_key": "U0", "E0s": "average", "r_max": 2.0},
    "janus_mlip_train": {"energy_key": "dft_energy", "forces_key": "dft_forces", "stress_key": "dft_stress"},
}
WITH_TEST_SETS = ("solvent_xtb_train_200", "carbon_100")
PREPARE_EACH = """
import json, sys
from mace.cli.preprocess_data import main
for arguments in json.loads(sys.argv[1]):
    sys.argv[1:] = arguments
    main()
"""


def job(name, shared_data, folder):
    file = shared_data / f"xyz/{name}.xyz"
    tests = {"test_file": file} if name in WITH_TEST_SETS else {}
    return JOBS[name] | tests | {"train_file": file, "h5_prefix": f"{folder}/", "work_dir": folder}


@pytest.fixture(scope="module")
def by_mace(shared_data, tmp_path_factory):
    root = tmp_path_factory.mktemp("mace")
    for name in JOBS:
        (root / name).mkdir()
    jobs = [
        [*flags(job(name, shared_data, root / name)), "--num_process", "1", "--compute_statistics"] for name in JOBS
    ]
    python("-c", PREPARE_EACH, json.dumps(jobs))
    return root


@pytest.mark.outside
def test_frames_and_statistics_equal_maces_on_every_public_file(by_mace, shared_data, tmp_path):
    for name in JOBS:
        ours, theirs = tmp_path / name, by_mace / name
        atoms(
            **job(name, shared_data, ours), split="mace", compute_statistics=True, runner="inline", shard_size="300kB"
        )
        train = frames_in(theirs / "train")
        assert exactly(frames_in(ours / "train")) == exactly(train), name
        assert exactly(frames_in(ours / "val")) == exactly(frames_in(theirs / "val")), name
        sets = {path.name.removesuffix("__0.h5") for path in theirs.glob("test/*")}
        assert {path.name for path in ours.glob("test/*")} == sets
        for each in sets:
            assert exactly(frames_in(ours / "test" / each)) == exactly(frames_in(theirs / "test", f"{each}__0.h5"))
        indices = [[path.read_text() for path in side.glob("valid_indices_*")] for side in (ours, theirs)]
        assert indices[0] == indices[1]

        found, expected = (json.loads((side / "statistics.json").read_text()) for side in (ours, theirs))
        assert list(found) == list(expected)
        energies = eval(expected["atomic_energies"], {"np": np})
        assert ast.literal_eval(found["atomic_energies"]) == pytest.approx(energies, rel=1e-8)
        assert (found["atomic_numbers"], found["r_max"]) == (expected["atomic_numbers"], expected["r_max"])
        for key in ("std", "avg_num_neighbors"):
            assert found[key] == pytest.approx(expected[key], rel=1e-5), (name, key)
        scale = np.mean([abs(frame["properties/energy"]) / len(frame["positions"]) for frame in train])
        assert found["mean"] == pytest.approx(expected["mean"], abs=1e-6 * scale), name


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    python(ROOT / "examples/atoms/make_structures.py", folder / "demo-output/structures")
    summary_of("atoms", "--config", ROOT / "examples/atoms/job.yaml", "--num_process", 2, cwd=folder)
    return folder / "demo-output"


@pytest.mark.outside
def test_mace_trains_on_the_output(demo, tmp_path):
    output = demo / "atoms"
    options = {
        "train_file": output / "train",
        "valid_file": output / "val",
        "statistics_file": output / "statistics.json",
        "test_dir": output / "test",
        "multi_processed_test": "True",
        "name": "tiny",
        "max_num_epochs": 1,
        "hidden_irreps": "4x0e",
        "max_ell": 1,
        "correlation": 2,
        "r_max": 4.5,
        "device": "cpu",
        "plot": False,
    }
    log = python("-m", "mace.cli.run_train", *flags(options), cwd=tmp_path)
    assert "Using statistics json file" in log
    assert "Default_alloy" in log
    assert "Default_copper" in log
    assert "nan" not in log.rpartition("Error-table on TRAIN and VALID")[2].lower().split()
    assert list(tmp_path.glob("tiny*.model"))


@pytest.mark.outside
def test_h5diff_finds_the_engines_equal(demo, tmp_path):
    files = {"train_file": demo / "structures/train.xyz", "h5_prefix": f"{tmp_path}/"}
    atoms(**files, num_process=2, engine="reference", runner="inline")
    ours = demo / "atoms/train/train_0.h5"
    assert subprocess.run(["h5diff", ours, tmp_path / "train/train_0.h5"]).returncode == 0
    assert subprocess.run(["h5diff", "-q", ours, tmp_path / "train/train_1.h5"]).returncode == 1
    assert "config_40" in subprocess.run(["h5dump", ours], capture_output=True, text=True, check=True).stdout


def test_neither_torch_nor_mace_is_imported(demo, tmp_path):
    call = f"atoms(train_file='{demo}/structures/train.xyz', compute_statistics=True, runner='inline')"
    check = "import sys; print(sorted({'torch', 'mace', 'numpy'} & sys.modules.keys()))"
    assert python("-c", f"from flows.atoms import atoms; {call}; {check}", cwd=tmp_path) == "['numpy']\n"
