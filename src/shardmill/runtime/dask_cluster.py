"""A Dask cluster for one run: on this machine, or through a cluster manager, such as dask-jobqueue's for Slurm.

It lives in a child process that watches the run. So its workers and jobs end even if the run is killed.
"""

import gc
import inspect
import os
import pkgutil
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection
from typing import Any
from urllib.parse import urlsplit

from shardmill.children import (
    ONE_THREAD,
    connect_to_parent,
    end_child_and_descendants,
    exit_with_parent,
    last_line,
    start_connected_child,
)
from shardmill.errors import InputError, RunError
from shardmill.options.declare import suggestion
from shardmill.runtime.prefect.server import LOOPBACK, bypass_proxies

_CLOSING_SECONDS = 60
_NO_DASHBOARD = f"{LOOPBACK}:0"
_UNEXPECTED_KEYWORD = re.compile(r"unexpected keyword argument '([^']+)'")


@dataclass(frozen=True)
class ClusterRecipe:
    manager: str
    settings: dict[str, Any]
    workers: int
    # A folder that the workers can read, for their certificates and logs.
    shared_folder: str

    @property
    def log_folder(self) -> str:
        return str(self.settings.get("log_directory", self.shared_folder))


def managed_cluster(recipe: ClusterRecipe) -> AbstractContextManager[tuple[str, Any]]:
    return _in_a_child(recipe.manager, partial(_serve_managed, recipe=recipe), _CLOSING_SECONDS)


@contextmanager
def local_cluster(workers: int) -> Iterator[tuple[str, Any]]:
    with tempfile.TemporaryDirectory(prefix="shardmill-dask-") as folder:
        serve = partial(_serve_locally, workers=workers, folder=folder)
        with _in_a_child("The local Dask cluster", serve, closing_seconds=0) as address_and_security:
            yield address_and_security


@contextmanager
def _in_a_child(name: str, serve: Callable[[Connection], None], closing_seconds: int) -> Iterator[tuple[str, Any]]:
    """Yields the scheduler's address and the `Security` that a client needs, once the workers are on their way."""
    with tempfile.TemporaryFile() as log:
        # Batch jobs inherit this environment.
        child, connection = start_connected_child(__name__, [], ONE_THREAD | os.environ, stderr=log)
        try:
            try:
                connection.send(serve)
                answer = connection.recv()
            except (EOFError, ConnectionError):
                raise RunError(f"{name} did not start: {last_line(log)}") from None
            if isinstance(answer, InputError):
                raise answer
            yield answer
        finally:
            assert child.stdin
            child.stdin.close()
            with suppress(subprocess.TimeoutExpired):
                child.wait(closing_seconds)
            end_child_and_descendants(child)
            connection.close()


def own_address(scheduler: str) -> str:
    """This machine's address on the network of the scheduler, which is the network of its workers."""
    from distributed.utils import get_ip

    address: str = get_ip(urlsplit(scheduler).hostname)
    return address


def main() -> None:
    parent, _ = connect_to_parent()
    parent.recv()(parent)


def _serve_managed(parent: Connection, recipe: ClusterRecipe) -> None:
    clusters: list[Any] = []
    submitting = threading.Lock()

    def cancel_jobs() -> None:
        with submitting, suppress(Exception):
            for cluster in clusters:
                cluster.close()

    exit_with_parent(cancel_jobs)
    gc.enable()
    try:
        with submitting:
            clusters.append(cluster := _make_cluster(recipe))
            bypass_proxies(own_address(cluster.scheduler_address))
            _submit_jobs(cluster, recipe.workers)
        parent.send((cluster.scheduler_address, cluster.security))
    except InputError as error:
        parent.send(error)
    except Exception as error:
        parent.send(InputError(_why_not_started(recipe, error)))
    threading.Event().wait()


def _why_not_started(recipe: ClusterRecipe, error: BaseException) -> str:
    """Uses the first error of the chain. Dask's own either hides it or lists every setting, which may hold a token."""
    while error.__cause__:
        error = error.__cause__
    unexpected = _UNEXPECTED_KEYWORD.search(str(error))
    if unexpected and unexpected[1] in recipe.settings:
        hint = suggestion(unexpected[1], _setting_names(pkgutil.resolve_name(recipe.manager)))
        return f"--dask_settings: {recipe.manager} has no setting `{unexpected[1]}`.{hint}"
    cause = " ".join(str(error).rpartition("stderr:")[2].split()) or type(error).__name__
    return f"{recipe.manager} could not start its workers: {cause.rstrip('.')}. Check --dask_settings."


def _setting_names(manager: Any) -> set[str]:
    """A manager passes the settings that it does not know on to its base classes and to its class of jobs."""
    owners = [base for cls in (manager, getattr(manager, "job_cls", None)) for base in getattr(cls, "__mro__", ())]
    return {name for owner in owners for name in inspect.signature(owner.__init__).parameters}


def _make_cluster(recipe: ClusterRecipe) -> Any:
    try:
        manager = pkgutil.resolve_name(recipe.manager)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"--dask_cluster {recipe.manager}: {error}. Name a class with its module, such as "
            "dask_jobqueue.SLURMCluster, which comes with shardmill's `dask` extra."
        ) from None
    jobqueue = sys.modules.get("dask_jobqueue")
    is_jobqueue = jobqueue and isinstance(manager, type) and issubclass(manager, jobqueue.JobQueueCluster)
    return manager(**(_for_jobqueue(recipe, manager) if is_jobqueue else recipe.settings))


def _for_jobqueue(recipe: ClusterRecipe, manager: Any) -> dict[str, Any]:
    """One single-threaded worker per core, behind throwaway certificates, with no dashboard open to the network."""
    import dask.config

    given = recipe.settings
    # What the site's own configuration files say.
    site = dask.config.get(f"jobqueue.{given.get('config_name') or manager.job_cls.config_name}", {})
    os.makedirs(recipe.shared_folder, exist_ok=True)
    defaults = {
        "processes": given.get("cores") or site.get("cores"),
        "security": True,
        "shared_temp_directory": recipe.shared_folder,
        "log_directory": recipe.shared_folder,
        "job_name": "shardmill",
    }
    scheduler = {"dashboard": False, "dashboard_address": _NO_DASHBOARD, **given.get("scheduler_options", {})}
    # Dask can spill nothing of ours, so its memory limit would only pause a worker for good.
    worker = ["--memory-limit", "0", "--no-dashboard", "--dashboard-address", _NO_DASHBOARD]
    # Of two values for a flag, the last counts.
    worker += [*map(str, given.get("worker_extra_args", [])), "--nthreads", "1"]
    return defaults | given | {"scheduler_options": scheduler, "worker_extra_args": worker}


def _submit_jobs(cluster: Any, workers: int) -> None:
    """Scaling only logs a job that is refused. Awaiting the job raises the error."""
    if workers or not getattr(cluster, "worker_spec", None):
        cluster.scale(workers or 1)

    async def submitted() -> None:
        await cluster
        for job in list(cluster.workers.values()):
            await job

    if hasattr(cluster, "worker_spec"):
        cluster.sync(submitted)


def _serve_locally(parent: Connection, workers: int, folder: str) -> None:
    """On loopback, behind throwaway certificates."""

    def end_cluster() -> None:
        shutil.rmtree(folder, ignore_errors=True)
        os.killpg(os.getpid(), signal.SIGKILL)

    exit_with_parent(end_cluster)
    from distributed import LocalCluster

    gc.enable()
    cluster = LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host=LOOPBACK,
        security=True,
        dashboard_address=_NO_DASHBOARD,
        worker_dashboard_address=_NO_DASHBOARD,
        scheduler_kwargs={"dashboard": False},
        # Dask can spill nothing of ours, so its limit would only pause a worker for good.
        memory_limit=0,
        local_directory=folder,
    )
    parent.send((cluster.scheduler_address, cluster.security))
    threading.Event().wait()
