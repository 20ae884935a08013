"""The atoms flow on small files: each defect of mace_prepare_data, with the right result."""

import ast
import json
import random

import ase.io
import numpy as np
import pytest

from flows.atoms import atoms
from helpers.mace import exactly, frames_in
from helpers.support import computed, data_files, gzipped, snapshot, write_lines
from shardmill.errors import InputError, RunError
from shardmill.formats.mace_hdf5 import ShardFile
from shardmill.storage import threads

COLUMNS = "Properties=species:S:1:pos:R:3"


def frame(header="REF_energy=-1.0", species="HO", forces="REF_forces", seed=0):
    rng = random.Random(seed)
    rows = [" ".join([symbol, *(f"{rng.uniform(-2, 2):.6f}" for _ in range(6 if forces else 3))]) for symbol in species]
    return "\n".join([str(len(species)), f"{COLUMNS}{f':{forces}:R:3' * bool(forces)} {header}", *rows]) + "\n"


def many(count):
    rng = random.Random(count)
    kinds = ["H" * rng.randint(1, 6) + "O" * rng.randint(0, 3) + "C" for _ in range(count)]
    return "".join(frame(f"REF_energy={-500 * len(kind) + rng.random()}", kind, seed=n) for n, kind in enumerate(kinds))


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(text=None, **options):
        if text is not None:
            (tmp_path / "in.xyz").write_text(text)
        return atoms(**{"train_file": "in.xyz", "h5_prefix": "out/", "runner": "inline", "split": "mace"} | options)

    return run


def statistics(folder):
    return json.loads((folder / "out/statistics.json").read_text())


def first_frame(run, folder, text, **options):
    run(text + frame(), valid_file="in.xyz", shuffle=False, **options)
    return frames_in(folder / "out/train")[0]


STATISTICS = {"compute_statistics": True, "E0s": "average"}


def test_average_e0s_are_plain_numbers_and_the_least_squares_fit(run, tmp_path):
    run(many(60), **STATISTICS, atomic_numbers="[1, 6, 7, 8]")
    train = frames_in(tmp_path / "out/train")
    counts = [[np.sum(each["atomic_numbers"] == z) for z in (1, 6, 7, 8)] for each in train]
    fit = np.linalg.lstsq(counts, [each["properties/energy"] for each in train])[0]
    found = ast.literal_eval(statistics(tmp_path)["atomic_energies"])
    assert found == pytest.approx(dict(zip((1, 6, 7, 8), fit, strict=True)), abs=1e-8)


def test_statistics_and_frames_do_not_depend_on_sharding_or_engine(run, tmp_path):
    results = []
    for options in (
        {"num_process": 1},
        {"num_process": 8, "shard_size": "3kB"},
        {"shard_size": "9kB", "engine": "reference"},
    ):
        run(many(120), **STATISTICS, **options)
        results.append((statistics(tmp_path), exactly(frames_in(tmp_path / "out/train"))))
    assert results[0] == results[1] == results[2]


def test_a_shuffle_of_two_rounds_writes_what_one_round_does(run, tmp_path):
    one = run(many(100), num_process=2)
    two = run(num_process=2, shard_size="2kB", h5_prefix="small/")
    assert "repartition" in two["stages"].keys() - one["stages"].keys()
    for folder in "train", "val":
        assert exactly(frames_in(tmp_path / "small" / folder)) == exactly(frames_in(tmp_path / "out" / folder))


def test_a_fixed_number_of_shards_has_the_same_bytes_at_any_shard_size(run, tmp_path):
    run(many(400), num_process=2)
    run(num_process=2, shard_size="20kB", h5_prefix="small/")
    assert data_files(tmp_path / "small") == data_files(tmp_path / "out")


@pytest.mark.parametrize(
    ("change", "stages"),
    [
        ({}, set()),
        ({"seed": 1}, {"split", "add_up", "statistics", "scatter", "write", "list_flagged"}),
        (
            {"valid_fraction": 0.3},
            {"write_indices", "split", "add_up", "statistics", "scatter", "write", "list_flagged"},
        ),
        ({"r_max": 2.0}, {"neighbours", "add_up", "statistics"}),
        ({"E0s": "{1: 0, 6: 0, 8: 0}"}, {"statistics"}),
        ({"config_type_weights": {"Default": 2}}, {"write"}),
    ],
)
def test_a_change_computes_only_what_follows_from_it(run, change, stages):
    run(many(40), **STATISTICS)
    assert computed(run(**STATISTICS | change)).keys() == stages


def test_stale_shards_are_removed_and_none_is_empty(run, tmp_path):
    run(many(5), num_process=8, test_file="in.xyz")
    assert len(list(tmp_path.glob("out/train/*"))) == 4
    run(num_process=1)
    assert data_files(tmp_path / "out").keys() == {"train/train_0.h5", "val/val_0.h5"}
    assert not (tmp_path / "out/test").exists()


def test_a_failed_write_is_retried_and_then_an_error(run, tmp_path, monkeypatch):
    run(many(5))
    before, tries = snapshot(tmp_path / "out"), []

    def failing(*arguments):
        tries.append(1)
        raise OSError(5, "Input/output error")

    monkeypatch.setattr(ShardFile, "write", failing)
    monkeypatch.setattr(threads, "RETRY_DELAYS", (0, 0))
    with pytest.raises(RunError, match="Input/output error"):
        run(seed=5)
    assert (len(tries), snapshot(tmp_path / "out")) == (3, before)


def test_isolated_atoms_give_the_e0s_under_the_literal_key(run, tmp_path):
    lone = [("H", -1), ("O", -2041.5), ("H", -13.6), ("N", -1484.0)]
    text = "".join(frame(f"energy={energy} config_type=IsolatedAtom", symbol) for symbol, energy in lone)
    summary = run(text + frame("energy=-2056.1") * 2, energy_key="energy", **STATISTICS)
    assert statistics(tmp_path)["atomic_energies"] == "{1: -13.6, 8: -2041.5}"
    assert statistics(tmp_path)["mean"] == pytest.approx(-0.5)
    assert summary["counts"] == {"read": 6, "kept": 2, "dropped": {"isolated_atom": 4}}
    assert summary["details"]["frames_with_label"]["energy"] == 2
    assert any("E0s of N are left out" in warning for warning in summary["warnings"])


def test_an_absent_label_under_its_literal_key_has_weight_zero(run, tmp_path):
    keys = {"energy_key": "energy", "forces_key": "forces", "stress_key": "stress"}
    found = first_frame(run, tmp_path, frame("", forces="") + frame("energy=1.0", forces="forces"), **keys)
    for label in ("energy", "forces", "stress"):
        assert (found[f"properties/{label}"], found[f"property_weights/{label}"]) == (b"None", 0)


def test_frames_without_a_label_stay_out_of_its_statistic(run, tmp_path):
    run(many(20), **STATISTICS, valid_file="in.xyz")
    complete = statistics(tmp_path)
    summary = run(many(20) + frame("", forces=""), **STATISTICS, valid_file="in.xyz")
    for key in ("atomic_energies", "mean", "std"):
        assert statistics(tmp_path)[key] == complete[key]
    assert "1 training frames have no energy, and are left out of `mean`." in summary["warnings"]


def test_dipole_head_charge_and_spin_are_stored(run, tmp_path):
    run(frame('dipole="1.5 2 3" head=pbe total_charge=-1 total_spin=2'), valid_file="in.xyz")
    [found] = frames_in(tmp_path / "out/train")
    values = [found[f"properties/{name}"] for name in ("dipole", "head", "total_charge", "total_spin")]
    assert [values[0].tolist(), *values[1:]] == [[1.5, 2, 3], b"pbe", -1, 2]


def test_keys_that_ase_moves_and_forces_on_fixed_atoms_are_the_files(run, tmp_path):
    text = f"1\n{COLUMNS}:move_mask:L:1:forces:R:3:charges:R:1 free_energy=-2.5\nH 0 0 0 F 1 2 3 0.25\n"
    found = first_frame(run, tmp_path, text, energy_key="free_energy", forces_key="forces", charges_key="charges")
    assert [found[f"properties/{name}"].tolist() for name in ("energy", "forces", "charges")] == [
        -2.5,
        [[1, 2, 3]],
        [0.25],
    ]


def test_test_sets_get_safe_and_unique_names(run, tmp_path):
    types = ["a/b", "a_b", "../up", "..", "Bulk", "bulk", "t.1", "t.2", "x[1]", ".hidden", "plain-é"]
    run("".join(frame(f'REF_energy=1.0 config_type="{name}"') for name in types), test_file="in.xyz")
    folders = list(tmp_path.glob("out/test/[!.]*"))
    assert sorted(frames_in(folder)[0]["config_type"].decode() for folder in folders) == sorted(types)
    assert len({folder.stem.lower() for folder in folders}) == len(types)
    assert {"a_b", "Bulk", "t.1", "plain-é"} <= {folder.name for folder in folders}


def test_the_prefix_is_joined_as_text_and_the_work_dir_is_created(run, tmp_path):
    for _ in range(2):
        run(many(100), h5_prefix="out_", work_dir="new/folder")
        listed = tmp_path / "new/folder/valid_indices_123.txt"
        assert len(listed.read_text().split()) == 10
        listed.unlink()
    assert {"out_train", "out_val", "out_manifest.json", "out_.shardmill"} <= {path.name for path in tmp_path.iterdir()}


def test_by_default_nothing_is_written_outside_the_output(run, tmp_path):
    own = write_lines(tmp_path / "valid_indices_123.txt", ["mine"])
    run(many(100))
    assert {path.name for path in tmp_path.iterdir()} == {"in.xyz", "out", own.name}
    assert own.read_text() == "mine\n"
    assert len((tmp_path / "out" / own.name).read_text().split()) == 10
    for work_dir in "", "out", "out":
        run(work_dir=work_dir, valid_fraction=0.2)
        assert len((tmp_path / "out" / own.name).read_text().split()) == 20


def test_the_work_dir_is_checked_before_any_work(run, tmp_path):
    run(many(100), work_dir=".")
    run(work_dir=".", valid_fraction=0.2)
    listed = (tmp_path / "valid_indices_123.txt").read_text()
    with pytest.raises(InputError, match=r"valid_indices_123.txt already exists, and was not written for this output"):
        run(h5_prefix="other/", work_dir=".")
    with pytest.raises(InputError, match=r"--work_dir in.xyz/work: Not a directory"):
        run(h5_prefix="other/", work_dir="in.xyz/work")
    assert (tmp_path / "valid_indices_123.txt").read_text() == listed
    assert not list(tmp_path.glob("other/**/parse"))
    run(h5_prefix="other/", work_dir=".", overwrite=True)
    assert len((tmp_path / "valid_indices_123.txt").read_text().split()) == 10


@pytest.mark.parametrize("with_test_file", [False, True])
def test_a_file_that_the_user_adds_to_the_output_is_never_replaced(run, tmp_path, with_test_file):
    run(many(20))
    own = write_lines(tmp_path / "out/test/Default/Default_0.h5", ["mine"])
    if with_test_file:
        with pytest.raises(InputError, match=r"Default_0.h5"):
            run(test_file="in.xyz")
    else:
        run(seed=1)
    assert own.read_text() == "mine\n"


@pytest.mark.parametrize("pattern", ["data", "data/*.xyz"])
def test_a_folder_with_test_files_is_not_trained_on(run, tmp_path, pattern):
    (tmp_path / "data").mkdir()
    for name, count in {"train": 20, "test": 5}.items():
        (tmp_path / f"data/{name}.xyz").write_text(many(count))
    with pytest.raises(InputError, match=r"held-out files, such as \S*test\.xyz.*--test_file"):
        run(train_file=pattern)
    assert run(train_file=["data/train.xyz", "data/test.xyz"], read_held_out=True)["counts"]["kept"] == 25


def test_every_reason_for_a_drop_has_its_list(run, tmp_path):
    text = frame("REF_energy=-1 config_type=IsolatedAtom", "H") + many(20) + frame(species="HQ")
    dropped = run(text, stride=2, on_error="skip")["counts"]["dropped"]
    assert dropped == {"unknown_element": 1, "isolated_atom": 1, "stride": 10}
    lists = {path.stem: path.read_text().split()[3::2] for path in tmp_path.glob("out/dropped_*.tsv")}
    assert lists == {
        "dropped_broken": ["22"],
        "dropped_unknown_element": ["22"],
        "dropped_isolated_atom": ["1"],
        "dropped_stride": [str(number) for number in range(2, 22, 2)],
    }


def test_warnings_name_what_is_missing_or_unused(run):
    summary = run(
        frame('REF_energy=1.0 stress="1 2 3 4 5 6"', forces="") * 3, **STATISTICS, virials_key="virial", batch_size=4
    )
    text = "\n".join(summary["warnings"])
    assert "--scaling no_scaling" in text
    assert "has stress, which is not used. To store it, pass --stress_key stress" in text
    assert "--batch_size, --scaling and --heads have no effect" in text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"energy_key": "E", "forces_key": "F"}, "header keys are: .*REF_energy.*columns are: .*REF_forces"),
        ({"energy_key": "dft_energy"}, "--energy_key: .*in.xyz has no dft_energy. Its header keys are: .*REF_energy"),
        ({"config_type_weights": "{bulk: 2"}, "--config_type_weights: expected a dict"),
        ({"config_type_weights": "{'bulk': 'heavy'}"}, "'heavy' is not a finite number"),
        ({"compute_statistics": True}, "need an E0 for H, C, O"),
        ({"compute_statistics": True, "E0s": "{1: -13.6, 'C': -1}"}, "need an E0 for O"),
        ({**STATISTICS, "atomic_numbers": [1, 6]}, "--atomic_numbers leaves out O"),
        ({"E0s": "absent.json"}, "no such file"),
    ],
)
def test_a_wrong_option_is_an_error(run, options, message):
    with pytest.raises(InputError, match=message):
        run(many(20), **options)


def test_maces_yaml_and_an_e0s_file(run, tmp_path):
    (tmp_path / "e0.json").write_text('{"1": -13.6, "6": -1029, "8": -2042.0}', "utf-8-sig")
    write_lines(tmp_path / "job.yaml", ["E0s: e0.json", "atomic_numbers: [1, 6, 8]", "compute_statistics: True"])
    run(many(20), config="job.yaml")
    assert statistics(tmp_path)["atomic_energies"] == "{1: -13.6, 6: -1029.0, 8: -2042.0}"


def test_a_broken_frame_is_located_or_skipped(run):
    text = frame() * 30 + frame(species="HQ") + frame() * 3
    with pytest.raises(InputError, match=r"in.xyz, line 124, frame 31"):
        run(text, shard_size="1kB")
    summary = run(text, shard_size="1kB", on_error="skip")
    assert (summary["counts"]["read"], summary["counts"]["kept"]) == (34, 33)
    assert "in.xyz, line 121" in summary["warnings"][-1]


def test_a_cell_that_needs_too_many_images_is_located(run):
    with pytest.raises(InputError, match=r"in.xyz, line 9: .*images"):
        run(frame() * 2 + frame('REF_energy=1.0 Lattice="1e-3 0 0 0 1e-3 0 0 0 1e-3"'), **STATISTICS)


def test_several_files_archives_and_other_formats(run, tmp_path):
    run(many(30))
    (tmp_path / "in").mkdir()
    structures = ase.io.read("in.xyz", ":")
    lines = many(30).splitlines(keepends=True)
    ten = sum(len(each) + 2 for each in structures[:10])
    (tmp_path / "in/a.xyz.gz").write_bytes(gzipped("".join(lines[:ten]).encode()))
    (tmp_path / "in/b.extxyz").write_text("".join(lines[ten:]).replace("\n", "\r\n"), "utf-16", newline="")
    run(train_file="in", h5_prefix="several/")
    assert data_files(tmp_path / "several") == data_files(tmp_path / "out")

    ase.io.write("in.traj", structures)
    run(train_file="in.traj", h5_prefix="traj/")
    energies = [
        [each["properties/energy"] for each in frames_in(tmp_path / name / "train")] for name in ("out", "traj")
    ]
    assert energies[0] == energies[1]


def test_a_file_that_the_trainer_would_load_is_refused_even_with_overwrite(run, tmp_path):
    write_lines(tmp_path / "out/train/notes.txt", ["mine"])
    with pytest.raises(InputError, match=r"notes.txt was not written by shardmill, and a trainer would load it"):
        run(many(5), overwrite=True)
