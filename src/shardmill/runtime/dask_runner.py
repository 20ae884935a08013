"""The Dask runner, and the checks that its workers can take part in a run."""

import asyncio
import logging
import sys
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import wait
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from prefect import get_client
from prefect.context import SettingsContext
from prefect.settings import Profile, Settings, get_current_settings

from shardmill import __version__
from shardmill.errors import InputError, RunError, describe, how_to_install
from shardmill.runtime.dask_cluster import ClusterRecipe, local_cluster, managed_cluster
from shardmill.runtime.pool import FLUSH_SECONDS
from shardmill.runtime.prefect.internals import flush_to_server
from shardmill.storage import files
from shardmill.storage.threads import Item, Result, with_retries

_CONNECT_SECONDS = 15
# Long enough for a batch system or an autoscaler to start one.
FIRST_WORKER_SECONDS = 600
_QUEUE_SECONDS = 24 * 3600
_CHECK_FOR_WORKERS_SECONDS = 5


class _NoWorkerError(RunError):
    """Unlike an error that a task raised, this one is about no particular worker."""


class Cluster:
    def __init__(self, task_runner: Any, is_ours: bool, expected_workers: int, wait_minutes: int) -> None:
        self.task_runner = task_runner
        self._client = task_runner.client
        self._is_ours = is_ours
        self._expected_workers = expected_workers
        self._seconds_without_workers = 60 * wait_minutes or FIRST_WORKER_SECONDS

    @property
    def scheduler_address(self) -> str:
        return str(self._client.scheduler.address)

    @property
    def threads(self) -> int:
        return max(1, self._expected_workers, sum(self._client.nthreads().values()))

    def parallel_map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """Planning's work on each file, such as decompressing it, which one machine would take hours over."""
        return [self._fetch(future) for future in self._client.map(function, list(items), pure=False)]

    def result_of_task(self, task: Any) -> Any:
        final_state = self._fetch(task.wrapped_future)
        return final_state.result()

    def _fetch(self, future: Any) -> Any:
        """Dask would wait for ever once its last worker has gone, as happens when batch jobs run out of time.

        A finished task's result is lost with its worker, so the watch lasts until the result has arrived.
        """
        gathering = self._client.gather(future, asynchronous=True)
        arrival = asyncio.run_coroutine_threadsafe(gathering, self._client.loop.asyncio_loop)
        try:
            while not wait([arrival], timeout=_CHECK_FOR_WORKERS_SECONDS).done:
                self._require_a_worker()
            return arrival.result()
        finally:
            arrival.cancel()

    def _require_a_worker(self) -> None:
        try:
            self._client.wait_for_workers(1, self._seconds_without_workers)
        except TimeoutError:
            raise _NoWorkerError(
                f"Every Dask worker has ended, and no other has joined in {self._seconds_without_workers} s. "
                "Batch jobs may have reached their walltime. Run the command again to go on from the finished shards."
            ) from None

    def check_workers(self, folders: Iterable[str]) -> None:
        self._on_each_worker(
            "cannot run shardmill", "Install this version on the scheduler and on every worker", _is_at, __version__
        )
        for folder in folders:
            probe = f"{folder}/.{uuid.uuid4().hex}{files.TEMPORARY_SUFFIX}"
            with_retries(partial(files.write_bytes, probe, b"probe"))
            try:
                remedy = "Use s3:// or a shared folder, and give each worker access to it"
                self._on_each_worker(f"cannot reach the files in {folder}", remedy, _shares, probe)
            finally:
                with_retries(partial(files.remove, probe))

    def check_prefect(self) -> None:
        settings = get_current_settings()
        remedy = (
            "Set PREFECT_API_URL to a server that every worker can reach, or let the run start them with --dask_cluster"
        )
        self._on_each_worker(f"cannot reach the Prefect server at {settings.api.url}", remedy, _answers, settings)

    def set_up_own_workers(self, set_up: Callable[[], None]) -> None:
        """Those of the user's own cluster serve other runs too, and are left as they are."""
        if self._is_ours:
            self._client.register_worker_callbacks(set_up)

    def flush(self) -> None:
        """Our own workers end with the run, so the states and logs that they still hold are sent first."""
        if self._is_ours:
            self._client.run(flush_to_server, FLUSH_SECONDS, on_error="ignore")

    def _on_each_worker(self, fault: str, remedy: str, check: Callable[[Item], None], argument: Item) -> None:
        checks = {
            worker: self._client.submit(check, argument, workers=[worker], allow_other_workers=True, pure=False)
            for worker in self._client.nthreads()
        }
        for worker, future in checks.items():
            try:
                self._fetch(future)
            except _NoWorkerError:
                raise
            except Exception as error:
                cause = error.strerror if isinstance(error, OSError) and error.strerror else describe(error)
                raise RunError(f"The Dask worker {worker} {fault} ({cause}). {remedy}.") from None


@contextmanager
def open_cluster(
    address: str, workers: int, recipe: ClusterRecipe | None = None, wait_minutes: int = 0
) -> Iterator[Cluster]:
    """The cluster at `address`, or one that a manager starts from the recipe, or else one on this machine."""
    try:
        from prefect_dask.task_runners import DaskTaskRunner
    except ImportError:
        raise InputError(f"--runner dask needs Dask. {how_to_install('dask')}") from None
    # Dask logs a traceback for each failure that we report in a line.
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    with ExitStack() as stack:
        scheduler, security = address, None
        if not address:
            scheduler, security = stack.enter_context(managed_cluster(recipe) if recipe else local_cluster(workers))
        settings = {"security": security, "timeout": _CONNECT_SECONDS}
        task_runner = stack.enter_context(DaskTaskRunner(address=scheduler, client_kwargs=settings))
        try:
            expected = recipe.workers if recipe else 0
            cluster = Cluster(task_runner, is_ours=not address, expected_workers=expected, wait_minutes=wait_minutes)
        except (OSError, ValueError) as error:
            raise RunError(f"No Dask scheduler answers at {scheduler} ({error}). Check --dask_address.") from None
        seconds = 60 * wait_minutes or (_QUEUE_SECONDS if recipe else FIRST_WORKER_SECONDS)
        if recipe:
            print(
                f"Waiting for the first worker. A job that fails leaves its log in {recipe.log_folder}.",
                file=sys.stderr,
            )
        try:
            task_runner.client.wait_for_workers(1, seconds)
        except TimeoutError:
            raise RunError(f"No worker joined the Dask cluster at {scheduler} in {seconds} s.") from None
        yield cluster


def _is_at(version: str) -> None:
    if __version__ != version:
        raise RunError(f"it has version {__version__}, not {version}")


def _shares(probe: str) -> None:
    with_retries(lambda: files.write_bytes(probe, files.read_bytes(probe)))


def _answers(settings: Settings) -> None:
    with SettingsContext(profile=Profile(name="probe"), settings=settings), get_client(sync_client=True) as client:
        client.hello()
