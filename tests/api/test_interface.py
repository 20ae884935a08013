"""The names that docs/api.md promises, and their signatures."""

import asyncio
import importlib
import inspect
import re
import shutil
import subprocess
import sys

import pytest

import shardmill
from helpers.support import ROOT, write_lines

PAGE = (ROOT / "docs/api.md").read_text()
# A release may add optional arguments to these, and change nothing else.
SIGNATURES = {
    "run": "(flow, *, wait_for=None, return_state=False, **options)",
    "verify": "(path)",
    "inspect": "(path, *, item=None, set=None, tokenizer='')",
    "Verified": "(output, sizes)",
    "Tokenizer": "(name, *, bos_token=None, eos_token=None, eod_token=None, special_tokens='text')",
    "Tokenizer.encode": "(self, text, *, add_special_tokens=True, return_tensors=None)",
    "Tokenizer.encode_batch": "(self, texts, *, add_special_tokens=True, return_tensors=None)",
    "Tokenizer.decode": "(self, ids, *, skip_special_tokens=False)",
    "Tokenizer.decode_batch": "(self, rows, *, skip_special_tokens=False)",
    "Tokenizer.token_id": "(self, token)",
}


@pytest.mark.parametrize("name", SIGNATURES)
def test_a_public_signature_stays(name):
    value = shardmill
    for part in name.split("."):
        value = getattr(value, part)
    bare = [each.replace(annotation=each.empty) for each in inspect.signature(value).parameters.values()]
    assert str(inspect.Signature(bare)) == SIGNATURES[name]


@pytest.mark.parametrize("module_name", ["shardmill", "shardmill.loaders", "shardmill.authoring"])
def test_the_page_lists_every_public_name(module_name):
    module = importlib.import_module(module_name)
    assert all(hasattr(module, name) for name in module.__all__)
    assert [name for name in module.__all__ if not re.search(rf"`(shardmill\.)?{name}[`(]", PAGE)] == []


def test_importing_loads_no_other_library(python):
    script = "import sys; before = set(sys.modules); import shardmill; print(*set(sys.modules) - before)"
    packages = {name.partition(".")[0] for name in python("-c", script).split()}
    assert packages - sys.stdlib_module_names == {"shardmill"}


@pytest.mark.outside
def test_a_type_checker_catches_a_wrong_option(tmp_path):
    lines = [
        "import pathlib, shardmill",
        "shardmill.run('tlm', max_pos=8, input_src=[pathlib.Path('a')])['counts']",
        "shardmill.run('tlm', max_poss=8)",
        "shardmill.run('tlm', max_pos='8')",
        "shardmill.run('corpus', format='megatorn')",
        "shardmill.run('atoms', max_pos=8)",
        "shardmill.verifyy('out')",
    ]
    script = write_lines(tmp_path / "script.py", lines)
    done = subprocess.run([sys.executable, "-m", "mypy", script], cwd=ROOT, capture_output=True, text=True)
    assert set(re.findall(r"script\.py:(\d+): error", done.stdout)) == {"3", "4", "5", "6", "7"}, done.stdout


def test_the_first_example_runs(tmp_path, monkeypatch, capsys):
    example = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)[0]
    write_lines(tmp_path / "examples/corpus/documents.jsonl", ['{"text": "grüß dich"}'])
    monkeypatch.chdir(tmp_path)
    exec(example.replace('tokenizer="bytes"', 'tokenizer="bytes", runner="inline"'), {})
    assert capsys.readouterr().out.splitlines() == ["{'read': 1, 'kept': 1, 'dropped': {}}", "grüß dich\0"]

    (tmp_path / "demo-output/bytes/corpus.bin").write_bytes(b"damaged")
    with pytest.raises(shardmill.VerificationError) as raised:
        shardmill.verify(tmp_path / "demo-output/bytes")
    assert "corpus.bin" in raised.value.faults[0]


def test_the_example_of_the_loaders_gives_batches(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "tests/released/format-1", tmp_path / "demo-output")
    shutil.copytree(ROOT / "tests/released/0.2.0/packed", tmp_path / "demo-output/mixture")
    monkeypatch.chdir(tmp_path)
    exec(re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)[2], names := {})
    for loader, key in {"pairs": "labels", "windows": "labels", "items": "position_ids", "frames": "positions"}.items():
        assert len(next(iter(names[loader]))[key]) > 0


def test_an_unknown_flow_or_option_is_bad_input():
    with pytest.raises(shardmill.InputError, match="Did you mean corpus"):
        shardmill.run("corpsu")
    with pytest.raises(shardmill.InputError, match="max_poss"):
        shardmill.run("tlm", max_poss=3)


def test_a_call_in_an_event_loop_raises_or_returns_a_failed_state(tmp_path):
    async def call(**keywords):
        return shardmill.run("corpus", input=tmp_path / "absent", tokenizer="bytes", output=tmp_path, **keywords)

    with pytest.raises(shardmill.InputError, match="absent"):
        asyncio.run(call())
    assert asyncio.run(call(return_state=True)).is_failed()
