"""A Dask worker that ends after its task has finished, and before the result is fetched."""

import sys

import pytest

from helpers.processes import dask_command, free_ports, service

# The result kills the worker that tries to send it.
RUN = """
import os, sys
from shardmill.errors import RunError
from shardmill.runtime import dask_runner

class Fatal:
    def __reduce__(self):
        os._exit(1)

dask_runner._CHECK_FOR_WORKERS_SECONDS = 0.2
with dask_runner.open_cluster(sys.argv[1], workers=1) as opened:
    opened._seconds_without_workers = 1
    try:
        opened.parallel_map(lambda _: Fatal(), [0])
    except RunError as error:
        print(error)
"""


@pytest.mark.outside
def test_a_result_lost_with_the_last_worker_is_an_error_and_not_a_hang(tmp_path):
    [port], log = free_ports(1), tmp_path / "log"
    address = f"tcp://127.0.0.1:{port}"
    with (
        service(dask_command("scheduler", "--port", port), log),
        service(dask_command("worker", address, "--no-nanny"), log),
        service([sys.executable, "-c", RUN, address], tmp_path / "said") as run,
    ):
        assert run.wait(60) == 0
    assert "Every Dask worker has ended" in (tmp_path / "said").read_text()
