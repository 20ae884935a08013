"""The direct HDF5 writer equals h5py, and the library reads and edits what it writes."""

import pickle
import subprocess
from itertools import pairwise

import h5py
import numpy as np
import pytest

from helpers.mace import datasets, exactly, frames_in
from helpers.random_frames import random_frames
from shardmill.errors import InputError
from shardmill.formats.mace_hdf5 import ShardFile, direct


def written(folder, frames, engine="auto", cuts=(), drop_last=False):
    folder.mkdir(exist_ok=True)
    chunks = (frames.take(np.arange(*span)) for span in pairwise([0, *cuts, len(frames)]))
    ShardFile.write(folder / "shard_0.h5", chunks, 2 + drop_last, engine)
    return folder / "shard_0.h5"


@pytest.mark.parametrize("seed", range(4))
def test_the_engines_are_equal_in_value(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(direct, "BLOCK_FRAMES", 7)
    frames = random_frames(seed, [1, 20_000, *np.random.default_rng(seed).integers(1, 40, 10 * seed)])
    for engine in ("auto", "reference"):
        written(tmp_path / engine, frames, engine, drop_last=seed % 2 == 1)
    assert exactly(frames_in(tmp_path / "auto")) == exactly(frames_in(tmp_path / "reference"))


def test_the_bytes_do_not_depend_on_the_chunks(tmp_path):
    frames = random_frames(0, [3] * 4500 + [70_000, 5])
    assert written(tmp_path / "a", frames).read_bytes() == written(tmp_path / "b", frames, cuts=(1, 2100)).read_bytes()


@pytest.mark.parametrize("count", [1, 8, 9, 256, 257, 8193])
def test_every_name_is_found_at_each_depth_of_the_tree(tmp_path, count):
    frames = random_frames(count, [1] * count, labels=["energy"])
    with h5py.File(written(tmp_path, frames)) as file:
        batch = file["config_batch_0"]
        assert len(batch) == count
        assert [batch[f"config_{j}/properties/energy"][()] for j in range(count)] == frames.energies.tolist()
        assert f"config_{count}" not in batch


def test_an_edit_in_place_changes_one_frame(tmp_path):
    frames = random_frames(1, [4] * 300, labels=["energy", "forces"])
    path = written(tmp_path, frames)
    with h5py.File(path) as file:
        before = [datasets(file[f"config_batch_0/config_{j}"]) for j in (4, 6, 299)]
    with h5py.File(path, "r+") as file:
        batch = file["config_batch_0"]
        edited = batch["config_5"]
        edited["weight"][()], edited["config_type"][()], edited["property_weights/stress"][()] = 9, "edited", 1
        edited["properties/forces"][0] = 7
        del edited["properties/stress"], batch["config_0"]
        edited["properties/stress"] = np.arange(6.0)
        for j in (0, *range(300, 330)):
            batch.copy(edited, f"config_{j}")
    with h5py.File(path) as file:
        assert exactly(datasets(file[f"config_batch_0/config_{j}"]) for j in (4, 6, 299)) == exactly(before)
    shard = ShardFile(str(path))
    shard.check()
    assert (len(shard), shard[329]["weight"], shard[5]["config_type"]) == (330, 9, "edited")
    assert shard[5]["properties"]["stress"].tolist() == list(range(6))


def test_the_reader_survives_pickling_and_names_damage(tmp_path):
    frames = random_frames(2, [3] * 50, labels=["energy"])
    path = written(tmp_path, frames)
    last = pickle.loads(pickle.dumps(ShardFile(str(path))))[-1]
    assert (last["properties"]["energy"], last["properties"]["forces"]) == (frames.energies[-1], None)
    (tmp_path / "cut.h5").write_bytes(path.read_bytes()[:-100])
    with pytest.raises(InputError, match=r"cut.h5: not a readable MACE shard"):
        ShardFile(str(tmp_path / "cut.h5")).check()


@pytest.mark.outside
def test_h5repack_walks_a_deep_tree(tmp_path):
    path = written(tmp_path, random_frames(3, [2] * 260))
    subprocess.run(["h5repack", path, tmp_path / "again.h5"], check=True)
    assert subprocess.run(["h5diff", path, tmp_path / "again.h5"]).returncode == 0
