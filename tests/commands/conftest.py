import json
import shutil

import pytest

from helpers.jobs import make_job, run_inline
from shardmill.cli.commands import run_command


@pytest.fixture(scope="session")
def made(tmp_path_factory):
    """A flow's job and its output, made once. Tests that change the output use `copy_of`."""
    known = {}

    def make(flow):
        if flow not in known:
            folder = tmp_path_factory.mktemp(flow)
            job = make_job(flow, folder / "in") | ({"num_process": 12} if flow == "atoms" else {})
            run_inline(flow, job, folder / "out")
            known[flow] = job, folder / "out"
        return known[flow]

    return make


@pytest.fixture
def copy_of(made, tmp_path):
    return lambda flow: shutil.copytree(made(flow)[1], tmp_path / "out")


@pytest.fixture
def call(capsys):
    """Run a command in this process, and return what it printed."""

    def run(name, *arguments):
        capsys.readouterr()
        run_command(name, list(map(str, arguments)))
        printed = capsys.readouterr().out
        return json.loads(printed) if "--json" in arguments else printed

    return run
