"""A process pool for Prefect tasks that survives a killed worker and never leaves one behind.

Prefect's own pool breaks for good when a worker dies, hangs on Ctrl-C, and runs the user's script
again in each worker. Here each worker has its own socket and feeding thread, and fails alone.
"""

import gc
import importlib
import os
import pickle
import queue
import subprocess
import sys
import threading
import time
import uuid
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from typing import Any, Self

import cloudpickle
from prefect.futures import PrefectConcurrentFuture
from prefect.task_runners import TaskRunner

from shardmill.children import (
    ONE_THREAD,
    ForkedChild,
    connect_to_parent,
    end_child,
    exit_with_parent,
    fork_connected_child,
    start_connected_child,
)
from shardmill.errors import MEMORY_ADVICE, RunError, as_failure
from shardmill.runtime.prefect.internals import TaskHost, current_context, flush_to_server
from shardmill.runtime.prefect.tasks import end_tasks_of
from shardmill.runtime.stage import Batch
from shardmill.storage.threads import RETRY_DELAYS

# A future, what to send to a worker for it, its task run if it has one, and its work.
_Job = tuple[Future[Any], object, uuid.UUID | None, Batch]
_Worker = tuple["ForkedChild | subprocess.Popen[bytes]", Connection]

FLUSH_SECONDS = 10
_forked_workers: list[_Worker] = []


class PoolTaskRunner(TaskRunner[PrefectConcurrentFuture[Any]]):
    """Takes tasks whose inputs are ready. Workers start as they are needed, up to `size`."""

    def __init__(self, size: int, preload: Sequence[str] = (), flush: bool = True) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._size = size
        self._preload = preload
        self._flush = flush
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._feeders: list[threading.Thread] = []
        self._workers: list[_Worker] = []
        self._unfinished: set[Future[Any]] = set()
        self._in_workers: set[uuid.UUID | None] = set()
        self._closing = False
        self._lock = threading.Lock()
        self._context: dict[str, Any] = {}

    def duplicate(self) -> Self:
        return type(self)(self._size, self._preload, self._flush)

    def grow_to(self, count: int) -> None:
        while len(self._feeders) < min(count, self._size):
            self._feeders.append(threading.Thread(target=self._feed, args=(self._start_worker(),), daemon=True))
            self._feeders[-1].start()

    def submit(
        self,
        task: Any,
        parameters: dict[str, Any],
        wait_for: Iterable[Any] | None = None,
        dependencies: dict[str, Any] | None = None,
    ) -> PrefectConcurrentFuture[Any]:
        assert not wait_for, "submit a task once it is ready, with its edges as dependencies"
        self._context = self._context or current_context()
        task_run_id = uuid.uuid4()
        request = {"task": task, "task_run_id": task_run_id, "parameters": parameters, "dependencies": dependencies}
        future = self._queue((self._context, request), task_run_id, parameters["batch"])
        return PrefectConcurrentFuture(task_run_id, future)

    def call(self, batch: Batch) -> Future[Any]:
        """Carry out a batch as a plain function. This needs no Prefect server."""
        return self._queue(batch.execute, None, batch)

    def _queue(self, request: object, task_run_id: uuid.UUID | None, batch: Batch) -> Future[Any]:
        future: Future[Any] = Future()
        self._unfinished.add(future)
        future.add_done_callback(self._unfinished.discard)
        self._jobs.put((future, request, task_run_id, batch))
        self.grow_to(len(self._unfinished))
        return future

    def __exit__(self, exc_type: Any, exc_value: Any, traceback: Any) -> None:
        with self._lock:
            self._closing = True
        for _ in self._feeders:
            self._jobs.put(None)
        if self._flush and (exc_type is None or issubclass(exc_type, Exception)):
            # After a failure, a busy worker's task is of no use, so it gets less time.
            deadline = time.monotonic() + (FLUSH_SECONDS if exc_type is None else 2)
            for child, _ in self._workers:
                with suppress(subprocess.TimeoutExpired):
                    child.wait(max(0, deadline - time.monotonic()))
        cut_short = list(self._in_workers - {None})
        for child, _ in self._workers:
            child.kill()
        for child, _ in self._workers:
            end_child(child)
        if self._flush and cut_short:
            end_tasks_of(flow_runs={}, tasks={"id": {"any_": cut_short}})
        super().__exit__(exc_type, exc_value, traceback)

    def _start_worker(self) -> _Worker:
        with self._lock:
            if self._closing:
                raise RunError("The run has ended.")
            if _forked_workers:
                self._workers.append(_forked_workers.pop())
            else:
                self._workers.append(start_connected_child(__name__, self._preload, ONE_THREAD | os.environ))
            return self._workers[-1]

    def _feed(self, current: _Worker) -> None:
        while (job := self._jobs.get()) and not self._closing:
            future, request, task_run_id, batch = job
            self._in_workers.add(task_run_id)
            try:
                current, state = self._run(current, cloudpickle.dumps(request), batch)
                self._in_workers.discard(task_run_id)
                if isinstance(state, Exception):
                    raise state
                future.set_result(state)
            except Exception as error:
                future.set_exception(error)
        with suppress(OSError), current[1] as connection:
            connection.send_bytes(b"")

    def _run(self, current: _Worker, request: bytes, batch: Batch) -> tuple[_Worker, Any]:
        for delay in (*RETRY_DELAYS, None):
            child, connection = current
            try:
                connection.send_bytes(request)
                return current, pickle.loads(connection.recv_bytes())
            except (EOFError, OSError):
                status = child.wait()
                if delay is not None:
                    time.sleep(delay)
                    current = self._start_worker()
        raise RunError(
            f"A worker died {len(RETRY_DELAYS) + 1} times {batch.place()} (exit status {status}). "
            f"If memory ran out, {MEMORY_ADVICE}"
        )


@contextmanager
def workers_forked_early(count: int) -> Iterator[None]:
    """The command forks its workers once it has imported Prefect and the flow, which saves each of them that second.

    Forking is safe only before a process has threads, so a call from Python, and a worker's replacement, start afresh.
    """
    try:
        if sys.platform == "linux" and threading.active_count() == 1:
            _forked_workers.extend(fork_connected_child(_take_tasks) for _ in range(count))
        yield
    finally:
        while _forked_workers:
            end_child(_forked_workers.pop()[0])


def main() -> None:
    """A worker that starts afresh. While the server starts, there is time to load what the tasks will need."""
    exit_with_parent()
    parent, preload = connect_to_parent()
    for module in preload:
        importlib.import_module(module)
    _take_tasks(parent)


def _take_tasks(parent: Connection) -> None:
    """A message is a Prefect task with its context, or a plain function to call. An empty one is the last."""
    gc.freeze()
    gc.enable()
    host = TaskHost()
    try:
        while message := parent.recv_bytes():
            try:
                job = pickle.loads(message)
                reply: object = job() if callable(job) else host.run(*job)
            except Exception as error:
                reply = as_failure(error)
            parent.send_bytes(cloudpickle.dumps(reply))
        flush_to_server(FLUSH_SECONDS)
    except (EOFError, ConnectionError):
        pass
    os._exit(0)
