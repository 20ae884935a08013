"""The deepmd and nep formats, as dpdata and ASE read them. calorine reads NEP's files with ASE."""

import json
from pathlib import Path

import ase.io
import dpdata
import numpy as np
import pytest

import shardmill
from helpers.molecules import molecules
from helpers.published import crystals
from helpers.structures import labelled_structures
from helpers.support import data_files
from shardmill.errors import InputError
from shardmill.loaders import AtomFrames


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(frames=None, **options):
        if frames:
            ase.io.write("in.traj", frames)
        given = {"train_file": "in.traj", "h5_prefix": "out/", "runner": "inline", "valid_fraction": 0.2}
        return shardmill.run("atoms", **given | options)

    return run


def varied(seed=0):
    """Molecules and crystals, each with its atoms in an order of its own. Some crystals have no stress."""
    rng, frames = np.random.default_rng(seed), molecules(30, seed) + crystals(10, seed)
    for frame in frames[30::4]:
        del frame.info["REF_stress"]
    frames = [frame[rng.permutation(len(frame))] for frame in frames]
    for frame in frames:
        frame.info["REF_forces"] = frame.arrays.pop("REF_forces")
    return frames


def atom_rows(symbols, positions, forces):
    return sorted(zip(symbols, positions.tolist(), forces.tolist(), strict=True))


def assert_holds(frame, symbols, positions, forces, cell, virial):
    assert atom_rows(symbols, positions, forces) == atom_rows(frame.symbols, frame.positions, frame.info["REF_forces"])
    if frame.pbc.all():
        assert cell.tolist() == frame.cell.array.tolist()
    else:
        assert (np.diag(cell) >= np.ptp(positions, axis=0) + 40).all()
    assert (virial is None) == ("REF_stress" not in frame.info)
    if virial is not None:
        np.testing.assert_allclose(np.reshape(virial, (3, 3)), -frame.info["REF_stress"] * frame.get_volume(), 1e-12)


@pytest.mark.parametrize(("seed", "shard_size"), [(0, "32MB"), (1, "2kB"), (2, "5kB")])
def test_dpdata_reads_every_frame_back_equal(run, seed, shard_size):
    by_energy = {frame.info["REF_energy"]: frame for frame in varied(seed)}
    details = run(varied(seed), format="deepmd", shard_size=shard_size, split="mace")["details"]
    for folder in (path.parent for path in Path("out").glob("*/*/type.raw")):
        system = dpdata.LabeledSystem(str(folder), "deepmd/npy")
        assert system["atom_names"] == json.loads(details["data_for_DeePMD"])["model"]["type_map"]
        symbols = [system["atom_names"][each] for each in system["atom_types"]]
        for row, energy in enumerate(system["energies"]):
            frame, virial = by_energy.pop(energy), system["virials"][row] if system.has_virial() else None
            assert system.nopbc == (not frame.pbc.any())
            cell = np.eye(3) * 99 if system.nopbc else system["cells"][row]
            assert_holds(frame, symbols, system["coords"][row], system["forces"][row], cell, virial)
    assert not by_energy
    shardmill.verify("out")


def test_ase_reads_every_nep_frame_back_equal(run):
    by_energy = {frame.info["REF_energy"]: frame for frame in varied()}
    details = run(varied(), format="nep", shard_size="5kB", split="mace")["details"]
    assert json.loads(details["data_for_NEP"]) == {
        "folder": str(Path.cwd() / "out/nep"),
        "nep.in": "type 7 H Li C O Si Fe Co",
    }
    train, test = (ase.io.read(f"out/nep/{name}.xyz", ":") for name in ("train", "test"))
    assert (len(train), len(test)) == (48, 12)
    for read in train + test:
        frame, virial = by_energy.pop(read.get_potential_energy()), read.info.get("virial")
        assert (read.pbc.all(), read.info["weight"]) == (True, 1)
        assert_holds(frame, read.symbols, read.positions, read.arrays["force"], read.cell.array, virial)
    shardmill.verify("out")


@pytest.mark.parametrize("kind", ["deepmd", "nep"])
def test_the_bytes_do_not_depend_on_shards_or_engine(run, kind):
    run(varied(), format=kind)
    expected = data_files("out")
    for options in {"shard_size": "2kB"}, {"num_process": 3}, {"engine": "reference"}:
        run(format=kind, **options)
        assert data_files("out") == expected, options


@pytest.mark.parametrize("kind", ["deepmd", "nep"])
def test_the_loader_and_inspect_agree_with_the_input(run, kind):
    frames = varied()
    ase.io.write("test.traj", tests := varied(5)[::6])
    summary = run(frames, format=kind, test_file="test.traj", shard_size="5kB")
    seen = 0
    for name, given in ("train", frames), ("val", frames), ("test/Default" if kind == "deepmd" else "test", tests):
        for index, item in enumerate(AtomFrames("out", split=name)):
            [origin], seen = shardmill.inspect("out", item=index, set=name)["source"], seen + 1
            assert item["properties"]["energy"] == given[int(origin.rpartition(" ")[2]) - 1].info["REF_energy"]
    assert seen == summary["counts"]["kept"]


def test_our_deepmd_output_is_read_back(run):
    run(frames := varied(), format="deepmd", valid_fraction=0)
    run(train_file="out/train", h5_prefix="again/", format="extxyz", valid_fraction=0)
    energies = [each.info["REF_energy"] for each in ase.io.read("again/train.xyz", ":")]
    assert sorted(energies) == sorted(each.info["REF_energy"] for each in frames)


def test_a_rerun_leaves_no_system_that_the_trainer_would_load(run):
    run(varied(), format="deepmd")
    run(crystals(5, formulas=["Cu2"]), format="deepmd", forces_key="")
    assert [path.name for name in ("train", "val") for path in Path("out", name).iterdir()] == ["Cu2", "Cu2"]
    assert not list(Path("out/train").rglob("force.npy"))


@pytest.mark.parametrize("kind", ["deepmd", "nep"])
def test_labels_that_the_format_cannot_hold_are_named(run, kind):
    ase.io.write("in.xyz", labelled_structures(12))
    warnings = run(train_file="in.xyz", format=kind)["warnings"]
    [warning] = [text for text in warnings if "has no place" in text]
    assert all(label in warning for label in ("dipole", "charges", "config_forces_weight"))
    assert ("config_weight" in warning) == (kind == "deepmd")


def test_nep_refuses_a_frame_without_forces_and_names_it(run):
    frames = varied()
    del frames[7].info["REF_forces"]
    with pytest.raises(InputError, match=r"in.traj, frame 8: NEP needs an energy and forces"):
        run(frames, format="nep")
    assert run(format="nep", steps=["missing_labels"], split="mace")["counts"]["dropped"] == {"missing_labels": 1}


def test_a_config_type_cannot_pass_for_a_key_of_nep(run):
    frames = varied()
    for frame in frames:
        frame.info["config_type"] = "hot energy=3 weight=9"
    run(frames, format="nep")
    headers = [line for line in Path("out/nep/train.xyz").read_text().splitlines() if "Lattice" in line]
    assert {(line.count("energy="), line.count("weight=")) for line in headers} == {(1, 1)}


def test_a_long_formula_gets_a_short_folder(run):
    frames = molecules(5, symbols="H30")
    for frame in frames:
        frame.numbers = np.arange(20, 50)
    run(frames, format="deepmd", forces_key="")
    assert [len(path.name) for path in Path("out/train").iterdir()] == [60]


def test_hdf5_and_deepmd_cannot_share_the_folders(run):
    with pytest.raises(InputError, match="deepmd"):
        run(varied(), format=["hdf5", "deepmd"])
