import os

import pytest
from fsspec.implementations.memory import MemoryFileSystem

from helpers.inputs import expand
from helpers.jobs import make_job, run_inline
from helpers.support import command, write_lines
from shardmill.errors import InputError
from shardmill.storage import files
from shardmill.storage.inputs.finding import held_out_beside_training

SIDE_FILES = ["README.md", "LICENSE", "_SUCCESS", "_metadata", "dataset_info.json", "SHA256SUMS", "a.md5", "get.sh"]
DATA = ["_part.jsonl", "a.jsonl", "license/b.jsonl", "license_plates.txt", "metadata.jsonl", "readme.jsonl"]


@pytest.fixture(params=["local", "memory"])
def root(request, tmp_path):
    return f"{tmp_path}/in" if request.param == "local" else f"memory://{tmp_path.name}/in"


def fill(root, *names):
    for name in names:
        files.write_bytes(f"{root}/{name}", f'{{"text": "{name}"}}\n'.encode())


def found(root, pattern=""):
    return [file.url.removeprefix(f"{root}/") for file in expand(f"{root}{pattern}")]


def corpus(tmp_path, *inputs, **options):
    return run_inline("corpus", {"input": list(map(str, inputs)), "tokenizer": "bytes"}, tmp_path / "out", **options)


def warning(summary, start):
    (text,) = [text for text in summary["warnings"] if text.startswith(start)]
    return text


@pytest.mark.parametrize("pattern", ["", "/*", "/**", "/**/*"])
def test_side_files_are_left_out_and_data_is_not(root, pattern):
    fill(root, *SIDE_FILES, *DATA, "_temporary/0/a.jsonl", ".git/config")
    assert found(root, pattern) == DATA


def test_side_files_are_listed_unless_they_are_named(tmp_path, root):
    fill(root, "a.jsonl", ".b.jsonl", "_temporary/a.jsonl", "state.json", *SIDE_FILES)
    summary = corpus(tmp_path, root, f"{root}/state.json")
    assert summary["counts"]["read"] == 2
    assert all(f"{root}/{name}" in warning(summary, "Skipped as") for name in [*SIDE_FILES, ".b.jsonl", "_temporary"])
    assert "state.json" not in warning(summary, "Skipped as")
    assert found(root, "/README*") == ["README.md"]
    assert found(root, "/_temp*/*.jsonl") == ["_temporary/a.jsonl"]


def test_markdown_alone_is_data(root):
    fill(root, "a.md", "b.txt", "README.md")
    assert found(root) == ["a.md", "b.txt"]


def test_frames_are_read_from_beside_side_files(tmp_path):
    job = make_job("atoms", tmp_path / "in")
    fill(tmp_path / "in", "README.md")
    summary = run_inline("atoms", job | {"train_file": tmp_path / "in"}, tmp_path / "out", compute_statistics=False)
    assert "README.md" in warning(summary, "Skipped as")


def test_test_files_beside_training_files_are_not_trained_on(tmp_path, root):
    fill(root, "train-0.jsonl", "test-0.jsonl", "more.jsonl")
    whole = corpus(tmp_path, root, read_held_out=True)["counts"]["read"]
    summary = corpus(tmp_path, root)
    assert summary["counts"]["read"] == whole * 2 / 3
    assert "test-0.jsonl" in warning(summary, "Left out as test")
    with pytest.raises(InputError, match=r"also test or validation files: \S*test-0\.jsonl.*--read_held_out"):
        run_inline(
            "corpus", {"input": [f"{root}/train-*", f"{root}/test-0.jsonl"], "tokenizer": "bytes"}, tmp_path / "o"
        )
    assert corpus(tmp_path, f"{root}/test-*")["counts"]["read"] == whole / 3
    assert held_out_beside_training(["/dev/train_test/train/0", "/dev/train_test/val/0"]) == {"/dev/train_test/val/0"}
    assert not held_out_beside_training(["/a/train/test-tubes.txt", "/a/train/a.txt", "/a/latest.txt"])


@pytest.mark.parametrize("pattern", ["", "/*", "/**/*.jsonl"])
def test_each_file_is_found_once_whatever_the_links(tmp_path, pattern):
    root = tmp_path / "in"
    fill(root, "year/a.jsonl")
    fill(tmp_path, "beside.jsonl", "far/b.jsonl")
    links = {"latest": "year", "year/up": "..", "out": "..", "self": "self", "a.jsonl": "year/a.jsonl", "z": "../far"}
    for name, target in links.items():
        (root / name).symlink_to(target)
    (root / "year/hard.jsonl").hardlink_to(root / "year/a.jsonl")
    assert found(root, pattern) == ["year/a.jsonl", "z/b.jsonl"]


def test_a_file_that_is_listed_twice_is_read_once_with_a_warning(tmp_path):
    fill(tmp_path, "a.jsonl")
    (tmp_path / "link.jsonl").symlink_to("a.jsonl")
    for again in "a.jsonl", "link.jsonl", "a*.jsonl":
        summary = corpus(tmp_path, tmp_path / "a.jsonl", tmp_path / again)
        assert summary["counts"]["read"] == 1
        assert str(tmp_path) in warning(summary, "Read only once")


@pytest.mark.parametrize("pattern", ["", "/*/*.jsonl", "/**/*.jsonl"])
def test_a_folder_that_cannot_be_listed_is_an_error(root, monkeypatch, pattern):
    fill(root, "open/a.jsonl", "shut/b.jsonl")

    def refusing(original):
        def listing(*arguments, **settings):
            if str(arguments[-1]).endswith("shut"):
                raise PermissionError(13, "Permission denied")
            return original(*arguments, **settings)

        return listing

    monkeypatch.setattr(os, "scandir", refusing(os.scandir))
    monkeypatch.setattr(MemoryFileSystem, "ls", refusing(MemoryFileSystem.ls))
    with pytest.raises(InputError, match="shut cannot be listed"):
        found(root, pattern)
    with pytest.raises(PermissionError):
        files.list_files(root)


@pytest.mark.parametrize("pattern", ["", "/*.jsonl", "/pipe.jsonl"])
def test_a_pipe_among_the_inputs_is_refused(tmp_path, pattern):
    fill(tmp_path, "a.jsonl")
    os.mkfifo(tmp_path / "pipe.jsonl")
    with pytest.raises(InputError, match=r"pipe\.jsonl is a pipe"):
        found(tmp_path, pattern)


@pytest.mark.parametrize(("flag", "path"), [("--tokenizer", "t/a"), ("--tokenizer", "t"), ("--config", "t/a")])
def test_a_pipe_as_a_file_of_settings_is_refused(tmp_path, flag, path):
    write_lines(tmp_path / "a.txt", ["text"])
    (tmp_path / "t").mkdir()
    os.mkfifo(tmp_path / "t/a")
    job = ["corpus", "--input", tmp_path / "a.txt", "--output", tmp_path / "out", "--runner", "inline"]
    done = command(*job, flag, tmp_path / path, timeout=60)
    assert done.returncode == 2
    assert "is a pipe or a device" in done.stderr
