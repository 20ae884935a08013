"""The commands of docs/active-learning.md, and what the page says of their results."""

import json
import re
import runpy
import shlex
import sys
from ast import literal_eval
from pathlib import Path

import pytest

from helpers.mace import frames_in
from helpers.support import ROOT, command, computed

GUIDE = (ROOT / "docs/active-learning.md").read_text()


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", GUIDE, re.DOTALL)


@pytest.mark.outside
def test_the_guide_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("examples").symlink_to(ROOT / "examples")
    assert blocks("yaml") == [Path("examples/active-learning/job.yaml").read_text()]
    summaries, held, tables = [], [], []
    for program, *words in map(shlex.split, "".join(blocks("sh")).splitlines()):
        if program == "python":
            monkeypatch.setattr(sys, "argv", words)
            runpy.run_path(words[0], run_name="__main__")
            continue
        done = command(*words, "--runner", "inline", "--json")
        assert done.returncode == 0, done.stderr
        summaries.append(json.loads(done.stdout))
        held.append({float(frame["properties/energy"]) for frame in frames_in("demo-output/loop/val")})
        tables += [path.read_text() for path in Path("demo-output/loop").glob("flagged.tsv")]

    first, cleaned, chosen, grown = summaries
    [table] = tables
    assert chosen["counts"] == {"read": 2000, "kept": 100, "dropped": {"overlaps": 1, "not_selected": 1899}}
    assert table.replace(f"{tmp_path}/demo-output/labelled/", "").split() == blocks("text")[0].split()
    assert (len(first["findings"]), first["counts"]["read"], cleaned["counts"]["kept"]) == (3, 321, 317)
    copper = [literal_eval(each["details"]["statistics"]["atomic_energies"])[29] for each in (first, cleaned)]
    assert [f"{energy:.2f}" for energy in copper] == re.findall(r"([\d.]+) eV", GUIDE)
    assert cleaned["counts"]["dropped"] == {"overlaps": 1, "duplicates": 1, "near_copies": 2}
    assert "parse" not in computed(cleaned)
    assert held[1] < held[3]
    assert grown["warnings"] == []
