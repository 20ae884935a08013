"""Workers that the command forks once it has imported Prefect and the flow, which saves each of them that second.

Forking is safe only before a process has threads, so a call from Python, and a worker's replacement, start afresh.
"""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection

from shardmill.children import ForkedChild, end_child, fork_connected_child
from shardmill.runtime.stages import worker

_waiting: list[tuple[ForkedChild, Connection]] = []


@contextmanager
def workers_forked_early(count: int) -> Iterator[None]:
    worker.import_what_tasks_need()
    try:
        if sys.platform == "linux" and threading.active_count() == 1:
            _waiting.extend(fork_connected_child(worker.take_tasks) for _ in range(count))
        yield
    finally:
        while _waiting:
            end_child(_waiting.pop()[0])


def take_forked_worker() -> tuple[ForkedChild, Connection] | None:
    return _waiting.pop() if _waiting else None
