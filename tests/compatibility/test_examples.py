"""The Python examples in the docs of release 0.1.0, and its flows, run unchanged. Never edit the stored copies."""

import os
import re
import shutil
from pathlib import Path

import pytest

from helpers.jobs import FLOWS, make_job, run_inline, to
from helpers.support import ROOT, command, data_files, write_lines

STORED = Path(__file__).with_name("released_examples")


def examples(page):
    text = (STORED / f"{page}.txt").read_text()
    return re.findall(r"```python\n(.*?)```", text, re.DOTALL)


def test_the_fifth_flow_runs_on_the_pool(python, tmp_path, prefect_server):
    [code] = examples("architecture")
    (tmp_path / "fifth.py").write_text(code)
    write_lines(tmp_path / "in.txt", ["grüß", "dich"])
    script = "from fifth import shout; shout(input='in.txt', output='out', shard_size='4B', workers=1)"
    path = os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])
    python("-c", script, PYTHONPATH=path, **prefect_server.environment)
    assert (tmp_path / "out/loud.txt").read_text() == "GRÜSS\nDICH\n"
    assert command("verify", tmp_path / "out").returncode == 0


def test_the_loaders_give_batches(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "tests/released/format-1", tmp_path / "demo-output")
    monkeypatch.chdir(tmp_path)
    names = {}
    for code, key in zip(examples("loaders"), ["labels", "input_ids", "positions"], strict=True):
        exec(code, names)
        assert len(next(iter(names["loader"]))[key]) > 0


def test_the_tokenizers_give_what_the_comments_say(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names, checked = {}, 0
    for line in "".join(examples("tokenizers")).splitlines():
        code, _, shown = line.partition("  # ")
        if shown:
            assert repr(eval(code, names)) == shown
            checked += 1
        else:
            exec(code, names)
    assert checked == 5
    assert (tmp_path / "my-model/tokenizer_config.json").exists()


@pytest.mark.parametrize("flow", FLOWS)
def test_a_users_copy_of_a_released_flow_writes_what_todays_flow_does(tmp_path, flow):
    names = {"__name__": f"copy_of_{flow}"}
    exec((STORED / f"{flow}_flow.txt").read_text(), names)
    filters = {"tlm": {"dedup": True, "max_ratio": 4}, "corpus": {"dedup": True}, "atoms": {"max_force": 0.35}}
    job = make_job(flow, tmp_path) | filters.get(flow, {})
    summary = names[flow](**job | to(flow, tmp_path / "copy"), runner="inline")
    expected = run_inline(flow, job, tmp_path / "today")
    assert data_files(tmp_path / "copy") == data_files(tmp_path / "today")
    assert (summary["counts"], summary["details"]) == (expected["counts"], expected["details"])
