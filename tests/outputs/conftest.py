import shutil

import pytest

from helpers.jobs import make_job, run_inline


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
