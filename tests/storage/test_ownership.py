import errno
import json
import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest

from helpers.jobs import make_job, run_inline
from helpers.support import data_files, snapshot, write_lines
from shardmill.errors import InputError
from shardmill.outputs.cleaning import clean
from shardmill.outputs.inspection import DataSets
from shardmill.outputs.verification import verify
from shardmill.report.summary import as_text
from shardmill.storage.publishing.output import Output


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def atoms(tmp_path, out):
    job = make_job("atoms", tmp_path) | {"compute_statistics": False, "num_process": 2, "shard_size": "1MB"}
    return lambda **options: run_inline("atoms", job, out, **options)


@pytest.fixture
def corpus(tmp_path, out):
    def run(word="line", **options):
        source = write_lines(tmp_path / "in.txt", [f"{word} {number}" for number in range(50)])
        return run_inline("corpus", {"input": source, "tokenizer": "bytes"}, out, **options)

    return run


@pytest.fixture
def other_disk(tmp_path):
    if not os.path.isdir("/dev/shm") or os.stat("/dev/shm").st_dev == tmp_path.stat().st_dev:
        pytest.skip("needs /dev/shm as a second disk")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        yield Path(folder)


def move_and_link(path, target):
    shutil.move(path, target)
    path.symlink_to(target)


@pytest.mark.parametrize("name", ["train", "val", ".shardmill"])
def test_a_link_to_another_disk_is_refused_with_nothing_changed(atoms, out, other_disk, name):
    atoms()
    move_and_link(out / name, other_disk / "moved")
    before = snapshot(out), snapshot(other_disk)
    with pytest.raises(InputError, match="another disk"):
        atoms(seed=7)
    assert (snapshot(out), snapshot(other_disk)) == before


def test_a_link_to_our_own_files_on_the_same_disk_works(atoms, out, tmp_path):
    atoms(num_process=3)
    move_and_link(out / "train", tmp_path / "moved")
    atoms(seed=7)
    linked = data_files(tmp_path / "moved")
    atoms(seed=7, h5_prefix=f"{tmp_path}/fresh/")
    assert linked == data_files(tmp_path / "fresh/train")


def test_a_link_to_other_files_of_the_same_names_is_refused(atoms, out, tmp_path):
    atoms()
    move_and_link(out / "train", tmp_path / "theirs")
    theirs = write_lines(tmp_path / "theirs/train_0.h5", ["theirs"])
    with pytest.raises(InputError, match=r"train_0\.h5 was not written by shardmill"):
        atoms(seed=7)
    assert theirs.read_text() == "theirs\n"


@pytest.mark.parametrize("name", ["valid.bin", "corpus.idx", "report.html", "publishing.json"])
def test_a_folder_in_a_files_place_is_refused_with_nothing_changed(corpus, out, name):
    corpus()
    (out / name).unlink(missing_ok=True)
    write_lines(out / name / "notes", ["x"])
    before = snapshot(out)
    with pytest.raises(InputError, match=f"{name} is a folder"):
        corpus("other", valid_fraction=0.2, overwrite=True)
    assert snapshot(out) == before


def test_a_folder_without_permission_is_refused_with_nothing_changed(atoms, out, monkeypatch):
    atoms()
    before, rename = snapshot(out), os.rename

    # No mode stops root, who runs the tests in a container.
    def guarded(source, target):
        if target.startswith(f"{out}/val/"):
            raise OSError(errno.EACCES, "Permission denied")
        rename(source, target)

    monkeypatch.setattr(os, "rename", guarded)
    with pytest.raises(InputError, match="val: there is no permission"):
        atoms(seed=7)
    assert snapshot(out) == before


@pytest.mark.parametrize("name", ["", "/origins", "/staging", "/cache", "/cache/binarize", "/leases"])
def test_no_run_or_cleaning_removes_a_file_behind_a_link(corpus, out, tmp_path, name):
    corpus()
    names = ["notes.txt", "corpus.bin", "manifest.json", "staging/notes", "origins/notes.json"]
    theirs = [write_lines(tmp_path / "theirs" / each, ["theirs"]) for each in names]
    shutil.rmtree(link := out / f".shardmill{name}", ignore_errors=True)
    link.symlink_to(tmp_path / "theirs")
    corpus("other")
    clean(Output.at(f"{out}/"), only_unused=False)
    assert [path.read_text() for path in theirs] == ["theirs\n"] * len(names)


@pytest.mark.parametrize("name", ["corpus.bin", "valid.idx", "report.html"])
@pytest.mark.parametrize("word", ["line", "other"])
def test_a_file_that_the_user_put_in_place_of_ours_is_kept(corpus, out, name, word):
    corpus(valid_fraction=0.2)
    size = (out / name).stat().st_size
    for theirs in [b"mine", *[b"m" * size] * (name != "report.html")]:
        (out / name).write_bytes(theirs)
        before = snapshot(out)
        with pytest.raises(InputError, match=f"{name} was replaced or changed after .* --overwrite"):
            corpus(word, valid_fraction=0.2)
        assert snapshot(out) == before
    corpus(word, valid_fraction=0.2, overwrite=True)
    verify(out)


def test_a_file_of_the_user_is_not_removed_with_the_set_that_it_replaced(atoms, out, tmp_path):
    atoms(test_file=make_job("atoms", tmp_path / "test", seed=1)["train_file"])
    theirs = sorted((out / "test").rglob("*.h5"))[0]
    theirs.write_text("mine")
    with suppress(InputError):
        atoms()
    assert theirs.read_text() == "mine"


def test_a_place_that_cannot_take_a_file_is_refused_before_any_work(corpus, out):
    (out / "corpus.idx").mkdir(parents=True)
    with pytest.raises(InputError, match=r"corpus\.idx is a folder"):
        corpus()
    assert not list(out.rglob("*.receipt"))


def test_a_manifest_cannot_claim_a_file_behind_a_link(corpus, out, tmp_path):
    corpus()
    theirs = write_lines(tmp_path / "theirs/precious", ["x"])
    (out / "link").symlink_to(theirs.parent)
    manifest = json.loads((out / "manifest.json").read_text())
    manifest["files"]["link/precious"] = manifest["files"]["corpus.bin"]
    (out / "manifest.json").write_text(json.dumps(manifest))
    corpus("other")
    assert theirs.exists()


def test_the_list_of_validation_frames_is_never_an_earlier_runs(atoms, tmp_path):
    work = tmp_path / "out-work"
    atoms()
    atoms(seed=7)
    assert [path.name for path in work.iterdir()] == ["valid_indices_7.txt"]
    assert not any("valid_indices" in warning for warning in atoms(seed=7, valid_fraction=0.02)["warnings"])
    assert list(work.iterdir()) == []
    theirs = write_lines(work / "valid_indices_7.txt", ["1"])
    summary = atoms(seed=7, valid_fraction=0.02, overwrite=True)
    assert any("does not describe" in warning for warning in summary["warnings"])
    assert theirs.exists()


@pytest.mark.parametrize("suffix", ["rows", "json"])
def test_damaged_origins_name_no_line_and_a_rerun_mends_them(corpus, out, suffix):
    def source():
        return DataSets.at(str(out)).item("corpus", 0)["source"]

    corpus(valid_fraction=0.2)
    right = source()
    [path] = out.glob(f".shardmill/origins/*.{suffix}")
    data = path.read_bytes()
    path.write_bytes(bytes([data[0] ^ 4]) + data[1:] if suffix == "rows" else data.replace(b"in.txt", b"io.txt"))
    assert source() == []
    corpus(valid_fraction=0.2)
    assert source() == right != []


def test_the_summary_says_where_the_output_is_and_what_it_replaced(atoms, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert atoms(h5_prefix="")["replaced"] == []
    summary = atoms(h5_prefix="", seed=7, num_process=1)
    assert (summary["output"], summary["location"]) == ("", str(tmp_path))
    assert summary["replaced"] == ["train/train_0.h5", "train/train_1.h5", "val/val_0.h5", "val/val_1.h5"]
    text = as_text(summary)
    assert text.startswith(f"Output: {tmp_path}\n")
    assert f"{tmp_path}/report.html" in text
    assert "train/train_0.h5, " in text
