"""A Dask cluster for one run: in a child process, on loopback, behind throwaway certificates."""

import gc
import os
import pickle
import shutil
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from shardmill.children import ONE_THREAD, end_child, exit_with_parent, start_child
from shardmill.errors import RunError

_LOOPBACK = "127.0.0.1"


@contextmanager
def local_cluster(workers: int) -> Iterator[tuple[str, Any]]:
    """Yields the scheduler's address and the `Security` that a client needs."""
    ours, theirs = os.pipe()
    with tempfile.TemporaryDirectory(prefix="shardmill-dask-") as folder, tempfile.TemporaryFile() as log:
        child = start_child(__name__, [theirs, workers, folder], [theirs], ONE_THREAD | os.environ, log)
        os.close(theirs)
        try:
            with open(ours, "rb") as pipe:
                answer = pipe.read()
            if not answer:
                log.seek(0)
                cause = log.read().decode(errors="replace").strip().rpartition("\n")[2]
                raise RunError(f"The local Dask cluster did not start: {cause}")
            yield pickle.loads(answer)
        finally:
            # The workers are in the child's process group.
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            end_child(child)


def main() -> None:
    descriptor, workers, folder = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3]
    os.set_inheritable(descriptor, False)

    def end_cluster() -> None:
        shutil.rmtree(folder, ignore_errors=True)
        os.killpg(os.getpid(), signal.SIGKILL)

    exit_with_parent(end_cluster)
    from distributed import LocalCluster

    gc.enable()
    cluster = LocalCluster(
        n_workers=workers,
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
    with open(descriptor, "wb") as pipe:
        pickle.dump((cluster.scheduler_address, cluster.security), pipe)
    threading.Event().wait()
