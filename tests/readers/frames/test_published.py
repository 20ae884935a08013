"""The layouts of published data sets. Each is written from known labels, which must come back in eV and ångströms."""

import json
import shutil
from pathlib import Path

import ase.io
import dpdata
import h5py
import numpy as np
import pytest

import shardmill
from helpers import published
from helpers.mace import exactly, frames_in
from helpers.published import conformers, crystals
from helpers.structures import KEPT, labelled_structures
from helpers.support import gzipped, summary_of
from shardmill.errors import InputError
from shardmill.readers.frames.spice import total_charge

# The name of the input, its frames and its writer.
LAYOUTS = {
    "DeePMD": ("systems", crystals(9), published.write_deepmd),
    "DeePMD as text": ("systems", crystals(9), lambda *both: published.write_deepmd(*both, raw=True)),
    "DeePMD molecules": ("systems", conformers(9), lambda *both: published.write_deepmd(*both, dtype=np.float32)),
    "MPtrj": ("mptrj.json", crystals(9), published.write_mptrj),
    "MPtrj indented": ("mptrj.json", crystals(9), lambda *both: published.write_mptrj(*both, indent=2)),
    "SPICE": ("spice.hdf5", conformers(9), published.write_spice),
    "ANI-1x": ("ani1x-release.h5", conformers(9), published.write_ani),
    "MD17": ("md17.npz", conformers(27, formulas=["C2OH4"]), published.write_md17),
    "rMD17": ("rmd17.npz", conformers(27, formulas=["OH2"]), lambda *both: published.write_md17(*both, revised=True)),
}
FILES = ["MPtrj", "SPICE", "ANI-1x", "MD17"]


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def written(layout):
    name, frames, write = LAYOUTS[layout]
    write(name, frames)
    return name, frames


def run(name, **options):
    given = {"h5_prefix": "out/", "format": "extxyz", "valid_fraction": 0, "shuffle": False, "runner": "inline"}
    return shardmill.run("atoms", train_file=name, **given | options)


def stored(name="train"):
    return ase.io.read(f"out/{name}.xyz", ":")


def assert_same(found, expected):
    """Within the precision of float32, which several of the layouts use."""
    assert len(found) == len(expected)
    for ours, given in zip(found, expected, strict=True):
        assert (ours.numbers.tolist(), ours.pbc.tolist()) == (given.numbers.tolist(), given.pbc.tolist())
        np.testing.assert_allclose(ours.cell.array, given.cell.array, atol=1e-9)
        np.testing.assert_allclose(ours.positions, given.positions, atol=1e-6)
        np.testing.assert_allclose(ours.info["REF_energy"], given.info["REF_energy"], rtol=1e-7)
        np.testing.assert_allclose(ours.arrays["REF_forces"], given.arrays["REF_forces"], atol=1e-6)
        assert ("REF_stress" in ours.info) == ("REF_stress" in given.info)
        if "REF_stress" in given.info:
            np.testing.assert_allclose(np.reshape(ours.info["REF_stress"], (3, 3)), given.info["REF_stress"], atol=1e-9)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_labels_come_back_without_a_flag(layout):
    name, frames = written(layout)
    summary = run(name)
    assert_same(stored(), frames)
    assert summary["counts"] == {"read": 27, "kept": 27, "dropped": {}}
    assert not summary["warnings"]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_engines_and_shard_sizes_change_nothing_and_unit_options_are_refused(layout):
    name, _ = written(layout)
    run(name, format="hdf5")
    expected = exactly(frames_in("out/train"))
    for options in {"engine": "reference"}, {"shard_size": "3kB"}, {"shard_size": "1B"}:
        run(name, format="hdf5", **options)
        assert exactly(frames_in("out/train")) == expected, options
    with pytest.raises(InputError, match="format fixes its units"):
        run(name, energy_unit="Hartree")


@pytest.mark.parametrize("layout", FILES)
def test_a_file_is_recognised_by_its_content_even_when_compressed(layout):
    name, frames = written(layout)
    Path("download.gz").write_bytes(gzipped(Path(name).read_bytes()))
    run("download.gz", shard_size="8kB")
    assert_same(stored(), frames)


@pytest.mark.parametrize("layout", ["DeePMD", "DeePMD as text", "SPICE"])
@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_an_archive_is_read_as_it_is(layout, kind):
    name, frames = written(layout)
    run(shutil.make_archive("download", kind, ".", name), shard_size="8kB")
    assert_same(stored(), frames)


def test_the_command_reads_every_layout_in_one_run_on_a_pool():
    names, frames = zip(*map(written, ["DeePMD", *FILES]), strict=True)
    options = ["--h5_prefix", "out/", "--shard_size", "6kB", "--workers", "2"]
    summary = summary_of("atoms", "--train_file", *names, *options)
    assert summary["counts"]["read"] == sum(map(len, frames))


@pytest.mark.parametrize("layout", FILES)
@pytest.mark.parametrize("shard_size", ["32MB", "4kB"])
def test_a_download_that_was_cut_short_is_an_error_or_is_counted(layout, shard_size):
    name, _ = written(layout)
    whole = Path(name).read_bytes()
    Path(name).write_bytes(whole[: len(whole) * 2 // 3])
    with pytest.raises(InputError, match=name):
        run(name, shard_size=shard_size)
    ase.io.write("sound.xyz", conformers(1))
    counts = run([name, "sound.xyz"], shard_size=shard_size, on_error="skip")["counts"]
    assert counts["dropped"].keys() & {"cut_short", "unreadable"}


@pytest.mark.parametrize("shard_size", ["32MB", "4kB"])
def test_a_damaged_frame_of_mptrj_is_named_and_loses_no_other(shard_size):
    name, frames = written("MPtrj")
    materials = json.loads(Path(name).read_text())
    del materials["mp-5"]["mp-5-0-16"]["structure"]["lattice"]
    Path(name).write_text(json.dumps(materials))
    with pytest.raises(InputError, match=r"mptrj.json, frame 17: .*mp-5-0-16.*has no lattice"):
        run(name, shard_size=shard_size)
    run(name, shard_size=shard_size, on_error="skip")
    assert_same(stored(), frames[:16] + frames[17:])


@pytest.mark.parametrize("shard_size", ["32MB", "4kB"])
def test_the_frames_of_a_material_stay_in_one_set(shard_size):
    published.write_mptrj("mptrj.json", crystals(30), per_material=5)
    run("mptrj.json", valid_fraction=0.2, keep_keys=["mp_id"], shard_size=shard_size)
    train, valid = ({atoms.info["mp_id"] for atoms in stored(name)} for name in ("train", "val"))
    assert valid
    assert len(train) + len(valid) == len(train | valid) == 18


def test_the_corrected_energy_of_mptrj_can_be_chosen():
    name, frames = written("MPtrj")
    run(name, energy_key="corrected_total_energy")
    assert [each.info["REF_energy"] for each in stored()] == [each.info["REF_energy"] - 1.5 for each in frames]


@pytest.mark.parametrize(
    ("smiles", "charge"),
    [("[O:1]([H:2])[H:3]", 0), ("[Ca+2:1].[Cl-:2]", 1), ("[N+:1]([O-:2])[O-:3]", -1), ("[Mg++]", 2), ("C-[C:1]-C", 0)],
)
def test_spice_has_the_charge_of_each_molecule(smiles, charge):
    assert total_charge(smiles) == charge
    published.write_spice("spice.hdf5", conformers(2), smiles)
    run("spice.hdf5")
    assert {(each.info["total_charge"], each.info["config_type"]) for each in stored()} == {
        (charge, "SPICE Dipeptides")
    }


def test_a_molecule_of_spice_without_conformations_has_no_frames():
    name, frames = written("SPICE")
    with h5py.File(name, "a") as file:
        file["CH5/atomic_numbers"], file["CH5/conformations"] = [6, 1], np.zeros(0)
    run(name)
    assert_same(stored(), frames)


def test_the_energy_key_chooses_the_level_of_ani_and_its_forces():
    name, frames = written("ANI-1x")
    expected = [each.copy() for number, each in enumerate(frames) if number % 9 % 2 == 0]
    for each in expected:
        each.info["REF_energy"] -= 1
        each.arrays["REF_forces"] *= 2
    assert run(name, energy_key="wb97x_tz.energy")["counts"]["dropped"] == {"not_computed": 12}
    assert_same(stored(), expected)
    run(name, energy_key="ccsd(t)_cbs.energy")
    assert not any("REF_forces" in each.arrays for each in stored())
    with pytest.raises(InputError, match=r"wb97x_tz\.energy"):
        run(name, energy_key="wb97x_qz.energy")


def test_other_arrays_and_other_hdf5_are_refused_with_the_layouts_that_are_read():
    np.savez("other.npz", x=np.zeros(3))
    with pytest.raises(InputError, match=r"other.npz: its arrays are x\. .*MD17"):
        run("other.npz")
    with h5py.File("other.h5", "w") as file:
        file["x"] = [1]
    with pytest.raises(InputError, match=r"other.h5: .*MACE, SPICE or ANI-1x"):
        run("other.h5")


@pytest.mark.parametrize("shard_size", ["32MB", "3kB"])
def test_our_hdf5_is_the_way_back_to_extxyz(shard_size):
    ase.io.write("in.xyz", labelled_structures(12))
    run("in.xyz", h5_prefix="first/", format=["hdf5", "extxyz"], keep_keys=KEPT, num_process=3)
    run("first/train", keep_keys=KEPT, shard_size=shard_size)
    assert Path("out/train.xyz").read_text() == Path("first/train.xyz").read_text()


def test_deepmd_without_a_type_map_needs_the_option():
    published.write_deepmd("systems", frames := crystals(5, formulas=["Fe2O2"]))
    Path("systems/Fe2O2/type_map.raw").unlink()
    with pytest.raises(InputError, match=r"systems/Fe2O2: it has no type_map.raw.*--type_map"):
        run("systems", on_error="skip")
    run("systems", type_map=["O", "Fe"])
    assert_same(stored(), frames)


@pytest.mark.parametrize("padded", [False, True])
def test_the_mixed_types_that_dpdata_writes(padded):
    published.write_deepmd("systems", frames := crystals(5))
    systems = dpdata.MultiSystems(
        *(dpdata.LabeledSystem(str(each), "deepmd/npy") for each in Path("systems").iterdir())
    )
    systems.to("deepmd/npy/mixed", "mixed", **{"atom_numb_pad": 8} if padded else {})
    run("mixed")
    found = sorted(stored(), key=lambda each: each.info["REF_energy"])
    expected = sorted(frames, key=lambda each: each.info["REF_energy"])
    assert_same(*([each[np.argsort(each.positions[:, 0])] for each in both] for both in (found, expected)))


@pytest.mark.parametrize("shard_size", ["32MB", "2kB"])
@pytest.mark.parametrize(
    ("layout", "file", "cause", "most_lost"),
    [
        ("DeePMD", "set.001/force.npy", "force.npy ends before its last frame", 4),
        ("DeePMD", "set.001/coord.npy", "coord.npy ends before its last frame", 4),
        ("DeePMD as text", "force.raw", r"force.raw has \d frames, and coord.raw has 9", 9),
    ],
)
def test_a_deepmd_file_that_was_cut_short(layout, file, cause, most_lost, shard_size):
    name, _ = written(layout)
    path = Path(name, "LiCoO2", file)
    path.write_bytes(path.read_bytes()[: -500 if file.endswith("raw") else -100])
    with pytest.raises(InputError, match=rf"systems/LiCoO2, frame \d: .*{cause}"):
        run(name, shard_size=shard_size)
    counts = run(name, shard_size=shard_size, on_error="skip")["counts"]
    assert counts["read"] == 27
    assert 0 < counts["dropped"]["unreadable"] <= most_lost


def test_a_changed_array_of_a_system_is_read_again():
    name, _ = written("DeePMD")
    run(name)
    np.save("systems/Si3/set.002/energy.npy", [-14.25])
    run(name)
    assert stored()[-1].info["REF_energy"] == -14.25


@pytest.mark.parametrize("layout", ["DeePMD", "DeePMD as text"])
def test_a_system_without_its_types_is_not_left_out_in_silence(layout):
    name, _ = written(layout)
    Path(name, "Si3/type.raw").unlink()
    with pytest.raises(InputError, match=r"Si3/\S*coord\.\w+: .*type\.raw"):
        run(name)
    assert run(name, on_error="skip")["counts"]["dropped"]["unreadable"]


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(b"")])
def test_a_set_without_positions_loses_only_its_own_frames(damage):
    name, _ = written("DeePMD")
    damage(Path(name, "Si3/set.000/coord.npy"))
    with pytest.raises(InputError, match=r"Si3, frame 1: set.000 .*coord\.npy"):
        run(name)
    assert run(name, on_error="skip")["counts"] == {"read": 27, "kept": 23, "dropped": {"unreadable": 4}}


@pytest.mark.parametrize("label", ["energy", "force"])
def test_a_set_that_lacks_a_label_of_its_system_is_damaged(label):
    name, _ = written("DeePMD")
    Path(name, f"Si3/set.001/{label}.npy").unlink()
    with pytest.raises(InputError, match=rf"Si3, frame 5: set.001 .* no {label}\.npy, and set.000 has one"):
        run(name)
    assert run(name, on_error="skip")["counts"] == {"read": 27, "kept": 23, "dropped": {"unreadable": 4}}


@pytest.mark.parametrize(("layout", "key"), [("SPICE", "mbis_charges"), ("ANI-1x", "wb97x_dz.cm5_charges")])
def test_unread_charges_are_a_column_and_the_advice_stores_them(layout, key):
    name, frames = written(layout)
    with h5py.File(name, "a") as file:
        for group in file.values():
            count = len(group.get("conformations") or group["coordinates"])
            group[key] = np.tile(group["atomic_numbers"][()] / 8, (count, 1))
    summary = run(name)
    assert summary["details"]["columns_left_behind"] == [key]
    assert any(f"--charges_key {key}" in warning for warning in summary["warnings"])
    run(name, charges_key=key)
    assert [each.arrays["REF_charges"].tolist() for each in stored()] == [list(each.numbers / 8) for each in frames]


def test_the_spins_of_deepmd_are_per_atom():
    name, frames = written("DeePMD")
    for forces in list(Path(name).glob("*/*/force.npy")):
        shutil.copy(forces, forces.with_name("spin.npy"))
    summary = run(name)
    assert summary["details"]["columns_left_behind"] == ["spin"]
    assert not any("--total_spin_key" in warning for warning in summary["warnings"])
    run(name, magmom_key="spin")
    np.testing.assert_allclose(stored()[0].arrays["REF_magmom"], frames[0].arrays["REF_forces"], atol=1e-6)


def test_the_old_energies_of_rmd17_come_with_the_old_forces():
    name, frames = written("rMD17")
    run(name, energy_key="old_energies")
    first, shift = stored()[0], 9 * published.KCAL_PER_MOL
    assert first.info["REF_energy"] == pytest.approx(frames[0].info["REF_energy"] + shift)
    np.testing.assert_allclose(first.arrays["REF_forces"], frames[0].arrays["REF_forces"] + shift, atol=1e-6)


def test_the_dipoles_and_charges_of_spice():
    published.write_spice("spice.hdf5", conformers(2, formulas=["OH2"]))
    with h5py.File("spice.hdf5", "a") as file:
        file["OH2/scf_dipole"], file["OH2/mbis_charges"] = [[0, 0, 1.0]] * 2, [[[-0.5], [0.25], [0.25]]] * 2
    run("spice.hdf5", dipole_key="scf_dipole", charges_key="mbis_charges")
    assert stored()[0].info["REF_dipole"] == pytest.approx([0, 0, published.BOHR])
    assert stored()[0].arrays["REF_charges"].tolist() == [-0.5, 0.25, 0.25]
