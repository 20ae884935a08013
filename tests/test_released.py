"""Outputs of earlier releases. These files are never regenerated."""

import json
import shutil

import numpy as np
import pytest

from flows.asm import asm
from flows.atoms import atoms
from flows.corpus import corpus
from flows.tlm import tlm
from helpers.support import ROOT, command, data_files, summary_of
from shardmill.loaders import AtomFrames, CorpusWindows, TlmItems

RELEASED = ROOT / "tests/released"
FLOWS = {flow.name: flow for flow in (tlm, atoms, corpus, asm)}


@pytest.fixture(params=["format-1"])
def release(request, tmp_path):
    return shutil.copytree(RELEASED / request.param, tmp_path / "release")


@pytest.mark.parametrize("flow", FLOWS)
def test_it_verifies_and_its_options_still_give_the_same_data(release, flow, monkeypatch):
    monkeypatch.chdir(release)
    assert command("verify", flow).returncode == 0
    stored, before = json.loads((release / flow / "manifest.json").read_text()), data_files(release / flow)
    assert summary_of("inspect", flow)["counts"] == stored["counts"]
    summary = FLOWS[flow](**stored["options"])
    assert summary["counts"] == stored["counts"]
    assert summary["details"].keys() >= stored["details"].keys()
    assert data_files(release / flow) == before


def test_it_loads(release):
    assert TlmItems(release / "tlm")[1].tolist() == [101, 1135, 19267, 119, 102, 142, 1116, 1231, 8376, 1204, 119, 102]
    assert bytes(CorpusWindows(release / "corpus", 9)[0]["input_ids"].tolist()) == b"The mill "
    assert TlmItems(release / "asm/train.asm-eqn.asm")[0].tolist() == [10, 4, 5, 8, 12, 9, 6, 7, 2]
    [frame] = AtomFrames(f"{release}/atoms/", "val")
    assert (frame["atomic_numbers"].tolist(), frame["properties"]["energy"]) == ([1, 1], -1.0)
    assert np.array_equal(frame["positions"], [[0, 0, 0], [0, 0, 0.8]])
