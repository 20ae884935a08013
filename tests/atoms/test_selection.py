"""--select and --select_against."""

from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk
from scipy.spatial.distance import cdist, pdist
from scipy.spatial.transform import Rotation
from skmatter.sample_selection import FPS

from helpers.dynamics import heated
from helpers.molecules import molecules
from helpers.published import crystals
from helpers.support import computed, data_files, summary_of
from shardmill.atoms.selection import farthest
from shardmill.errors import InputError
from shardmill.frames.descriptors import COLUMNS, descriptors
from shardmill.readers.frames.images import ImageStore
from shardmill.readers.frames.keys import Keys

UNSPLIT = {"format": "extxyz", "valid_fraction": 0, "keep_keys": ["serial"], "shuffle": False}


def numbered(frames, first=0):
    for serial, frame in enumerate(frames, first):
        frame.info["serial"] = serial
    return frames


def chosen(name="train"):
    return [int(frame.info["serial"]) for frame in ase.io.read(f"out/{name}.xyz", ":")]


def described(structures, engine="auto"):
    return descriptors(ImageStore(Keys(), {}, "auto").store(structures).frames, engine)


def mixed(seed=0):
    slabs = crystals(5, seed + 1)
    for slab in slabs:
        slab.pbc = [True, False, True]
    return numbered(molecules(40, seed) + crystals(15, seed) + slabs)


def disguised(frames, seed):
    """Each is turned, moved and renumbered, and wrapped into its cell."""
    rng, made = np.random.default_rng(seed), []
    for frame in frames:
        frame, turn = frame[rng.permutation(len(frame))], Rotation.random(rng=rng).as_matrix()
        frame.cell, frame.positions = frame.cell.array @ turn, frame.positions @ turn + rng.normal(0, 9, 3)
        frame.arrays["REF_forces"] = frame.arrays["REF_forces"] @ turn
        frame.wrap()
        made.append(frame)
    return made


@pytest.mark.parametrize("seed", range(3))
def test_a_descriptor_is_the_same_however_the_structure_is_written_and_on_both_engines(seed):
    expected = described(frames := mixed(seed))
    assert pdist(expected).min() > 1e-3
    np.testing.assert_allclose(described(frames, "reference"), expected, atol=1e-6)
    np.testing.assert_allclose(described(disguised(frames, seed)), expected, atol=1e-5)
    repeated = [frame.repeat((2, 1, 3)) for frame in frames[40:]]
    np.testing.assert_allclose(described(repeated), expected[40:], atol=1e-5)


def test_elements_are_told_apart():
    alike = [Atoms([number, other], [[0, 0, 0], [0, 0, 2]]) for number in range(1, 95) for other in (1, 8, number)]
    distinct = list({frozenset(each.numbers): each for each in alike}.values())
    assert pdist(described(distinct)).min() > 0.3


@pytest.mark.parametrize("seed", range(6))
def test_the_tuned_sampling_gives_the_picks_of_the_plain_one_and_of_skmatter(seed):
    rng = np.random.default_rng(seed)
    points = (rng.normal(size=(400, 6)) @ rng.normal(size=(6, COLUMNS))).astype(np.float32)
    picks, coverage = farthest(points, points[:0], 90, "auto")
    assert (
        picks.tolist() == FPS(n_to_select=90, initialize=int(picks[0])).fit(points.astype(float)).selected_idx_.tolist()
    )
    assert coverage[-1] == pytest.approx(cdist(points, points[picks]).min(axis=1).max(), rel=1e-5)
    # On a grid there are ties and copies.
    grid = np.zeros((300, COLUMNS), np.float32)
    grid[:, :3] = rng.integers(0, 4, (300, 3))
    for given, known in (points, points[:0]), (points, points[:70] + 1), (grid, grid[:0]), (grid, grid[:5]):
        np.testing.assert_equal(farthest(given, known, 90, "auto"), farthest(given, known, 90, "reference"))


def test_dynamics_are_covered_better_than_by_a_stride(run):
    """By the descriptor, and by a measure that the selection does not use: the sorted distances between the atoms."""
    frames = heated(bulk("Cu", cubic=True).repeat((2, 2, 1)), 2000, (100, 1200), 5)
    measures = described(frames), np.array([np.sort(frame.get_all_distances(mic=True), None) for frame in frames])
    left = []
    for options in {"select": 200}, {"stride": 10}:
        run(frames, **UNSPLIT, **options)
        picks = chosen()
        left.append(np.array([cdist(points, points[picks]).min(axis=1).max() for points in measures]))
    assert (left[0] / left[1] < [0.65, 0.9]).all(), left[0] / left[1]


def test_the_choice_does_not_depend_on_rotation_order_of_atoms_shards_or_engine(run):
    summary = run(frames := mixed(), **UNSPLIT, select=25)
    assert summary["counts"] == {"read": 100, "kept": 25, "dropped": {"not_selected": 75}}
    expected = chosen()
    assert {len(set(frames[each].numbers)) for each in expected} == {1, 2, 3}
    for structures, options in (
        (disguised(frames, 1), {}),
        (frames, {"shard_size": "3kB"}),
        (frames, {"engine": "reference"}),
    ):
        run(structures, **UNSPLIT, select=25, **options)
        assert chosen() == expected


def test_the_number_of_workers_changes_nothing(tmp_path):
    ase.io.write(tmp_path / "in.xyz", mixed())
    for workers in "1", "2":
        options = ["--select", "25", "--shard_size", "5kB", "--format", "extxyz", "--workers", workers]
        summary_of("atoms", "--train_file", "in.xyz", "--h5_prefix", f"{workers}/", *options, cwd=tmp_path)
    assert data_files(tmp_path / "1") == data_files(tmp_path / "2")


def test_another_number_reuses_the_descriptors_and_extends_the_choice(run):
    run(mixed(), **UNSPLIT, select=10)
    fewer = chosen()
    assert "describe" not in computed(run(**UNSPLIT, select=20))
    assert set(fewer) < set(chosen())


def test_the_validation_set_is_held_out_first_and_stays_as_it_was(run):
    run(mixed(), **UNSPLIT | {"valid_fraction": 0.2})
    valid = chosen("val")
    run(**UNSPLIT | {"valid_fraction": 0.2}, select=30)
    assert (chosen("val"), len(set(chosen()) - set(valid))) == (valid, 30)


def test_frames_like_the_known_ones_are_passed_over(run):
    Path("known").mkdir()
    ase.io.write("known/a.xyz", molecules(30, 1, "CH4"))
    ase.io.write("known/b.traj", molecules(30, 2, "OH2"))
    candidates = numbered(molecules(30, 3, "CH4") + molecules(30, 4, "OH2") + molecules(3, 5, "COH2"))
    run(candidates, **UNSPLIT, select=1, select_against=["known/a.xyz", "known/b.traj"])
    assert chosen()[0] >= 60
    run(**UNSPLIT, select=1, select_against="known/a.xyz")
    assert chosen()[0] >= 30
    [warning] = run(**UNSPLIT, select=2, select_against="train.xyz")["warnings"]
    assert "2 of the 2 selected frames are copies" in warning


def test_candidates_need_no_labels_and_none_is_held_out(run):
    candidates = numbered([Atoms(each.numbers, each.positions) for each in molecules(50)])
    summary = run(candidates, select=10, format="extxyz", keep_keys=["serial"])
    assert (len(chosen()), summary["findings"], summary["warnings"]) == (10, [], [])
    assert not Path("out/val.xyz").exists()
    assert not summary.get("train_command")
    assert summary["details"]["checked"] == "overlapping atoms"


def test_flagged_frames_are_not_chosen_although_they_are_the_farthest(run):
    frames = numbered(molecules(200, 0, "CH4"))
    frames[17].positions[1] = frames[17].positions[0] + 0.05
    frames[60].arrays["REF_forces"] *= 300
    frames[60].positions *= 1.3
    summary = run(frames, **UNSPLIT, select=20)
    assert summary["counts"]["dropped"] == {"overlaps": 1, "force_outliers": 1, "not_selected": 178}
    assert not {17, 60} & set(chosen())


def test_more_than_there_are_keeps_all_with_a_warning(run):
    assert "found only 12 frames" in str(run(numbered(molecules(12)), **UNSPLIT, select=50)["warnings"])
    assert chosen() == list(range(12))


def test_known_frames_need_a_number_to_select(run):
    with pytest.raises(InputError, match=r"--select_against.*--select"):
        run(molecules(12), select_against="train.xyz")


def test_the_report_plots_the_coverage_and_the_map_and_calls_no_frame_unusable(run, plots):
    frames = mixed()
    frames[3].positions[1] = frames[3].positions[0] + 0.05
    run(frames, **UNSPLIT, select=25)
    assert {"Coverage of the selection", "Map of the selection"} <= plots.keys()
    report = Path("out/report.html").read_text()
    assert "Records left after each step" in report
    assert "usable" not in report


def test_the_folder_of_an_earlier_round_can_be_selected_against(run):
    run(mixed(), **UNSPLIT, select=10)
    first = chosen()
    Path("out").rename("first")
    run(**UNSPLIT, select=10, select_against="first")
    assert not set(first) & set(chosen())
