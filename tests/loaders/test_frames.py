import shutil
import subprocess
import sys

import ase.io
import numpy as np
import psutil
import pytest
import torch
from ase.stress import voigt_6_to_full_3x3_stress

from helpers.jobs import run_inline
from helpers.support import write_lines
from shardmill.errors import InputError
from shardmill.formats.mace_hdf5 import ShardFile
from shardmill.loaders import AtomFrames, FrameCollator, frames

HEADER = "Properties=species:S:1:pos:R:3"
MIXED = [
    "2",
    f'{HEADER}:REF_forces:R:3 REF_energy=-1.5 REF_stress="1 2 3 4 5 6" config_energy_weight=2 config_type=bulk '
    'Lattice="4 0 0 0 5 0 0 0 6"',
    "H 0 0 0 1 2 3",
    "O 0 0 1 4 5 6",
    "3",
    f'{HEADER} REF_energy=-7 REF_stress="1 0 0 0 2 0 0 0 3" dipole="1 2 3" total_charge=-1',
    *(f"C 0 0 {z}" for z in (0, 1.5, 3)),
]


def test_the_splits_hold_each_frame_of_the_input_once(outputs):
    expected = {atoms.info["REF_energy"]: atoms for atoms in ase.io.read(outputs / "in/train.xyz", ":")}
    for frame in [*AtomFrames(outputs / "atoms"), *AtomFrames(outputs / "atoms", "val")]:
        atoms = expected.pop(frame["properties"]["energy"])
        assert (frame["atomic_numbers"] == atoms.numbers).all()
        assert (frame["positions"] == atoms.positions).all()
    assert not expected


def test_shards_come_in_numeric_order_with_few_open_at_once(outputs, monkeypatch, tmp_path):
    monkeypatch.setattr(frames, "MOST_OPEN_SHARDS", 3)
    # Without a manifest, as MACE writes them.
    shutil.copytree(outputs / "atoms/train", tmp_path / "train")
    dataset = AtomFrames(tmp_path)
    energies = [frame["properties"]["energy"] for frame in dataset]
    assert sum(file.path.startswith(str(tmp_path)) for file in psutil.Process().open_files()) == 3
    shards = [ShardFile(str(tmp_path / f"train/train_{number}.h5")) for number in range(12)]
    assert energies == [frame["properties"]["energy"] for shard in shards for frame in shard]


def test_a_batch_evens_out_shapes_and_gives_absent_labels_no_weight(tmp_path):
    path = write_lines(tmp_path / "mixed.xyz", MIXED)
    job = {"train_file": path, "valid_file": path, "test_file": path, "shuffle": False}
    run_inline("atoms", job, tmp_path / "out", h5_prefix=f"{tmp_path}/run_")
    batch = FrameCollator(torch.float32)(list(AtomFrames(tmp_path / "run_")))
    expected = {
        "atomic_numbers": [1, 8, 6, 6, 6],
        "batch": [0, 0, 1, 1, 1],
        "ptr": [0, 2, 5],
        "pbc": [[True] * 3, [False] * 3],
        "cell": [np.diag([4, 5, 6]).tolist(), [[0] * 3] * 3],
        "energy": [-1.5, -7],
        "energy_weight": [2, 1],
        "forces": [[1, 2, 3], [4, 5, 6], *[[0] * 3] * 3],
        "forces_weight": [1, 0],
        "stress": [voigt_6_to_full_3x3_stress(range(1, 7)).tolist(), np.diag([1, 2, 3]).tolist()],
        "dipole": [[0, 0, 0], [1, 2, 3]],
        "dipole_weight": [[0, 0, 0], [1, 1, 1]],
        "total_charge": [0, -1],
        "charges": [0] * 5,
    }
    assert {name: batch[name].tolist() for name in expected} == expected
    assert (batch["positions"].dtype, batch["config_type"]) == (torch.float32, ["bulk", "Default"])
    assert [len(AtomFrames(tmp_path / "run_", split)) for split in ("test", "test/bulk")] == [2, 1]


def test_a_missing_or_damaged_shard_is_named(outputs, tmp_path):
    copy = shutil.copytree(outputs / "atoms", tmp_path / "copy")
    with pytest.raises(InputError, match=r"copy/test has no frames\. The splits are train, val\."):
        AtomFrames(copy, "test")
    (copy / "train/train_3.h5").write_bytes(b"not HDF5")
    with pytest.raises(InputError, match=r"train_3\.h5: not a readable MACE shard"):
        AtomFrames(copy)
    (copy / "train/train_3.h5").unlink()
    with pytest.raises(InputError, match=r"train_3\.h5 is missing"):
        AtomFrames(copy)


def test_a_process_ends_cleanly_with_a_remote_shard_in_use(outputs):
    script = """
import sys, threading, time, fsspec
from shardmill.loaders import AtomFrames
fsspec.filesystem("memory").put(sys.argv[1], "/atoms", recursive=True)
dataset = AtomFrames("memory://atoms")
dataset[0]
# The thread keeps the dataset alive past the interpreter's end.
threading.Thread(target=lambda held: time.sleep(600), args=[dataset], daemon=True).start()
"""
    assert subprocess.run([sys.executable, "-c", script, outputs / "atoms"], timeout=120).returncode == 0
