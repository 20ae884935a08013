"""The cache and publishing, through the tlm flow."""

import json
import os
import shutil

import pytest

from flows.tlm import tlm
from helpers.publishing import failing_to_commit
from helpers.support import BERT, computed, data_files, sentences, snapshot, write_lines
from shardmill.errors import InputError, RunError
from shardmill.storage.publishing import locks
from shardmill.storage.publishing.manifest import damage


@pytest.fixture
def run(tmp_path):
    inputs = {
        "input_src": write_lines(tmp_path / "a", sentences(300, 1)),
        "input_trg": write_lines(tmp_path / "b", sentences(300, 2)),
    }
    settings = {"output": tmp_path / "out", "model_name": BERT, "runner": "inline", "shard_size": "4kB"}
    return lambda **options: tlm(**inputs | settings | options)


def equals_a_fresh_run(run, folder, **options):
    run(output=folder / "fresh", **options)
    return data_files(folder / "out") == data_files(folder / "fresh")


def test_a_rerun_computes_nothing_and_leaves_the_data_files_alone(run, tmp_path):
    assert computed(run())["tokenize"] > 8
    written = (tmp_path / "out/train.0.bin").stat().st_mtime_ns
    assert computed(run()) == {}
    assert (tmp_path / "out/train.0.bin").stat().st_mtime_ns == written
    assert not list((tmp_path / "out/.shardmill").rglob("*.bin"))


def test_the_cache_goes_by_content_and_not_by_name(run, tmp_path):
    run()
    (tmp_path / "out").rename(tmp_path / "moved")
    assert computed(run(input_src=shutil.copy(tmp_path / "a", tmp_path / "c"), output=tmp_path / "moved")) == {}


def test_a_new_max_pos_tokenizes_nothing(run, tmp_path):
    run()
    assert computed(run(max_pos=12)).keys() == {"truncate", "scatter", "binarize", "index"}
    assert equals_a_fresh_run(run, tmp_path, max_pos=12)


def test_appending_tokenizes_only_the_tail(run, tmp_path):
    run()
    for name, seed in (("a", 1), ("b", 2)):
        write_lines(tmp_path / name, sentences(302, seed))
    assert computed(run())["tokenize"] in (2, 4)
    assert equals_a_fresh_run(run, tmp_path)


def test_an_edit_that_keeps_size_and_time_is_noticed(run, tmp_path):
    run()
    source = tmp_path / "a"
    before = source.stat()
    source.write_bytes(source.read_bytes().replace(b"mill", b"hill", 1))
    os.utime(source, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert computed(run())["tokenize"] == 1
    assert equals_a_fresh_run(run, tmp_path)


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 0x80
    path.write_bytes(data)


HARMS = {
    "delete": lambda path: path.unlink(),
    "flip": flip_a_bit,
    "cut": lambda path: path.write_bytes(path.read_bytes()[:7]),
}


@pytest.mark.parametrize("harm", HARMS)
@pytest.mark.parametrize(
    ("pattern", "stage"),
    [
        ("train.0.bin", "binarize"),
        ("train.0.idx", "index"),
        (".shardmill/cache/tokenize/*.arrays", "tokenize"),
        (".shardmill/cache/pair/*.receipt", "pair"),
        ("manifest.json", None),
    ],
)
def test_a_harmed_file_is_redone(run, tmp_path, pattern, stage, harm):
    run()
    before = data_files(tmp_path / "out")
    HARMS[harm](next((tmp_path / "out").glob(pattern)))
    assert list(computed(run())) == [stage] * bool(stage)
    assert data_files(tmp_path / "out") == before


def test_bytes_added_to_an_output_are_removed(run, tmp_path):
    run()
    with (tmp_path / "out/train.0.bin").open("ab") as stream:
        stream.write(b"xx")
    run()
    assert equals_a_fresh_run(run, tmp_path)


def test_two_outputs_share_a_cache(run, tmp_path):
    run(cache_dir=tmp_path)
    assert computed(run(cache_dir=tmp_path, output=tmp_path / "other")).keys() == {"binarize", "index"}
    assert computed(run(cache_dir=tmp_path)) == {}
    assert data_files(tmp_path / "other") == data_files(tmp_path / "out")


def test_the_manifest_describes_the_files(run, tmp_path):
    summary = run()
    manifest = json.loads((tmp_path / "out/manifest.json").read_text())
    assert (manifest["format_version"], manifest["counts"]) == (1, summary["counts"])
    assert manifest["options"]["max_pos"] == 256
    assert [sum(block["lines"] for block in entry["blocks"]) for entry in manifest["inputs"]] == [300, 300]
    assert [
        damage(f"{tmp_path}/out/{name}", entry) for name, entry in manifest["files"].items() if "train" in name
    ] == [
        None,
        None,
    ]


def test_a_foreign_file_is_refused_unless_overwrite_is_given(run, tmp_path):
    foreign, notes = write_lines(tmp_path / "out/train.0.bin", ["theirs"]), write_lines(tmp_path / "out/notes", ["x"])
    with pytest.raises(InputError, match=r"train.0.bin was not written by shardmill.*--overwrite"):
        run()
    assert foreign.read_text() == "theirs\n"
    run(overwrite=True)
    notes.unlink()
    assert equals_a_fresh_run(run, tmp_path)


def test_an_input_is_never_overwritten(run, tmp_path):
    source = write_lines(tmp_path / "out/train.0.idx", sentences(300, 1))
    with pytest.raises(InputError, match="is an input of this run"):
        run(input_src=source, overwrite=True)


def test_a_file_of_the_earlier_run_that_is_no_longer_written_is_removed(run, tmp_path):
    run(model_name="FacebookAI/roberta-base")
    assert (tmp_path / "out/dict.txt").exists()
    run()
    assert not (tmp_path / "out/dict.txt").exists()


def test_a_manifest_cannot_claim_files_outside_the_output(run, tmp_path):
    run()
    path = tmp_path / "out/manifest.json"
    precious = write_lines(tmp_path / "precious", ["x"])
    path.write_text(path.read_text().replace('"train.0.idx"', '"../precious"'))
    run()
    assert precious.exists()


def test_an_interrupted_publish_is_detectable_and_the_next_run_completes_it(run, tmp_path):
    run()
    with failing_to_commit(".idx"), pytest.raises(RunError, match="Input/output error"):
        run(max_pos=9)
    assert "manifest.json" not in snapshot(tmp_path / "out")
    assert "publishing.json" in snapshot(tmp_path / "out")
    assert "tokenize" not in computed(run(max_pos=9))
    assert equals_a_fresh_run(run, tmp_path, max_pos=9)


def test_a_second_run_on_one_output_is_refused(run, tmp_path):
    with locks.exclusive(f"{tmp_path}/out/.shardmill", "out"), pytest.raises(InputError, match="Another run"):
        run()
