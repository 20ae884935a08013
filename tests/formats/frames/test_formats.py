"""Outputs in each choice of formats, through the flow, the commands and the loader."""

import shutil
from pathlib import Path

import ase.io
import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import shardmill
from helpers.structures import KEPT, labelled_structures
from helpers.support import command, computed, data_files, flags, summary_of
from shardmill.errors import InputError, VerificationError
from shardmill.loaders import AtomFrames, FrameCollator

CHOICES = ["extxyz", "aselmdb", "extxyz,aselmdb", "hdf5,extxyz,aselmdb"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("formats")
    ase.io.write(folder / "in.xyz", labelled_structures(40))
    for choice in ["hdf5", *CHOICES]:
        run(folder, folder / choice, format=choice)
    return folder


def job(folder, out):
    inputs = {"train_file": folder / "in.xyz", "test_file": folder / "in.xyz", "keep_keys": KEPT}
    return inputs | {"h5_prefix": f"{out}/", "work_dir": folder, "shard_size": "4kB"}


def run(folder, out, **options):
    return shardmill.run("atoms", **job(folder, out) | options, runner="inline")


def batch_of(output, split, **settings):
    [batch] = DataLoader(AtomFrames(output, split), batch_size=99, collate_fn=FrameCollator(), **settings)
    return {name: value.tolist() if torch.is_tensor(value) else value for name, value in batch.items()}


@pytest.mark.parametrize("choice", CHOICES)
def test_the_loader_gives_the_batches_of_hdf5(folder, choice):
    for split in "train", "val", "test":
        assert batch_of(folder / choice, split) == batch_of(folder / "hdf5", split)
    assert batch_of(folder / choice, "val", num_workers=1) == batch_of(folder / "hdf5", "val")


@pytest.mark.parametrize("choice", CHOICES)
def test_inspect_traces_each_item_to_its_frame(folder, choice):
    given, sets = ase.io.read(folder / "in.xyz", ":"), shardmill.inspect(folder / choice)["sets"]
    assert sets == ["train", *(["test/bulk", "test/gas"] if "hdf5" in choice else ["test"]), "val"]
    for name in sets:
        count = len(AtomFrames(folder / choice, name))
        for number in 0, count // 2, count - 1:
            item = shardmill.inspect(folder / choice, set=name, item=number)
            source = given[int(item["source"][0].rpartition("frame ")[2]) - 1]
            assert item["frame"]["positions"].tolist() == source.positions.tolist()
            assert item["frame"]["properties"]["magmom"].tolist() == source.arrays["REF_magmom"].tolist()
        with pytest.raises(InputError, match=f"it has {count},"):
            shardmill.inspect(folder / choice, set=name, item=count)


@pytest.mark.parametrize("choice", ["extxyz", "aselmdb"])
def test_the_commands_take_the_output(folder, choice):
    assert command("verify", folder / choice).returncode == 0
    assert "in.xyz, frame" in command("inspect", folder / choice, "--item", 3).stdout


def test_verify_names_damaged_and_foreign_files(folder, tmp_path):
    out = shutil.copytree(folder / CHOICES[-1], tmp_path / "out")
    # ASE opens a database for writing even to read it, and leaves a lock file.
    assert ase.io.read(out / "val_lmdb/val_0000.aselmdb", ":")
    assert "test.xyz" in shardmill.verify(out).sizes
    shutil.copy(out / "val_lmdb/val_0000.aselmdb", out / "train_lmdb/more.aselmdb")
    for name in "val.xyz", "train_lmdb/train_0001.aselmdb":
        (out / name).write_bytes((out / name).read_bytes()[:-9])
    with pytest.raises(VerificationError) as raised:
        shardmill.verify(out)
    named = {fault.split()[0].removeprefix(f"{out}/") for fault in raised.value.faults}
    assert named == {"val.xyz", "train_lmdb/train_0001.aselmdb", "train_lmdb/more.aselmdb"}


def test_the_bytes_do_not_depend_on_the_workers(folder, tmp_path, prefect_server):
    options = job(folder, tmp_path) | {"format": CHOICES[-1], "workers": 2}
    summary_of("atoms", *flags(options), env=prefect_server.environment)
    assert data_files(tmp_path) == data_files(folder / CHOICES[-1])


def test_a_new_format_runs_only_its_writer_and_removes_the_old_files(folder, tmp_path):
    run(folder, tmp_path, format="aselmdb")
    summary = run(folder, tmp_path, format="extxyz")
    assert computed(summary) == {"write": summary["details"]["shards"]}
    assert data_files(tmp_path) == data_files(folder / "extxyz")


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("train.xyz", {"dipole_key": "REF_dipole"}),
        ("train_lmdb", {"energy_key": "energy", "forces_key": "forces", "stress_key": "stress"}),
    ],
)
def test_an_output_is_input_again_with_every_label(folder, tmp_path, name, keys):
    made = folder / CHOICES[-1]
    run(folder, tmp_path, train_file=made / name, valid_file=made / name, test_file=[], shuffle=False, **keys)
    assert batch_of(tmp_path, "train") == batch_of(made, "train")
    for again, first in zip(AtomFrames(tmp_path), AtomFrames(made), strict=True):
        for label in "magmom", *KEPT:
            assert np.array_equal(again["properties"][label], first["properties"][label])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"format": "lmdb"}, "one or more of hdf5, extxyz, aselmdb"),
        ({"format": "extxyz", "keep_keys": ["Z=site"]}, "Z has a meaning of its own"),
        ({"format": "extxyz", "train_file": "train.xyz", "overwrite": True}, "train.xyz"),
    ],
)
def test_refusals_leave_the_users_files_alone(folder, tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    shutil.copy(folder / "in.xyz", "train.xyz")
    with pytest.raises(InputError, match=message):
        run(folder, tmp_path, **options)
    assert Path("train.xyz").read_bytes() == (folder / "in.xyz").read_bytes()
