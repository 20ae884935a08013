"""Outputs of earlier releases. These files are never regenerated."""

import json
import shutil
from pathlib import Path

import ase.io
import numpy as np
import pyarrow.parquet
import pytest
from ase.io.jsonio import encode

from flows.asm import asm
from flows.atoms import atoms
from flows.corpus import corpus
from flows.tlm import tlm
from helpers.support import ROOT, data_files
from shardmill.loaders import AtomFrames, CorpusItems, CorpusWindows, TlmItems

RELEASED = ROOT / "tests/released"
FLOWS = {flow.name: flow for flow in (tlm, atoms, corpus, asm)}
# What the changelog says to add for the old bytes.
UPGRADES = {"format-1/tlm": {"shuffle": False}, "0.2.0/nanogpt": {"format": "fairseq"}}
OUTPUTS = sorted(str(manifest.parent.relative_to(RELEASED)) for manifest in RELEASED.glob("*/*/manifest.json"))


@pytest.fixture
def released(tmp_path):
    return shutil.copytree(RELEASED, tmp_path / "released")


def contents(output, made_in):
    """Each data file's bytes, or its values where a library writes it and may change the bytes."""
    # ASE leaves a lock file beside each database that it opens.
    files = {name: data for name, data in data_files(output).items() if not name.endswith(".aselmdb-lock")}
    for name in files:
        if name.endswith(".parquet"):
            files[name] = pyarrow.parquet.read_table(output / name).to_pylist()
            # A later release may add a column.
            files[name] = [{key: row[key] for key in row.keys() - {"seq_lengths"}} for row in files[name]]
        elif name.endswith(".aselmdb"):
            files[name] = [encode(atoms) for atoms in ase.io.read(output / name, ":")]
        elif name.endswith(("train.yaml", ".tsv")):
            files[name] = files[name].replace(bytes(made_in), b"")
    return files


@pytest.mark.parametrize("name", OUTPUTS)
def test_it_verifies_and_its_options_still_give_the_same_data(released, name, monkeypatch, call):
    output = released / name
    monkeypatch.chdir(output.parent)
    assert "is intact" in call("verify", output.name)
    stored, before = json.loads((output / "manifest.json").read_text()), contents(output, made_in=Path("/data"))
    assert call("inspect", output.name, "--json")["counts"] == stored["counts"]
    summary = FLOWS[stored["flow"]](**stored["options"] | UPGRADES.get(name, {}))
    assert summary["counts"] == stored["counts"]
    assert summary["details"].keys() >= stored["details"].keys()
    after = contents(output, made_in=output.parent)
    if name == "0.2.0/nanogpt":
        del after["dict.txt"]
    assert after == before


def test_the_first_formats_load(released):
    release = released / "format-1"
    assert TlmItems(release / "tlm")[1].tolist() == [101, 1135, 19267, 119, 102, 142, 1116, 1231, 8376, 1204, 119, 102]
    assert bytes(CorpusWindows(release / "corpus", 9)[0]["input_ids"].tolist()) == b"The mill "
    assert TlmItems(release / "asm/train.asm-eqn.asm")[0].tolist() == [10, 4, 5, 8, 12, 9, 6, 7, 2]
    [frame] = AtomFrames(f"{release}/atoms/", "val")
    assert (frame["atomic_numbers"].tolist(), frame["properties"]["energy"]) == ([1, 1], -1.0)
    assert np.array_equal(frame["positions"], [[0, 0, 0], [0, 0, 0.8]])


def items_of(output):
    dataset = CorpusItems(output)
    return [{key: ids.tolist() for key, ids in dataset[number].items()} for number in range(len(dataset))]


@pytest.mark.parametrize("name", ["packed", "parquet", "nanogpt"])
def test_packed_sets_load(released, name):
    assert items_of(released / "0.2.0" / name) == [
        {"input_ids": [4, 5, 6, 2, 10, 11, 12, 2], "position_ids": [0, 1, 2, 3, 0, 1, 2, 3]},
        {"input_ids": [4, 9, 6, 2, 15, 16, 12, 2], "position_ids": [0, 1, 2, 3, 0, 1, 2, 3]},
        {"input_ids": [7, 8, 2, 13, 14, 2], "position_ids": [0, 1, 2, 0, 1, 2]},
    ]


@pytest.mark.parametrize("name", ["chat", "chat-parquet"])
def test_conversations_load(released, name):
    assert items_of(released / "0.2.0" / name) == [
        {"input_ids": [17, 4, 5, 2, 18, 7, 6, 2], "labels": [-100] * 5 + [7, 6, 2]},
        {"input_ids": [17, 4, 9, 2, 18, 7, 8, 2], "labels": [-100] * 5 + [7, 8, 2]},
    ]


def test_infoxlm_folders_load(released):
    blocks, sentences = items_of(released / "0.2.0/infoxlm"), TlmItems(released / "0.2.0/xlco")
    assert blocks == [{"input_ids": [0, 4, 5, 6, 2, 7, 8, 2]}, {"input_ids": [0, 4, 9, 6, 2]}]
    assert (len(sentences), sentences[2].tolist(), sentences[3].tolist()) == (6, [0, 7, 8, 2], [0, 13, 14, 2])


@pytest.mark.parametrize(("name", "split"), [("extxyz", "val"), ("aselmdb", "val"), ("heads", "heads/second/val")])
def test_structures_load(released, name, split):
    [frame] = AtomFrames(f"{released}/0.2.0/{name}/", split)
    assert (frame["atomic_numbers"].tolist(), frame["properties"]["energy"]) == ([1, 1], -1.0)
    assert np.array_equal(frame["positions"], [[0, 0, 0], [0, 0, 0.8]])


@pytest.mark.parametrize("name", ["deepmd", "nep", "selected"])
def test_the_structures_of_the_third_release_load(released, name):
    frames = {frame["properties"]["energy"]: frame for frame in AtomFrames(f"{released}/0.3.0/{name}/")}
    assert len(frames) == (2 if name == "selected" else 3)
    crystal = frames[-0.9]
    assert (crystal["atomic_numbers"].tolist(), crystal["properties"]["forces"][0, 2]) == ([8, 1], 1.5)
    label, factor = ("stress", 1) if name == "selected" else ("virials", -64)
    assert np.array_equal(crystal["properties"][label], factor * np.diag([0.5, 0.25, 0.125]))


def test_the_tokens_of_the_third_release_load(released):
    release = released / "0.3.0"
    assert items_of(release / "parquet")[0]["input_ids"] == [10, 11, 12, 2, 15, 16, 12, 2]
    sentences = [TlmItems(release / f"translation/{name}.en-de.en") for name in ("train", "valid")]
    assert sorted(items[at].tolist() for items in sentences for at in range(len(items))) == [
        [4, 5, 6, 2],
        [4, 9, 6, 2],
        [7, 8, 2],
    ]
    assert sum(len(CorpusItems(release / "nanogpt", split)) for split in ("train", "valid")) == 6
