"""A Dask cluster for one run: in a child process, on loopback, behind throwaway certificates."""

import gc
import os
import shutil
import signal
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from shardmill.children import (
    ONE_THREAD,
    connect_to_parent,
    end_child_and_descendants,
    exit_with_parent,
    last_line,
    start_connected_child,
)
from shardmill.errors import RunError

_LOOPBACK = "127.0.0.1"


@contextmanager
def local_cluster(workers: int) -> Iterator[tuple[str, Any]]:
    """Yields the scheduler's address and the `Security` that a client needs."""
    with tempfile.TemporaryDirectory(prefix="shardmill-dask-") as folder, tempfile.TemporaryFile() as log:
        child, connection = start_connected_child(__name__, [workers, folder], ONE_THREAD | os.environ, stderr=log)
        try:
            try:
                address, security = connection.recv()
            except EOFError:
                raise RunError(f"The local Dask cluster did not start: {last_line(log)}") from None
            yield address, security
        finally:
            end_child_and_descendants(child)
            connection.close()


def main() -> None:
    parent, (workers, folder) = connect_to_parent()

    def end_cluster() -> None:
        shutil.rmtree(folder, ignore_errors=True)
        os.killpg(os.getpid(), signal.SIGKILL)

    exit_with_parent(end_cluster)
    from distributed import LocalCluster

    gc.enable()
    cluster = LocalCluster(
        n_workers=int(workers),
        threads_per_worker=1,
        host=_LOOPBACK,
        security=True,
        dashboard_address=f"{_LOOPBACK}:0",
        worker_dashboard_address=f"{_LOOPBACK}:0",
        scheduler_kwargs={"dashboard": False},
        # Dask can spill nothing of ours, so its limit would only pause a worker for good.
        memory_limit=0,
        local_directory=folder,
    )
    parent.send((cluster.scheduler_address, cluster.security))
    threading.Event().wait()
