"""The Python examples in the docs of earlier releases run unchanged. Never edit the stored copies."""

import os
import re
import shutil
from pathlib import Path

from helpers.support import ROOT, command, write_lines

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
