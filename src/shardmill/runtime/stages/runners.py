"""What a runner is, and the one that works in this process. `prefect_tasks` has the one for Prefect."""

from collections.abc import Callable, Iterator, Sequence

from shardmill.runtime.stages.stage import Batch
from shardmill.storage.cache.receipts import Receipt
from shardmill.storage.retries import with_retries

# Yields each batch's receipts, in order, so that the first fault in the input is the one reported.
Runner = Callable[[Sequence[Batch]], Iterator[list[Receipt]]]


def run_inline(batches: Sequence[Batch]) -> Iterator[list[Receipt]]:
    for batch in batches:
        yield with_retries(batch.execute)
