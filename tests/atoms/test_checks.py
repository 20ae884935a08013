"""The checks, filters, plots and traces of the atoms flow, on structures with planted faults."""

import json
import re
from collections import Counter
from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase.build import bulk
from ase.calculators.emt import EMT

from helpers.mace import frames_in
from helpers.molecules import E0, STATISTICS, molecules, place
from helpers.support import command, computed, data_files
from shardmill.errors import InputError
from shardmill.readers.frames import xyz
from shardmill.steps.frames import all_frames
from shardmill.steps.frames.energy_outliers import EnergyFit
from shardmill.storage.publishing.origins import places_of
from shardmill.storage.publishing.output import Output


def test_clean_data_passes_strict(run):
    assert run(molecules(80), test=molecules(10, seed=1), strict=True, **STATISTICS)["findings"] == []


def test_a_structure_in_two_sets_is_found_in_any_atom_order_and_with_other_labels(run):
    train, valid, test = molecules(30), molecules(5, seed=1), molecules(5, seed=2)
    valid[3], test[0], test[1], test[2], test[3] = train[17][::-1], *(train[n].copy() for n in (2, 3, 4, 5))
    valid[3].info = {"REF_energy": train[17].info["REF_energy"] + 0.01}
    test[0].cell = [30, 30, 30]
    # These three differ: by a small step, by periodic vectors, and by which atom is where.
    test[1].positions[0, 0] += 0.001
    test[2].cell, test[2].pbc = [30, 30, 30], True
    test[3].numbers[:] = test[3].numbers[::-1].copy()
    assert run(train, valid, test)["findings"] == [
        "Structures that are also in train: 1 validation frame and 1 test frame. "
        f"The first is at {place(valid, 3, 'valid.xyz')}, and equals {place(train, 17)}. "
        "To remove them from validation and test, add --drop leaks.",
        f"Near copies of training frames, within 0.02 Å RMSD: 1 test frame. The first is at "
        f"{place(test, 1, 'test.xyz')}, close to {place(train, 3)}. "
        "Errors on such frames look better than they are. To remove them from validation and test, add "
        "--drop near_copies.",
    ]


def test_repeats_that_the_split_parts_are_counted(run):
    [finding] = run(molecules(25) * 2, valid_fraction=0.4, split="mace")["findings"]
    train, valid = ([each["positions"].tobytes() for each in frames_in(f"out/{name}")] for name in ("train", "val"))
    assert f": {sum(each in train for each in valid)} validation frames." in finding


def test_elements_missing_from_train(run):
    test = molecules(4, seed=1) + molecules(2, symbols="NH3")
    lone = molecules(1, symbols="N", config_type="IsolatedAtom")
    assert run(lone + molecules(30), test=test)["findings"] == [
        f"Elements missing from train: N, in 2 validation or test frames. The first is at {place(test, 4, 'test.xyz')}."
    ]


def test_a_rank_deficient_fit_is_a_finding_only_where_it_is_used(run):
    train = molecules(10, symbols="C2") + molecules(20, symbols="H2O")
    [finding] = run(train, **STATISTICS)["findings"]
    assert "rank 2 for 3 elements" in finding
    assert f"E0s of H, O. The first frame with such an element is at {place(train, 10)}." in finding
    assert run(compute_statistics=True, E0s=E0)["findings"] == []


@pytest.mark.parametrize("engine", ["auto", "reference"])
def test_overlaps_directly_across_a_boundary_and_in_a_tiny_cell(run, monkeypatch, engine):
    monkeypatch.setattr(xyz, "TUNED_FROM_BYTES", 0)
    train = molecules(20, symbols="CH2O")
    train[4].positions[:, 0], train[4].cell, train[4].pbc = [0.1, 2, 4, 5.9], [6, 6, 6], True
    train[4].positions[:, 1:] = 0
    train[7].positions[1] = train[7].positions[0]
    train[9].cell, train[9].pbc = np.eye(3) * 1e-10, True
    # None of these overlaps: a short bond, a cell too skewed to search, and an atom absurdly far away.
    train[11].positions[1] = train[11].positions[0] + [0.51, 0, 0]
    train[12].cell, train[12].pbc = [[9, 0, 0], [9, 1e-4, 0], [0, 0, 9]], True
    train[13].positions[0] = 1e200
    for each in train:
        del each.arrays["REF_forces"]
    assert run(train, engine=engine)["findings"] == [
        f"Overlapping atoms, closer than 0.5 Å: 3 frames. The first is at {place(train, 4)}, with 0.20 Å. "
        "To remove such frames, add --drop overlaps."
    ]


@pytest.mark.parametrize("error", [15, 5000, 1e9, 1e300])
def test_wrong_energies_do_not_hide_each_other(run, error):
    train = molecules(100)
    for index in range(20, 100, 12):
        train[index].info["REF_energy"] += error
    [finding] = run(train)["findings"]
    assert finding.startswith(f"Outlying energies: 7 frames. The first is at {place(train, 20)}, ")
    assert "above" in finding


def test_mixtures_heads_free_atoms_and_unsampled_compositions_are_no_outliers(run, monkeypatch):
    monkeypatch.setattr(all_frames, "SAMPLE_SIZE", 150)
    calm, hot = molecules(200, symbols="H2O"), molecules(50, seed=1, symbols="H2O")
    for each in hot:
        each.info["REF_energy"] += 3
        each.arrays["REF_forces"] *= 30
    other_zero = molecules(15, seed=2, symbols="H2O", head="other", REF_energy=-14.0)
    rare = [*molecules(1, symbols="H2"), *molecules(1, symbols="O"), *molecules(1, symbols="CH4")]
    frames = calm + hot + other_zero + rare
    assert run(frames, head_names=["Default", "other"])["findings"] == []


def test_one_wrong_energy_among_compounds_of_many_elements():
    rng = np.random.default_rng(0)
    counts = np.zeros((4000, 89), int)
    for row in counts:
        row[rng.choice(89, 3, replace=False, p=np.arange(1, 90) / 4005)] = rng.integers(1, 9, 3)
    energies = counts @ -(np.arange(89.0) ** 2.4) / counts.sum(axis=1) + rng.laplace(0, 0.1, 4000)
    energies[np.argmax(counts[:, 88] > 0)] = 0
    fit = EnergyFit.of(np.arange(89), counts, energies)
    residuals = fit.residuals(np.arange(89), counts, energies)
    assert np.flatnonzero(np.abs(residuals) > fit.limit).tolist() == np.flatnonzero(energies == 0).tolist()
    assert np.isnan(residuals).mean() < 0.01


def test_forces_that_were_zeroed_or_turned_are_a_finding(run):
    train, crystal = molecules(40, symbols="CH3OH"), bulk("Cu", cubic=True)
    crystal.rattle(0.05)
    crystal.calc = EMT()
    crystal.arrays["REF_forces"], crystal.calc = crystal.get_forces(), None
    train += [crystal, crystal.copy()]
    assert run(train)["findings"] == []
    train[3].rotate(70, "z")
    train[41].arrays["REF_forces"][:2] = 0
    [finding] = run(train)["findings"]
    assert finding.startswith(
        f"Forces that leave a net force, or a net torque on a molecule: 2 frames. The first is at {place(train, 3)}"
    )
    assert run(drop=["net_forces"])["counts"]["dropped"] == {"net_forces": 2}


@pytest.mark.parametrize("symbols", ["C6H6", None], ids=["one formula", "mixed"])
def test_a_file_whose_energies_have_another_zero_is_named(run, symbols):
    frames, files = molecules(500, symbols=symbols), ["a.extxyz", "b.extxyz"]
    ase.io.write("a.extxyz", frames[:350])
    ase.io.write("b.extxyz", frames[350:])
    assert run(train_file=files)["findings"] == []
    for each in frames[350:]:
        each.info["REF_energy"] += 300
    ase.io.write("b.extxyz", frames[350:])
    [finding] = [text for text in run(train_file=files, shard_size="50kB")["findings"] if "another zero" in text]
    assert "per atom: b.extxyz (+" in finding
    assert "a.extxyz" not in finding


def test_one_molecule_from_three_codes_is_a_finding(run):
    for seed, (code, energy) in enumerate({"vasp": -24.1, "espresso": -219.7, "gaussian": -1102.7}.items()):
        ase.io.write(f"{code}.extxyz", molecules(1, seed, "CH4", REF_energy=energy))
    [finding] = run(train_file="*.extxyz")["findings"]
    assert "gaussian.extxyz (-177), vasp.extxyz (+39.1)." in finding


def faulty():
    train = molecules(160)
    train[50].arrays["REF_forces"][1] = [300, 0, 400]
    train[120].arrays["REF_forces"][0] = [0, 90, 0]
    train[70].info["REF_energy"] = 0.0
    train[90].positions[1] = train[90].positions[0] + 0.1
    return train, [*molecules(3, seed=1, symbols="NH3"), *train[100:104]]


def test_findings_and_plots_do_not_depend_on_sharding_or_engine(run, plots, monkeypatch):
    monkeypatch.setattr(all_frames, "SAMPLE_SIZE", 100)
    train, test = faulty()
    found, drawn = run(train, test=test, **STATISTICS)["findings"], dict(plots)
    assert len(found) == 6
    assert f"2 frames. The first is at {place(train, 50)}, with 500 eV/Å." in found[-2]
    for options in ({"shard_size": "5kB"}, {"shard_size": "30kB", "engine": "reference", "num_process": 3}):
        assert (run(**options, **STATISTICS)["findings"], plots) == (found, drawn)


def test_plots_count_the_frames_that_are_written(run, plots):
    train = molecules(40)
    del train[3].arrays["REF_forces"]
    train[5].arrays["REF_forces"][0] = 99
    run(train, max_force=50, **STATISTICS)
    del train[5]
    assert plots["Elements"].values == Counter(symbol for each in train for symbol in each.symbols)
    assert (plots["Label coverage"].values["forces"], plots["Label coverage"].whole) == (38, 39)
    energies, forces = plots["Energy"].bins, plots["Largest force in a frame"].bins
    expected = [each.info["REF_energy"] / len(each) for each in train]
    assert energies.counts == np.histogram(expected, energies.edges)[0].tolist()
    largest = [np.linalg.norm(each.arrays["REF_forces"], axis=1).max() for each in train[:3] + train[4:]]
    assert forces.counts == np.histogram(np.log2(largest), forces.edges)[0].tolist()
    assert sum(plots["Neighbours within 5 Å"].bins.counts) == len(frames_in("out/train"))


def test_strict_fails_the_command_and_publishes_nothing(tmp_path):
    ase.io.write(tmp_path / "train.xyz", faulty()[0])
    done = command("atoms", "--train_file", "train.xyz", "--runner", "inline", "--strict", cwd=tmp_path)
    assert (done.returncode, "Outlying forces" in done.stderr) == (2, True)
    assert not (tmp_path / "train").exists()


def test_max_force_equals_a_run_on_files_without_those_frames(run, tmp_path):
    train, test = faulty()[0], molecules(5, seed=1)
    test[2].arrays["REF_forces"][0] = [40, 40, 0]
    test[3].arrays["REF_forces"][0] = [30, 40, 0]
    run(train, test=test, shard_size="20kB", num_process=2, **STATISTICS)
    summary = run(max_force=50, shard_size="20kB", num_process=2, **STATISTICS)
    assert summary["counts"] == {"read": 165, "kept": 162, "dropped": {"max_force": 3}}
    assert not {"parse", "neighbours"} & computed(summary).keys()
    filtered = data_files(tmp_path / "out")
    listed = filtered.pop("dropped_max_force.tsv").decode().replace(f"{tmp_path}/", "")
    assert listed == "file\tframe\ntrain.xyz\t51\ntrain.xyz\t121\ntest.xyz\t3\n"
    del train[120], train[50], test[2]
    run(train, test=test, num_process=2, **STATISTICS)
    assert data_files(tmp_path / "out") == filtered
    with pytest.raises(InputError, match=r"--max_force 0.001 drops every frame of --train_file"):
        run(max_force=0.001)


def grouped(count=120):
    train = molecules(count)
    for index, each in enumerate(train):
        # The quote sends a frame past the header kernel.
        each.info["run"] = f"md {index % 20}" + '"' * (index % 20 == 3)
    return train


def held_groups(train):
    group_of = {each.info["REF_energy"]: each.info["run"] for each in train}
    staying, held = ({group_of[each["properties/energy"]] for each in frames_in(f"out/{n}")} for n in ("train", "val"))
    assert not staying & held
    return held


def test_split_by_keeps_groups_whole_however_they_are_read(run, monkeypatch):
    monkeypatch.setattr(xyz, "TUNED_FROM_BYTES", 0)
    train = grouped()
    everything = molecules(1, symbols="H", config_type="IsolatedAtom") + train
    run(everything)
    summary = run(split_by="run", valid_fraction=0.25)
    assert "parse" not in computed(summary)
    assert summary["details"]["frames"] == {"train": 90, "val": 30}
    held = held_groups(train)
    for each in everything:
        each.info["REF_forces"] = each.arrays.pop("REF_forces")
    ase.io.write("all.traj", everything)
    for options in ({"shard_size": "9kB"}, {"engine": "reference"}, {"train_file": "all.traj"}, {"split_by": "RUN"}):
        run(**{"split_by": "run", "valid_fraction": 0.25} | options)
        assert held_groups(train) == held
    run(split_by="run", valid_fraction=0.25, seed=1)
    assert held_groups(train) != held


def test_split_by_warns_of_groups_too_large_for_the_share(run):
    summary = run(molecules(28, run="a") + molecules(12, seed=1, run="b"), split_by="run")
    assert "too large to meet --valid_fraction 0.1: 12 of 40 frames are held out" in summary["warnings"][0]


def test_split_by_refuses_what_it_cannot_split(run):
    train = grouped(40)
    del train[33].info["run"]
    with pytest.raises(InputError, match=re.escape(place(train, 33)) + ": the frame has no run, .* are: .*REF_energy"):
        run(train, split_by="run", shard_size="5kB")
    with pytest.raises(InputError, match="every training frame has the same value"):
        run(molecules(5, run="a"), split_by="run")
    with pytest.raises(InputError, match="--split_by cannot go with --valid_file"):
        run(valid_file="train.xyz", split_by="run")


def test_every_item_is_traced_to_its_file_and_frame(run, tmp_path):
    sources = {
        "a.xyz": molecules(1, symbols="H", config_type="IsolatedAtom") + molecules(40, seed=1),
        "b.xyz": molecules(2, seed=2),
        "c.xyz": molecules(3, seed=3),
        "d.traj": molecules(6, seed=4),
        "e.xyz": molecules(6, seed=5, config_type="x/y") + molecules(6, seed=6, config_type="z"),
    }
    for each in [*sources["a.xyz"][5:22], sources["b.xyz"][0], sources["d.traj"][1]]:
        each.info["REF_energy"] = np.nan
    sources["a.xyz"][30].arrays["REF_forces"][0] = 99
    (tmp_path / "in").mkdir()
    for name, structures in sources.items():
        ase.io.write(f"in/{name}", structures)
    inputs = {"train_file": "in/[a-d].*", "test_file": "in/e.xyz"}
    summary = run(**inputs, shard_size="4kB", num_process=12, on_error="skip", max_force=50)
    manifest = json.loads((tmp_path / "out/manifest.json").read_text())
    names = {path.parent.relative_to("out").as_posix() for path in Path("out").rglob("*.h5")}
    assert (len(names), summary["details"]["frames"].keys()) == (4, names)
    for name in names:
        for item, frame in enumerate(frames_in(f"out/{name}")):
            [origin] = places_of(Output.at("out/"), manifest, name, item)
            file, number = origin.split(", frame ")
            assert sources[Path(file).name][int(number) - 1].info["REF_energy"] == frame["properties/energy"]


@pytest.mark.parametrize(
    ("name", "energy", "forces"),
    [
        ("3bpa_train_300K", "energy", "forces"),
        ("carbon_100", "energy", "force"),
        ("eth_meth", "energy", "forces"),
        ("janus_mlip_train", "dft_energy", "dft_forces"),
        ("qm9_100", "U0", "REF_forces"),
        ("solvent_xtb_train_200", "energy_xtb", "forces_xtb"),
    ],
)
def test_real_data_raises_no_alarm(run, shared_data, name, energy, forces):
    path = shared_data / "xyz" / f"{name}.xyz"
    assert run(train_file=path, energy_key=energy, forces_key=forces)["findings"] == []


@pytest.mark.parametrize(
    ("spoil", "harmless", "harmful", "message"),
    [
        (lambda frame: frame.info.update(REF_energy=0.0), 0, 30, "Energies of exactly 0: 30 of 60"),
        (lambda frame: frame.arrays["REF_forces"].fill(0), 30, 60, "Every force is exactly 0, in all 60"),
        (lambda frame: frame.info.update(config_weight=0.0), 6, 7, "A config_weight of 0 or less: 7 of 60"),
    ],
    ids=["energy", "forces", "weight"],
)
def test_placeholders_are_a_finding(run, spoil, harmless, harmful, message):
    train = molecules(60)
    for frame in train[60 - harmless :]:
        spoil(frame)
    assert run(train)["findings"] == []
    for frame in train[60 - harmful :]:
        spoil(frame)
    [finding] = [each for each in run(train, shard_size="4KB")["findings"] if each.startswith(message)]
    assert place(train, 60 - harmful) in finding


def test_missing_energies_and_unmatched_weights_are_warnings(run):
    train = molecules(60, config_type="bulk")
    assert run(train, config_type_weights='{"bulk": 10}')["warnings"] == []
    for frame in train[10:]:
        del frame.info["REF_energy"]
    missing, unmatched = run(train, config_type_weights='{"Bulk": 10}')["warnings"]
    assert missing == "50 of 60 frames are written without energy. To drop and list them, add --steps missing_labels."
    assert re.search("no effect for Bulk: .* include: bulk", unmatched)
    # Without any forces, that step would drop every frame.
    for frame in train:
        frame.info["REF_virials"] = np.eye(3)
        del frame.arrays["REF_forces"]
    assert "50 of 60 frames are written without energy." in run(train)["warnings"]


def test_a_cell_under_another_key_is_a_finding(run):
    train = molecules(20, cell=np.array([20, 0, 0, 0, 20, 0, 0, 0, 20]))
    [finding] = run(train)["findings"]
    assert "train.xyz has cell= but no Lattice=" in finding
    for frame in train:
        frame.cell = [20, 20, 20]
    assert run(train)["findings"] == []
