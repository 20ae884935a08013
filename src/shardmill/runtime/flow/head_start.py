"""The work that the pool does while the embedded Prefect server is still starting.

It goes through the flow's body with no Prefect tasks, and stops as soon as the server is ready. The flow run then takes
the body from the top, and its first tasks find their results in the cache.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace

from shardmill.errors import OutageError
from shardmill.runtime.stages.pool import PoolTaskRunner
from shardmill.runtime.stages.progress import Advance
from shardmill.runtime.stages.run import Run
from shardmill.runtime.stages.runners import Runner
from shardmill.runtime.stages.stage import Batch
from shardmill.storage.cache.receipts import Receipt
from shardmill.storage.cache.results import Cache


class _ServerIsReady(BaseException):
    """Not an Exception, so that no handler in a flow's body can stop it."""


def head_start(
    body: Callable[[Run], object], pool: PoolTaskRunner, workers: int, cache: Cache, is_ready: Callable[[], bool]
) -> set[tuple[str, str]]:
    """Returns the stage and key of each result that it computed."""
    computed: set[tuple[str, str]] = set()

    def until_ready(batches: Sequence[Batch]) -> Iterator[list[Receipt]]:
        for first in range(0, len(batches), workers):
            if is_ready():
                raise _ServerIsReady
            for future in [pool.call(batch) for batch in batches[first : first + workers]]:
                # The flow run retries an outage.
                try:
                    receipts = future.result()
                except OutageError:
                    raise _ServerIsReady from None
                computed.update((receipt.stage, receipt.key) for receipt in receipts if not receipt.cached)
                yield receipts

    with suppress(_ServerIsReady, OSError):
        body(Run(until_ready, workers, cache, _no_progress))
    return computed


def counting_as_computed(computed: set[tuple[str, str]], runner: Runner) -> Runner:
    """The summary must not call these results cached: this very run computed them."""

    def relabelled(receipt: Receipt) -> Receipt:
        if (receipt.stage, receipt.key) not in computed:
            return receipt
        computed.remove((receipt.stage, receipt.key))
        return replace(receipt, cached=False)

    return lambda batches: (list(map(relabelled, receipts)) for receipts in runner(batches))


def _no_progress(stage: str, total: int) -> AbstractContextManager[Advance]:
    return nullcontext(lambda done: None)
