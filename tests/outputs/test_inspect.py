import json
import os
import re
import shutil
import subprocess
import sys

import ase.io
import pytest

from helpers.jobs import FLOWS, run_inline
from helpers.support import BERT, GPT2, TOOLS, command, fairseq, sentences, write_lines
from shardmill.errors import InputError
from shardmill.loaders import AtomFrames
from shardmill.text.tokenizer import Tokenizer


def line_at(source):
    file, line = re.fullmatch(r"(.*), line (\d+)", source).groups()
    with open(file, encoding="utf-8") as stream:
        return stream.read().split("\n")[int(line) - 1]


@pytest.mark.parametrize("flow", FLOWS)
def test_the_summary_is_the_runs(flow, made, call):
    output = made(flow)[1]
    counts = json.loads((output / "manifest.json").read_text())["counts"]
    assert f"read {counts['read']}, kept {counts['kept']}" in call("inspect", output)
    assert call("inspect", output, "--json")["counts"] == counts


def test_a_pair_holds_the_lines_that_it_names_in_both_directions(made, call):
    tokenizer = Tokenizer(BERT)
    directions = set()
    for number in *range(0, 800, 80), 799:
        item = call("inspect", made("tlm")[1], "--item", number, "--json")
        source, target = (tokenizer.encode(line_at(place)) for place in item["source"])
        directions.add([source + target[1:], target + source[1:]].index(item["ids"]))
        assert item["text"] == tokenizer.decode(item["ids"])
    assert directions == {0, 1}


@pytest.mark.parametrize(("format", "train"), [("megatron", "corpus"), ("jsonl", "corpus"), ("fairseq", "train")])
def test_a_document_is_the_line_that_it_names(format, train, made, tmp_path, call):
    run_inline("corpus", made("corpus")[0], tmp_path, format=format, valid_fraction=0.2, shard_size="16kB")
    assert call("inspect", tmp_path, "--json")["sets"] == [train, "valid"]
    for choice, number in ([], 300), (["--set", "valid"], 50):
        item = call("inspect", tmp_path, "--item", number, *choice, "--json")
        assert item["text"] == json.loads(line_at(*item["source"]))["text"] + "<|endoftext|>" * (format != "jsonl")
    with pytest.raises(InputError, match=r"valid has no item 500: it has \d+, counted from 0"):
        call("inspect", tmp_path, "--item", 500, "--set", "valid")


def test_assembly_is_decoded_by_each_sides_dictionary(made, call):
    output = made("asm")[1]
    target = call("inspect", output / "valid.asm-eqn.eqn.bin", "--item", 39, "--json")
    assert target["text"] == line_at(*target["source"]) + " </s>"
    source = call("inspect", output, "--item", 399, "--json")
    assert source["text"].replace(" ", "") == line_at(*source["source"]).replace(" ", "") + "</s>"
    with pytest.raises(InputError, match=r"no data set `test`. It has: train.asm-eqn.asm, "):
        call("inspect", output, "--set", "test")


def test_a_frame_is_the_one_that_it_names_past_the_tenth_shard(made, call):
    job, output = made("atoms")
    frames = ase.io.read(job["train_file"], ":")
    last = {name: len(AtomFrames(output, name)) - 1 for name in ("train", "val")}
    for name, number in ("train", 0), ("train", 30), *last.items():
        item = call("inspect", output, "--set", name, "--item", number, "--json")
        frame = frames[int(item["source"][0].rpartition(", frame ")[2]) - 1]
        assert item["frame"]["positions"] == frame.positions.tolist()
        assert str(frame.info["REF_energy"]) in call("inspect", output, "--set", name, "--item", number)
    assert item["shard"].endswith("val/val_11.h5")


def test_each_config_type_of_the_test_file_is_a_set(made, tmp_path, call):
    job = made("atoms")[0]
    frames = ase.io.read(job["train_file"], ":6")
    for number, frame in enumerate(frames):
        frame.info["config_type"] = ["bulk", "slab_1"][number % 2]
    ase.io.write(tmp_path / "test.xyz", frames)
    run_inline("atoms", job, tmp_path / "out", test_file=tmp_path / "test.xyz", num_process=2)
    assert call("inspect", tmp_path / "out", "--json")["sets"] == ["train", "test/bulk", "test/slab_1", "val"]
    item = call("inspect", tmp_path / "out", "--set", "test/slab_1", "--item", 2, "--json")
    assert item["frame"]["properties"]["energy"] == frames[5].info["REF_energy"]
    assert item["source"] == [f"{tmp_path}/test.xyz, frame 6"]


def test_a_damaged_shard_is_named(copy_of, call):
    output = copy_of("atoms")
    (output / "train/train_1.h5").write_bytes(b"junk")
    with pytest.raises(InputError, match=r"train_1\.h5: not a readable MACE shard"):
        call("inspect", output, "--item", 50)


def test_control_characters_do_not_reach_the_terminal(tmp_path):
    text = "a\x1b]0;title\x07\r\x9b2J\x7f\u202e水\nWarning: forged"
    job = {"input": write_lines(tmp_path / "in\x1b[2J.jsonl", [json.dumps({"text": text})]), "tokenizer": "bytes"}
    run_inline("corpus", job, tmp_path / "out")
    done = command("inspect", tmp_path / "out", "--item", 0, env={"PYTHONIOENCODING": "ascii"})
    assert r"a\x1b]0;title\x07\r\x9b2J\x7f\u202e\u6c34" in done.stdout
    assert done.stdout.replace("\n", "").isprintable()
    assert "\nWarning" not in done.stdout
    as_json = command("inspect", tmp_path / "out", "--item", 0, "--json").stdout
    assert as_json.strip().isprintable()
    assert json.loads(as_json)["text"] == f"{text}\0"


def test_another_tokenizer_under_the_same_name_is_not_used(tmp_path, call, monkeypatch):
    def save(*words):
        model = {"type": "WordLevel", "vocab": {word: at for at, word in enumerate(words)}, "unk_token": "?"}
        (tmp_path / "t.json").write_text(json.dumps({"model": model, "pre_tokenizer": {"type": "Whitespace"}}))

    monkeypatch.setenv("SHARDMILL_USER_CACHE", str(tmp_path / "user"))
    save("?", "a", "b")
    job = {"input": write_lines(tmp_path / "in.txt", ["a b b"]), "tokenizer": tmp_path / "t.json"}
    run_inline("corpus", job, tmp_path / "out", append_eod=False)
    save("?", "b", "a")
    assert call("inspect", tmp_path / "out", "--item", 0, "--json")["text"] == "a b b"
    shutil.rmtree(tmp_path / "user")
    item = call("inspect", tmp_path / "out", "--item", 0, "--json")
    assert ("text" in item, item["ids"]) == (False, [1, 2, 2])
    assert "has changed since the run" in item["warnings"][0]


@pytest.mark.parametrize("arguments", [["verify"], ["clean"], ["inspect", "--item", "0"]])
@pytest.mark.parametrize("flow", ["tlm", "atoms"])
def test_no_heavy_library_is_imported(flow, arguments, copy_of):
    done = command(*arguments, copy_of(flow), env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert done.returncode == 0, done.stderr
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert imported & {"numpy", "prefect", "torch", "transformers", "numba"} == {"numpy"}


@pytest.mark.outside
def test_files_of_fairseq_preprocess(tmp_path, call):
    lines = {side: sentences(30, seed) for seed, side in enumerate(["de", "en"])}
    for side in lines:
        write_lines(tmp_path / f"text.{side}", lines[side])
    fairseq("fairseq-preprocess", "-s", "de", "-t", "en", "--trainpref", tmp_path / "text", "--destdir", tmp_path / "o")
    assert re.search(r"train.de-en.en +layout fairseq, dtype uint16, items 30", call("inspect", tmp_path / "o"))
    for side in lines:
        item = call("inspect", tmp_path / f"o/train.de-en.{side}", "--item", 29, "--json")
        assert (item["text"], item["source"]) == (lines[side][29] + " </s>", [])


MEGATRON_WRITER = """
import json, sys, numpy
from megatron.core.datasets.indexed_dataset import IndexedDatasetBuilder
builder = IndexedDatasetBuilder(sys.argv[1] + ".bin", numpy.int32)
builder.add_document(json.loads(sys.argv[2]), [2, 2])
builder.finalize(sys.argv[1] + ".idx")
"""


@pytest.mark.outside
def test_files_of_megatron(tmp_path, call):
    ids = [*Tokenizer(GPT2).encode("The mill turns"), 60000]
    arguments = [sys.executable, "-c", MEGATRON_WRITER, tmp_path / "text_document", json.dumps(ids)]
    subprocess.run(arguments, env=os.environ | {"PYTHONPATH": str(TOOLS / "megatron")}, check=True)
    path = tmp_path / "text_document.idx"
    assert "layout megatron, dtype int32, items 2, documents 1, tokens 4, longest 2" in call("inspect", path)
    assert "pass --tokenizer" in call("inspect", path, "--item", 1)
    assert " turns<unknown id 60000>" in call("inspect", path, "--item", 1, "--tokenizer", GPT2)
