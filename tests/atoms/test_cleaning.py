"""The stable split, flagged.tsv, --drop, the selection and the further plots of the atoms flow."""

import csv
import json
import re
from ast import literal_eval
from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk
from ase.neighborlist import neighbor_list
from ase.units import GPa

import shardmill
from helpers.mace import frames_in
from helpers.molecules import STATISTICS, balanced, molecules
from helpers.support import computed, data_files
from shardmill.atoms.findings import text_cell
from shardmill.atoms.split import SplitRule, hold_out_stably
from shardmill.errors import InputError
from shardmill.frames import neighbours

FAULTS = ["duplicates", "leaks", "overlaps", "energy_outliers", "force_outliers", "unlabelled", "unconverged"]
FAULTS += ["net_forces"]


def energies_in(folder):
    return {float(frame["properties/energy"]) for frame in frames_in(f"out/{folder}")}


def energies_of(structures):
    return {each.info["REF_energy"] for each in structures}


def table(name):
    with open(f"out/{name}.tsv", newline="") as stream:
        rows = [(Path(file).name, *rest) for file, *rest in csv.reader(stream, delimiter="\t")]
    return rows["dropped_" in name :]


def test_no_hash_changes_side_whatever_stands_beside_it():
    rng = np.random.default_rng(0)
    for seed in range(100):
        rule, hashes = (
            SplitRule(rng.uniform(0.1, 0.9), seed, True, method="stable"),
            rng.integers(0, 2**64, 2000, np.uint64),
        )
        held = hashes[hold_out_stably(hashes, rule)[1]]
        assert len(held) / 2000 == pytest.approx(rule.valid_fraction, abs=0.05)
        some = rng.choice(hashes, rng.integers(200, 3000))
        assert hold_out_stably(some, rule)[1].tolist() == np.flatnonzero(np.isin(some, held)).tolist()


@pytest.mark.parametrize("split_by", ["", "run"])
def test_adding_removing_and_reordering_frames_moves_no_other(run, split_by):
    rng, pool = np.random.default_rng(1), molecules(90)
    for number, each in enumerate(pool):
        each.info["run"] = number // 3
    options = {"split": "stable", "split_by": split_by, "valid_fraction": 0.3}
    run(pool, **options)
    held = energies_in("val")
    for size in 40, 75:
        # With repeats, and with the atoms in another order.
        some = [pool[index][::-1] for index in rng.choice(len(pool), size)]
        summary = run(some, shard_size="9kB", **options)
        assert (energies_in("val"), energies_in("train")) == (energies_of(some) & held, energies_of(some) - held)
        assert not [text for text in summary["warnings"] if "train" in text]


def test_the_stable_split_is_the_same_in_every_release(run):
    run([Atoms("H2", [(0, 0, 0), (0, 0, 1 + n / 8)], info={"REF_energy": n + 1}) for n in range(30)], split="stable")
    assert energies_in("val") == {4, 17, 28, 30}


@pytest.mark.parametrize("split", ["mace", "stable"])
def test_split_by_file_keeps_each_file_on_one_side(run, split):
    runs = [molecules(4, seed) for seed in range(24)]
    for number, frames in enumerate(runs):
        Path(f"runs/{number}").mkdir(parents=True)
        ase.io.write(f"runs/{number}/md.xyz", frames)
    options = {"train_file": "runs/*/md.xyz", "split_by": "@file", "split": split, "valid_fraction": 0.5}
    run(shard_size="7kB", **options)
    held = energies_in("val")
    assert {len(energies_of(frames) & held) for frames in runs} == {0, 4}
    if split == "stable":
        Path("runs/0/md.xyz").unlink()
        run(**options)
        assert energies_in("val") == held - energies_of(runs[0])


def test_a_rerun_that_trains_on_the_last_validation_frames_warns(run):
    frames = molecules(70)
    assert run(frames[:60], split="mace")["warnings"] == run(split="mace")["warnings"] == []
    held = energies_in("val")
    [warning] = [text for text in run(frames, split="mace")["warnings"] if "leave out --split mace" in text]
    assert warning.startswith("Validation structures of the previous output")
    assert f"training set: {len(held & energies_in('train'))} of 6." in warning


def spoilt():
    train = molecules(80)
    train[3].info["REF_energy"] -= 12 * len(train[3])
    train[10].info["REF_energy"] += 900 * len(train[10])
    train[20].arrays["REF_forces"][0] = [0, 0, 600]
    train[30].positions[1] = train[30].positions[0] + [0.4, 0, 0]
    train[30].arrays["REF_forces"] = balanced(train[30].positions, train[30].arrays["REF_forces"])
    del train[40].info["REF_energy"], train[40].arrays["REF_forces"]
    train[50] = train[5].copy()
    return {"train": train, "valid": molecules(5, 1), "test": [*molecules(3, 2), train[7]]}


def test_flagged_frames_are_listed_worst_first_however_they_are_sharded(run):
    summary = run(**spoilt())
    heading, *rows = table("flagged")
    assert heading == ("file", "frame", "finding", "value")
    assert [row[:3] for row in rows] == [
        ("train.xyz", "11", "energy_outliers"),
        ("train.xyz", "21", "force_outliers"),
        ("train.xyz", "4", "energy_outliers"),
        ("train.xyz", "31", "overlaps"),
        ("train.xyz", "21", "net_forces"),
        ("train.xyz", "41", "unlabelled"),
        ("test.xyz", "4", "leaks"),
        ("train.xyz", "51", "duplicates"),
        ("test.xyz", "4", "duplicates"),
    ]
    assert [float(row[3]) for row in rows[:4]] == pytest.approx([900, 600, -12, 0.4], rel=0.02)
    assert set(re.findall(r"--drop (\w+)", " ".join(summary["findings"]))) == {*FAULTS} - {"duplicates", "unconverged"}
    run(shard_size="8kB", engine="reference")
    assert table("flagged")[1:] == rows


def test_drop_equals_a_run_on_files_without_those_frames(run, tmp_path):
    sets = spoilt()
    run(**sets, **STATISTICS)
    summary = run(drop=FAULTS, strict=True, **STATISTICS)
    assert "parse" not in computed(summary)
    dropped = {"unlabelled": 1, "overlaps": 1, "energy_outliers": 2, "force_outliers": 1, "duplicates": 2}
    assert summary["counts"] == {"read": 89, "kept": 82, "dropped": dropped}
    assert table("dropped_energy_outliers") == [("train.xyz", "4"), ("train.xyz", "11")]
    cleaned = {name: data for name, data in data_files(tmp_path / "out").items() if not name.startswith("dropped_")}
    sound = [each for index, each in enumerate(sets["train"]) if index not in (3, 10, 20, 30, 40, 50)]
    run(sound, test=sets["test"][:3], **STATISTICS)
    assert cleaned == data_files(tmp_path / "out")


def test_drop_leaks_removes_the_held_out_copies_only(run):
    frames = molecules(30)
    flagged = run([*frames, *frames[:15]], test=[frames[0], *molecules(2, 1)], valid_fraction=0.5)["details"]
    trained = energies_in("train")
    summary = run(drop=["leaks"], valid_fraction=0.5, strict=True)
    assert summary["counts"]["dropped"] == {"leaks": flagged["in_flagged.tsv"]["leaks"]}
    assert energies_in("train") == trained
    assert not trained & (energies_in("val") | energies_in("test/Default"))


def test_another_further_label_is_no_duplicate(run):
    infos = [{}, {"total_charge": 1}, {"total_spin": 3}, {"elec_temp": 300}, {"xc": "pbe"}, {"xc": "scan"}]
    copies = [each for info in infos for each in molecules(6, **info)]
    for spins in [1.0, -1.0], [-1.0, 1.0]:
        for each in molecules(6):
            each.arrays["REF_magmom"] = np.outer(np.resize(spins, len(each)), [0, 0, 1])
            copies.append(each)
    options = {"drop": "duplicates", "keep_keys": ["xc"], "valid_fraction": 0.3}
    assert run(copies, **options)["counts"]["dropped"] == {}
    for shard_size in "1MB", "3kB":
        summary = run([*copies, *(each[::-1] for each in copies)], shard_size=shard_size, **options)
        assert summary["counts"]["dropped"] == {"duplicates": 48}


def test_a_small_head_with_another_zero_is_no_outlier_but_its_own_outlier_is(run):
    small = molecules(20, 1, "CH2", head="b")
    for each in small:
        each.info["REF_energy"] += 3000
    small[4].info["REF_energy"] -= 3000
    run([*molecules(300, head="a"), *small], drop="energy_outliers", head_names=["a", "b"])
    assert table("heads/b/dropped_energy_outliers") == [("train.xyz", "305")]


def test_dropping_failed_calculations_restores_the_e0s_of_a_real_set(run, shared_data):
    frames = ase.io.read(shared_data / "xyz/solvent_xtb_train_200.xyz", "3:")
    options = {"energy_key": "energy_xtb", "forces_key": "forces_xtb", "split": "stable", **STATISTICS}

    def e0s(*frames, **more):
        return literal_eval(run(*frames, **options, **more)["details"]["statistics"]["atomic_energies"])

    sound = e0s(frames[3:])
    for each in frames[:3]:
        each.info["energy_xtb"] += 500 * len(each)
    assert e0s(frames) != pytest.approx(sound, abs=5)
    assert e0s(drop="energy_outliers") == pytest.approx(sound)


@pytest.mark.parametrize("given", ["H,C", ["H", 6], ["H, C"]])
def test_names_may_be_joined_by_commas(run, given):
    frames = molecules(30, config_type="300,K")
    run(frames, elements=given, drop="leaks,duplicates", config_types="300,K")
    assert energies_in("train") | energies_in("val") == energies_of(each for each in frames if "O" not in each.symbols)


def test_selection_counts_frames_within_each_file_and_spares_isolated_atoms(run):
    atoms = [Atoms(symbol, info={"config_type": "IsolatedAtom", "REF_energy": -1.0}) for symbol in "CH"]
    first, second = atoms + molecules(39, config_type="md"), molecules(30, 1, config_type="md") + molecules(9, 2)
    ase.io.write("a.extxyz", first)
    ase.io.write("b.extxyz", second)
    options = {"train_file": "*.extxyz", "shard_size": "5kB", "compute_statistics": True, "E0s": "average"}
    run(**options | {"compute_statistics": False})
    summary = run(stride=2, elements=["H", "6"], config_types=["md", "typo"], **options)
    wanted = [each for each in first[2::2] + second[:30:2] if "O" not in each.symbols]
    assert energies_in("train") | energies_in("val") == energies_of(wanted)
    assert "parse" not in computed(summary)
    assert summary["counts"]["dropped"]["stride"] == 38
    assert len(table("dropped_other_elements")) == summary["counts"]["dropped"]["other_elements"]
    assert json.loads(Path("out/statistics.json").read_text())["atomic_energies"] == "{6: -1.0, 1: -1.0}"
    assert any("--config_types names typo," in text for text in summary["warnings"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"drop": ["overlaps"]}, "--drop overlaps drops every frame of --train_file"),
        ({"drop": ["outliers"]}, "--drop takes duplicates, leaks"),
        ({"elements": ["Cu"]}, "--elements drops every frame of --train_file"),
        ({"elements": ["Qq"]}, "--elements: .*Qq.* is not an atomic number"),
        ({"config_types": ["md"]}, "--config_types drops every frame"),
        ({"split": "stable", "valid_fraction": 1e-9}, "leaves no frame for validation"),
        ({"split": "stable", "valid_file": "train.xyz"}, "cannot go with --valid_file"),
    ],
)
def test_a_refusal_leaves_the_earlier_output_whole(run, tmp_path, options, message):
    frames = molecules(5)
    for each in frames:
        each.positions[1] = each.positions[0]
    run(frames)
    before = data_files(tmp_path / "out")
    with pytest.raises(InputError, match=message):
        run(**options)
    assert data_files(tmp_path / "out") == before


@pytest.mark.parametrize(
    ("name", "cell"),
    [("/a/b.xyz", "/a/b.xyz"), ("=1+1", "'=1+1"), ("/a,=1", '"/a,=1"'), ('/a"b', '"/a""b"'), ("a\n=1", "a\\n=1")],
)
def test_a_file_name_stays_one_cell_of_text(name, cell):
    assert text_cell(name) == cell


def test_closest_distances_equal_ases(run, plots):
    rng, frames, expected = np.random.default_rng(0), [], {}
    for _ in range(25):
        cell = np.diag(rng.uniform(2.5, 9, 3)) + rng.normal(0, 0.4, (3, 3))
        each = Atoms(rng.integers(1, 20, 3), rng.uniform(-2, 6, (3, 3)), cell=cell, pbc=rng.random(3) < 0.7)
        each.info["REF_energy"] = -1.0
        frames.append(each)
        for i, j, distance in zip(*neighbor_list("ijd", each, 3.5), strict=True):
            if each.numbers[i] <= each.numbers[j]:
                pair = f"{each.symbols[i]}–{each.symbols[j]}"
                expected[pair] = min(distance, expected.get(pair, 9))
    run(frames, shard_size="2kB")
    assert plots["Closest distance by element pair"].values == pytest.approx(expected, abs=1e-4)


def test_the_sample_for_distances_takes_overlaps_first_and_searches_each_structure_once(run, plots, monkeypatch):
    searched = []
    monkeypatch.setattr(neighbours, "_BUDGET", 20_000)
    monkeypatch.setattr(
        shardmill.atoms.plots,
        "closest_pairs",
        lambda some: searched.append(len(some)) or neighbours.closest_pairs(some),
    )
    frames = molecules(30, symbols="CH")
    frames[17].positions[1] = frames[17].positions[0] + [0.3, 0, 0]
    run(frames * 3, shard_size="4kB")
    plot = plots["Closest distance by element pair"]
    assert (sum(searched), plot.unit, plot.values) == (6, "Å, in a sample of 18 of 90 frames", {"H–C": 0.3})


def test_outliers_stand_beside_the_histogram_and_the_page_names_elements(run, plots):
    train = molecules(60, config_type="md", REF_stress=np.array([1.0, 2, 3, 9, 9, 9]) / 160.21766) + molecules(9, 1)
    train[0].info["REF_energy"] += 1e5 * len(train[0])
    run(train, **STATISTICS)
    residuals = plots["Energy minus a fit to composition"]
    assert residuals.above == (1, pytest.approx(1e5, abs=1))
    assert np.count_nonzero(residuals.bins.coarsened(24).counts) > 8
    assert plots["Frames by config_type"].values == {"md": 60, "Default": 9}
    assert (sum(plots["Stress"].bins.counts), plots["Stress"].bins.edges[0]) == (60, pytest.approx(2, abs=1e-4))
    page = Path("out/report.html").read_text()
    assert "1 more at 1e+05 →" in page
    assert re.search(r"E0s \(eV\)</h3>.*?<dt>H</dt>", page, re.DOTALL)


def test_virials_are_plotted_as_stress_and_a_collapsed_cell_stands_beside_the_neighbours(run, plots):
    frames = [bulk("Cu", a=a, cubic=True) for a in [*np.linspace(3.2, 4.2, 40), 1.0]]
    for each in frames:
        each.info = {"REF_energy": -14.0, "REF_virials": np.eye(3) * each.get_volume() * 3 * GPa}
    run(frames, split="mace", **STATISTICS)
    assert plots["Stress"].bins.edges[0] == pytest.approx(-3, abs=1e-4)
    neighbours = plots["Neighbours within 5 Å"]
    assert neighbours.above == (1, len(neighbor_list("i", frames[-1], 5.0)) / 4)
    assert (sum(neighbours.bins.counts), neighbours.bins.edges[-1] < 100) == (36, True)


def test_a_selection_that_leaves_nothing_says_what_there_is(run):
    structures = [Atoms(formula, [[0, 0, 0], [0, 0, 1.1]], info={"REF_energy": -1.0}) for formula in ("CO", "NO")]
    structures[0].info["config_type"] = "md"
    with pytest.raises(InputError, match=r"These frames have: C, N, O\.$"):
        run(structures, elements="O")
    with pytest.raises(InputError, match=r"Their types are: Default, md\.$"):
        run(config_types="MD")


def test_isolated_atoms_are_no_loss_in_the_headline(run):
    lone = [Atoms(symbol, info={"config_type": "IsolatedAtom", "REF_energy": -1.0}) for symbol in "HCNO"]
    assert run(lone + molecules(12))["counts"]["dropped"] == {"isolated_atom": 4}
    assert "records dropped" not in Path("out/report.html").read_text()
