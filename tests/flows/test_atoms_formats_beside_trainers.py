"""Real trainers on the extxyz and aselmdb outputs."""

import csv
import json
import math
from pathlib import Path

import ase.io
import numpy as np
import pytest

import shardmill
from helpers.mace import python
from helpers.structures import KEPT, labelled_structures

pytestmark = pytest.mark.outside

LOAD = """
import json, torch
from mace import data, tools
from mace.data.lmdb_dataset import LMDBDataset
torch.set_default_dtype(torch.float64)
keys = data.KeySpecification.from_defaults().update(info_keys={"level": "level"}, arrays_keys={"site": "site"})
frames = LMDBDataset("out/train_lmdb", 3.0, tools.AtomicNumberTable([1, 6, 8]), key_specification=keys)
print(json.dumps([{name: value.tolist() for name, value in frames[at]} for at in range(len(frames))]))
"""
METATRAIN = """
architecture:
  name: pet
  model: {cutoff: 3.0, d_pet: 8, d_node: 8, d_head: 8, d_feedforward: 8, num_heads: 1, num_gnn_layers: 1}
  training: {num_epochs: 1, batch_size: 4, num_workers: 0}
training_set:
  systems: {read_from: out/train.xyz, length_unit: angstrom}
  targets: &targets
    energy: {key: REF_energy, unit: eV, forces: {key: REF_forces}, stress: {key: REF_stress}}
validation_set:
  systems: {read_from: out/val.xyz, length_unit: angstrom}
  targets: *targets
"""


@pytest.fixture
def given(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ase.io.write("in.xyz", labelled_structures(12))
    options = {"format": ["extxyz", "aselmdb"], "keep_keys": KEPT, "shuffle": False, "num_process": 3}
    shardmill.run("atoms", train_file="in.xyz", valid_file="in.xyz", h5_prefix="out/", runner="inline", **options)
    return ase.io.read("in.xyz", ":")


def test_maces_lmdb_loader_gives_each_label_back(given):
    keys = {name: f"REF_{name}" for name in ("energy", "forces", "stress", "virials", "charges", "magmom", "magforces")}
    keys |= {"weight": "config_weight", "forces_weight": "config_forces_weight"}
    names = [*keys, "positions", "dipole", "polarizability", "total_charge", "total_spin", "elec_temp", *KEPT]
    for loaded, atoms in zip(json.loads(python("-c", LOAD).splitlines()[-1]), given, strict=True):
        values = atoms.info | atoms.arrays | atoms.calc.results
        for name in names:
            assert np.ravel(loaded[name]).tolist() == np.ravel(values[keys.get(name, name)]).tolist(), name
    shardmill.verify("out")


def test_metatrain_trains_an_epoch_on_extxyz(given):
    Path("options.yaml").write_text(METATRAIN)
    python("-m", "metatrain", "train", "options.yaml")
    [log] = Path("outputs").rglob("train.csv")
    _units, epoch = csv.DictReader(log.read_text().splitlines())
    errors = {name: float(value) for name, value in epoch.items() if "RMSE" in name}
    assert all(any(label in name for name in errors) for label in ("energy", "forces", "virial"))
    assert all(0 < error < math.inf for error in errors.values())
