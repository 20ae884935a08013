"""Work that waits on a store: it is done side by side, and tried again after an outage."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from typing import Protocol, TypeVar

from shardmill.errors import is_outage
from shardmill.storage.urls import is_local

Item = TypeVar("Item")
Result = TypeVar("Result")

_THREADS = 8
_FEW_ITEMS = 64
_GLANCE_SECONDS = 0.02
# How many requests go side by side when each carries little data.
SMALL_REQUESTS = 32
# Seconds before each further try of a step that failed in an outage.
RETRY_DELAYS = (0.5, 1.0, 4.0)


class ParallelMap(Protocol):
    """Maps a function over items side by side, here or on a cluster."""

    def __call__(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]: ...


def threads_for(url: str) -> int:
    return _THREADS if is_local(url) else SMALL_REQUESTS


def in_threads(function: Callable[[Item], Result], items: Iterable[Item], threads: int = _THREADS) -> list[Result]:
    """Map work that waits on a store or releases the GIL. The first failure drops what has not begun.

    One thread works alone for as long as it is busy and gets through items quickly. On thousands of small local
    files, more would only fight over the GIL, and take three times as long.
    """
    items = list(items)
    if len(items) <= 1:
        return [function(item) for item in items]
    jobs = [(Future[Result](), item) for item in items]
    waiting = deque(jobs)

    def work() -> None:
        with suppress(IndexError):
            while True:
                future, item = waiting.popleft()
                try:
                    future.set_result(function(item))
                except BaseException as error:
                    waiting.clear()
                    future.set_exception(error)

    pool = ThreadPoolExecutor(threads)
    try:
        alone = pool.submit(work)
        while (left := len(waiting)) and len(jobs) > _FEW_ITEMS:
            began = time.process_time()
            wait([alone], _GLANCE_SECONDS)
            if left - len(waiting) < 2 or time.process_time() - began < _GLANCE_SECONDS / 2:
                break
        for _ in range(min(threads - 1, len(waiting))):
            pool.submit(work)
        return [future.result() for future, _ in jobs]
    finally:
        waiting.clear()
        pool.shutdown(wait=False)


def read_ahead(read: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """Many small reads in order, without waiting for each or holding them all."""
    for first in range(0, len(items), SMALL_REQUESTS):
        yield from in_threads(read, items[first : first + SMALL_REQUESTS], SMALL_REQUESTS)


def with_retries(action: Callable[[], Result]) -> Result:
    for delay in RETRY_DELAYS:
        try:
            return action()
        except Exception as error:
            if not is_outage(error) or _is_local_refusal(error):
                raise
            time.sleep(delay)
    return action()


def _is_local_refusal(error: Exception) -> bool:
    """A store's refusal names no file, and may pass once its credentials are renewed."""
    return isinstance(error, PermissionError) and error.filename is not None
