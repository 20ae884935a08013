"""The default split on real dynamics, and the search for copies and near copies."""

import os
import re
from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase.build import bulk

from flows.atoms import atoms
from helpers.dynamics import least_rmsds, trajectory
from helpers.molecules import molecules
from shardmill.errors import InputError
from shardmill.frames import geometry
from shardmill.steps.frames import structures

SYSTEMS = ["molecule", "crystal"]
STEPS = 1200


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def split(files, folder="data", **options):
    """The summary, and the serial numbers in train and in validation."""
    Path(folder).mkdir(exist_ok=True)
    for name, frames in files.items():
        ase.io.write(f"{folder}/{name}.xyz", frames)
    summary = atoms(
        train_file=folder, h5_prefix="out/", keep_keys=["serial"], format="extxyz", runner="inline", **options
    )
    texts = (Path(f"out/{name}.xyz").read_text() for name in ("train", "val"))
    return summary, *(set(map(int, re.findall(r"serial=(\d+)", text))) for text in texts)


def near_share(frames, train, valid):
    train, valid = ([each for each in frames if each.info["serial"] in serials] for serials in (train, valid))
    return (least_rmsds(valid, train) < 0.02).mean()


def numbered(frames):
    for serial, frame in enumerate(frames):
        frame.info["serial"] = serial
    return frames


def rattled_crystals(count, spread=0.05, repeat=(2, 1, 1)):
    rng, frames = np.random.default_rng(0), [bulk("Cu", cubic=True).repeat(repeat) for _ in range(count)]
    for frame in frames:
        frame.positions += rng.normal(0, spread, frame.positions.shape)
        frame.info["REF_energy"] = -rng.random()
    return numbered(frames)


def listed(name):
    return [line.split("\t") for line in Path(f"out/{name}.tsv").read_text().splitlines() if line[:5] != "file\t"]


@pytest.mark.parametrize("system", SYSTEMS)
def test_dynamics_leaves_no_near_copy_in_validation_and_new_files_move_no_frame(system):
    frames, other = trajectory(system, STEPS), trajectory(system, 300, seed=1)
    summary, train, valid = split({"m": frames[:1000]})
    assert near_share(frames, train, valid) < 0.05
    assert 30 <= len(valid) <= 150
    margin = summary["counts"]["dropped"]["near_copies"]
    assert margin == len(listed("dropped_near_copies")) == 1000 - len(train) - len(valid) < 60
    assert not any("copies" in text for text in summary["findings"])

    os.rename("data", "moved")
    _, more_train, more_valid = split({"a": other, "z": frames[1000:]}, "moved", shard_size="20kB")
    assert near_share(frames + other, more_train, more_valid) < 0.05
    assert (more_train & set(range(1000)), more_valid & set(range(1000))) == (train, valid)


@pytest.mark.parametrize("system", SYSTEMS)
def test_frames_that_continue_a_trajectory_move_no_other(system):
    frames = trajectory(system, STEPS)
    # The first part ends within a block of the validation set.
    cut = sorted(split({"md": frames})[2])[-2]
    _, train, valid = split({"md": frames[:cut]})
    for files in {"md": frames}, {"md": frames[:cut], "restart": frames[cut:]}:
        _, more_train, more_valid = split(files)
        assert train <= more_train
        assert valid <= more_valid


@pytest.mark.parametrize("system", SYSTEMS)
def test_maces_split_of_dynamics_is_a_finding(system):
    frames = trajectory(system, STEPS)
    summary, train, valid = split({"md": frames}, split="mace")
    assert near_share(frames, train, valid) > 0.4
    assert any("Near copies of training frames, within 0.02 Å RMSD" in text for text in summary["findings"])


@pytest.mark.parametrize("layout", ["shuffled", "a file per frame", "short"])
def test_dynamics_in_any_layout_leaves_no_near_copy(layout):
    frames = trajectory("crystal", STEPS)[: 60 if layout == "short" else 400]
    files = {"md": [frames[at] for at in np.random.default_rng(0).permutation(len(frames))]}
    if layout != "shuffled":
        files = {"md": frames} if layout == "short" else {f"{at:03}": [each] for at, each in enumerate(frames)}
    _, train, valid = split(files)
    assert near_share(frames, train, valid) == 0
    assert len(train) > 0.7 * len(frames)


def test_frames_that_are_all_alike_stop_the_run():
    with pytest.raises(InputError, match=r"too alike to split.*--valid_file.*--split mace"):
        split({"phonons": rattled_crystals(30, spread=0.002)})


@pytest.mark.parametrize("fraction", [0.1, 0.3])
@pytest.mark.parametrize("system", SYSTEMS)
def test_uncorrelated_frames_give_the_share_asked_for_and_none_is_dropped(system, fraction):
    frames = rattled_crystals(1000, 0.03) if system == "crystal" else numbered(molecules(1000, symbols="CHHO"))
    summary, _, valid = split({"all": frames}, valid_fraction=fraction)
    assert summary["counts"] == {"read": 1000, "kept": 1000, "dropped": {}}
    assert len(valid) / 1000 == pytest.approx(fraction, rel=0.25)


def test_a_few_frames_still_fill_both_sets():
    frames = numbered(molecules(4))
    outcomes = [split({"few": frames}, seed=seed) for seed in range(4)]
    assert all(train and valid and len(train | valid) == 4 for _, train, valid in outcomes)
    assert any("may change sets" in text for summary, *_ in outcomes for text in summary["warnings"])


@pytest.mark.parametrize("method", ["blocks", "stable"])
def test_a_split_by_file_goes_by_the_files_contents(method):
    frames = numbered(molecules(90))
    files = {f"run{at}": frames[at::30] for at in range(30)}
    options = {"split": method, "split_by": "@file", "valid_fraction": 0.3}
    _, train, valid = split(files, **options)
    assert {serial % 30 for serial in train}.isdisjoint(serial % 30 for serial in valid)
    assert split({f"{name[::-1]}": of_file for name, of_file in files.items()}, "other", **options)[1:] == (
        train,
        valid,
    )


@pytest.mark.parametrize("few_pairs", [0, 1 << 18], ids=["tree", "all pairs"])
@pytest.mark.parametrize("system", SYSTEMS)
def test_near_copies_in_the_users_own_sets_are_found_and_can_be_dropped(run, monkeypatch, system, few_pairs):
    monkeypatch.setattr(structures, "_FEW_PAIRS", few_pairs)
    rng, frames = np.random.default_rng(1), trajectory(system, STEPS)[::20]
    near, far = ([each.copy() for each in frames[:30]] for _ in range(2))
    for frame, rmsd in [*((each, 0.015) for each in near), *((each, 0.025) for each in far)]:
        moves = rng.normal(size=frame.positions.shape)
        frame.positions += moves * rmsd / np.sqrt(np.square(moves).sum(axis=1).mean())
        frame.wrap()
    [finding] = [text for text in run(frames, far + near[:20], near[20:] + far)["findings"] if "opies" in text]
    assert "20 validation frames and 10 test frames. The first is at valid.xyz" in finding
    assert [float(row[3]) for row in listed("flagged") if row[2] == "near_copies"] == pytest.approx([0.015] * 30, 1e-3)
    assert run(drop=["near_copies"])["counts"]["dropped"] == {"near_copies": 30}


@pytest.mark.parametrize("system", SYSTEMS)
def test_copies_match_wherever_the_rounding_falls(run, system):
    rng, frames = np.random.default_rng(0), trajectory(system, STEPS)[::6]
    rounded = [frame[rng.permutation(len(frame))] for frame in frames]
    for frame in rounded:
        frame.positions = (frame.positions + frame.cell[0]).round(5)
    own = molecules(1)
    assert run(frames, own + rounded, drop=["leaks"])["counts"]["dropped"] == {"leaks": 200}
    assert run(frames + rounded, own, drop=["duplicates"], shard_size="20kB")["counts"]["dropped"] == {
        "duplicates": 200
    }


def test_the_steps_of_a_finite_difference_are_no_duplicates(run):
    frames = rattled_crystals(108, spread=0, repeat=(3, 3, 3))
    for atom, frame in enumerate(frames):
        frame.positions[atom, 0] += 0.001
    assert run(frames, molecules(1), drop=["duplicates"])["counts"]["dropped"] == {}


def test_frames_that_share_64_bits_of_their_hashes_are_no_duplicates(run, monkeypatch):
    mixed = geometry._mixed

    def without_first_word(words):
        return mixed(words) * np.array([[0], [1]], np.uint64) if words.ndim == 2 else mixed(words)

    monkeypatch.setattr(geometry, "_mixed", without_first_word)
    frames = molecules(20, symbols="CHHO")
    summary = run(frames + frames[:3], molecules(1, seed=1), drop=["duplicates"])
    assert summary["counts"]["dropped"] == {"duplicates": 3}
