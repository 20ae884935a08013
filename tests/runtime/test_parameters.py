"""Options on their way into Prefect's records, and out of its form."""

import json

import pytest

from helpers.support import write_lines
from shardmill.options import FLOWS
from shardmill.runtime.settings import chosen_in_form

CALLS = """
import glob, prefect, shardmill

def kept(paths):
    return shardmill.run("corpus", input=paths, tokenizer="bytes", output="out", workers=1)["counts"]["kept"]

@prefect.task
def listed():
    return glob.glob("*/*.txt")

@prefect.flow
def parent():
    return kept(listed.fn()), kept(listed.submit())

print(kept(listed.fn()), *parent())
"""


@pytest.mark.outside
def test_more_paths_than_prefect_stores_work_alone_and_in_a_subflow(python, tmp_path, prefect_server):
    for number in range(1300):
        write_lines(tmp_path / ("d" * 240) / f"{number:0200}.txt", [number])
    assert python("-c", CALLS, **prefect_server.environment) == "1300 1300 1300"
    assert len(json.loads((tmp_path / "out/manifest.json").read_text())["options"]["input"]) == 1300


def test_what_enter_adds_to_a_box_is_removed():
    typed = {"input": [" a b\n", "\n"], "output": "out\n", "cache_dir": "\n", "text_key": "body\n", "eod_token": "\n"}
    meant = {"input": ["a b"], "output": "out", "text_key": "body", "eod_token": "\n"}
    assert chosen_in_form(FLOWS["corpus"], typed | {"workers": 0, "seed": None}) == meant | {"workers": 0}
