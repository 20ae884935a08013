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
from helpers.support import TOOLS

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
NEQUIP = """
from nequip.data.dataset import ASEDataset
frames = ASEDataset(**settings)
print(json.dumps([{name: value.tolist() for name, value in frames[at].items()} for at in range(len(frames))]))
"""
FAIRCHEM = """
from fairchem.core.datasets import AseDBDataset
frames, names = AseDBDataset(settings), ["energy", "forces", "stress", "charge", "spin"]
print(json.dumps([{name: frames[at][name].tolist() for name in names} for at in range(len(frames))]))
"""
METATRAIN = """
architecture:
  name: pet
  model: {cutoff: 3.0, d_pet: 8, d_node: 8, d_head: 8, d_feedforward: 8, num_heads: 1, num_gnn_layers: 1}
  training: {num_epochs: 1, batch_size: 4, num_workers: 0}
"""


@pytest.fixture
def details(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ase.io.write("in.xyz", labelled_structures(12))
    options = {"format": ["extxyz", "aselmdb"], "keep_keys": KEPT, "shuffle": False, "num_process": 3}
    files = {"train_file": "in.xyz", "valid_file": "in.xyz", "h5_prefix": "out/"}
    return shardmill.run("atoms", runner="inline", **files, **options)["details"]


@pytest.fixture
def given(details):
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


def test_metatrain_trains_an_epoch_with_the_printed_settings(details):
    settings = details["data_for_metatrain"]
    sets = f"training_set: {settings}\nvalidation_set: {settings.replace('train.xyz', 'val.xyz')}\n"
    Path("options.yaml").write_text(METATRAIN + sets)
    python("-m", "metatrain", "train", "options.yaml")
    [log] = Path("outputs").rglob("train.csv")
    _units, epoch = csv.DictReader(log.read_text().splitlines())
    errors = {name: float(value) for name, value in epoch.items() if "RMSE" in name}
    assert all(any(label in name for name in errors) for label in ("energy", "forces", "virial"))
    assert all(0 < error < math.inf for error in errors.values())


def loaded_by(loader, settings):
    code = f"import json, sys; sys.path.insert(0, {str(TOOLS / 'trainers')!r}); settings = {settings}\n{loader}"
    return json.loads(python("-c", code).splitlines()[-1])


def test_nequip_loads_every_label_that_it_knows_with_the_printed_settings(details, given):
    keys = {"total_energy": "REF_energy", "virial": "REF_virials", "charge": "total_charge", "spin": "total_spin"}
    keys |= {"pos": "positions"} | {name: f"REF_{name}" for name in ("forces", "stress", "charges")}
    for loaded, atoms in zip(loaded_by(NEQUIP, details["data_for_NequIP"]), given, strict=True):
        values = atoms.info | atoms.arrays | atoms.calc.results
        for field, key in keys.items():
            assert np.ravel(loaded[field]) == pytest.approx(np.ravel(values[key]), rel=1e-6), field


def test_fairchem_loads_every_label_that_it_knows_with_the_printed_settings(details, given):
    keys = {"charge": "total_charge", "spin": "total_spin"} | {
        name: f"REF_{name}" for name in ("energy", "forces", "stress")
    }
    for loaded, atoms in zip(loaded_by(FAIRCHEM, details["data_for_fairchem"]), given, strict=True):
        for field, key in keys.items():
            assert np.ravel(loaded[field]) == pytest.approx(np.ravel((atoms.info | atoms.arrays)[key]), rel=1e-6), field
