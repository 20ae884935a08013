"""The labels that are stored only where the input has them, and the keys that are left behind."""

import json
from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase import Atoms

from flows.atoms import atoms
from helpers.mace import exactly, frames_in, python
from shardmill.errors import InputError
from shardmill.readers.frames import xyz
from shardmill.readers.frames.xyz import reference
from shardmill.report.summary import as_text

KEYS = {"total_charge_key": "charge", "total_spin_key": "spin", "weight_key": "Weight"}
KEPT = ["level", "code=embedding", "smiles", "site", "descriptor"]


def structures(count=12, every=1):
    rng, made = np.random.default_rng(0), []
    for number in range(count):
        size = 2 + number % 3
        each = Atoms("H" * size, rng.uniform(0, 9, (size, 3)).round(4))
        each.info = {"REF_energy": -1.5 - number, "charge": -1, "spin": 2, "Weight": 0.5, "note": "x"}
        each.arrays |= {"REF_forces": rng.normal(size=(size, 3)).round(4), "other": np.ones(size)}
        if number % every == 0:
            each.info |= {"elec_temp": 300.5 + number, "level": number, "smiles": "C" * (number + 2)}
            each.info |= {"embedding": rng.normal(size=5).round(4), "config_magforces_weight": 3.0}
            for name, width in {"REF_magmom": 3, "REF_magforces": 3, "descriptor": 4}.items():
                each.arrays[name] = rng.normal(size=(size, width)).round(4)
            each.arrays["site"] = np.arange(size)
        made.append(each)
    return made


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(xyz, "TUNED_FROM_BYTES", 0)

    def run(file="in.xyz", out="out", **options):
        fixed = {"shuffle": False, "num_process": 1, "runner": "inline"}
        return atoms(train_file=file, valid_file=file, h5_prefix=f"{out}/", **fixed | options)

    return run


def test_each_label_is_stored_where_the_input_has_it_by_both_engines(run, monkeypatch):
    given = structures(every=5)
    ase.io.write("in.xyz", given)
    run(out="plain", engine="reference", keep_keys=KEPT, **KEYS)
    monkeypatch.setattr(reference, "read_frame", None)
    run(keep_keys=KEPT, **KEYS)
    run(out="cut", shard_size="1kB", keep_keys=KEPT, **KEYS)
    found = frames_in("out/train")
    assert exactly(found) == exactly(frames_in("plain/train"))
    assert Path("out/train/train_0.h5").read_bytes() == Path("cut/train/train_0.h5").read_bytes()
    names = {"magmom": "REF_magmom", "magforces": "REF_magforces", "code": "embedding"}
    for frame, each in zip(found, given, strict=True):
        assert (frame["properties/total_charge"], frame["properties/total_spin"], frame["weight"]) == (-1, 2, 0.5)
        for name in (*names, "elec_temp", "level", "site", "descriptor"):
            assert np.array_equal(frame.get(f"properties/{name}"), (each.info | each.arrays).get(names.get(name, name)))
        assert frame.get("properties/smiles", b"").decode() == each.info.get("smiles", "")
        assert frame.get("property_weights/magforces") == each.info.get("config_magforces_weight")


@pytest.mark.parametrize(
    "value", ["T", '"T F"', "1.0D-2", '"1 2"', '"a b"', '""', "_JSON", '"_JSON [[1,2],[3,4]]"', "é"]
)
def test_the_engines_agree_on_any_kept_value(run, value):
    Path("in.xyz").write_text(f"1\nREF_energy=1 x={value}\nH 0 0 0\n1\nREF_energy=2 x=3\nH 0 0 0\n")
    run(keep_keys=["x"])
    run(out="plain", engine="reference", keep_keys=["x"])
    assert exactly(frames_in("out/train")) == exactly(frames_in("plain/train"))
    assert all("properties/x" in frame for frame in frames_in("out/train"))


def test_a_trajectory_gives_the_same_labels(run):
    given = structures(4)
    ase.io.write("in.xyz", given)
    for each in given:
        each.info |= {
            name: each.arrays.pop(name) for name in ("REF_forces", "REF_magmom", "REF_magforces", "descriptor")
        }
    ase.io.write("in.traj", given)
    kept = [key for key in KEPT if key != "site"]
    run(keep_keys=kept, **KEYS)
    run("in.traj", out="traj", keep_keys=kept, **KEYS)
    assert exactly(frames_in("traj/train")) == exactly(frames_in("out/train"))


def test_the_summary_lists_what_is_left_behind(run):
    ase.io.write("in.xyz", structures())
    summary = run(keep_keys=["level", "site"])
    assert summary["details"]["keys_left_behind"] == ["charge", "spin", "Weight", "note", "smiles", "embedding"]
    assert summary["details"]["columns_left_behind"] == ["other", "descriptor"]
    for advice in ("--total_charge_key charge", "--total_spin_key spin", "--weight_key Weight"):
        assert advice in as_text(summary)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"keep_keys": ["levle"]}, "--keep_keys: no frame has levle. The header keys are: .*level"),
        ({"weight_key": "w"}, "--weight_key: no frame has w"),
        ({"keep_keys": ["energy"]}, "Pass --energy_key"),
        ({"keep_keys": ["a/b"]}, "as NAME=a/b"),
        ({"magmom_key": "other"}, "line 2, frame 1: the column 'other' is R:1, not R:3"),
        ({"elec_temp_key": "smiles"}, "frame 1: smiles is 'CC', which is not numeric"),
    ],
)
def test_a_wrong_key_is_refused(run, options, message):
    ase.io.write("in.xyz", structures())
    with pytest.raises(InputError, match=message):
        run(**options)


LOAD = """
import json, torch
from mace import data, tools
torch.set_default_dtype(torch.float64)
frame = data.HDF5Dataset("out/train/train_0.h5", r_max=3.0, z_table=tools.AtomicNumberTable([1]))[1]
print(json.dumps({name: value.tolist() for name, value in frame}))
"""


@pytest.mark.outside
def test_maces_loader_gives_each_label_back(run):
    given = structures()
    ase.io.write("in.xyz", given)
    run(keep_keys=KEPT, **KEYS)
    loaded, values = json.loads(python("-c", LOAD).splitlines()[-1]), given[1].info | given[1].arrays
    keys = {"total_charge": "charge", "total_spin": "spin", "weight": "Weight", "code": "embedding"}
    keys |= {"magmom": "REF_magmom", "magforces": "REF_magforces", "magforces_weight": "config_magforces_weight"}
    for name in (*keys, "elec_temp", "level", "site", "descriptor"):
        assert np.ravel(loaded[name]).tolist() == np.ravel(values[keys.get(name, name)]).tolist(), name
