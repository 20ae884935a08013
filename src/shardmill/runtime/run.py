"""What a flow's body works with: it hands units of work to a `Run`, and gets receipts."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, TypeVar

from shardmill.runtime.stage import Batch, Work
from shardmill.storage.cache import Cache, Facts, Receipt
from shardmill.storage.inputs.shards import LineMap, Piece, Shard
from shardmill.storage.threads import with_retries

Key = TypeVar("Key")
# Yields each batch's receipts, in order, so that the first fault in the input is the one reported.
Runner = Callable[[Sequence[Batch]], Iterator[list[Receipt]]]
# Takes the number of a stage's units that are done so far.
Advance = Callable[[int], None]
Watcher = Callable[[str, int], AbstractContextManager[Advance]]

_SECONDS_BETWEEN_LINES = 10


class Run:
    def __init__(self, runner: Runner, workers: int, cache: Cache, watcher: Watcher) -> None:
        self._runner = runner
        self._workers = workers
        self._cache = cache
        self._watcher = watcher
        self.receipts: list[Receipt[Any]] = []
        self.piece_digests: dict[Piece, tuple[str, int]] = {}

    def each(self, work: Iterable[Work[Facts]], per_task: int = 0) -> list[Receipt[Facts]]:
        """Carry out units of one stage, side by side, and return their receipts in order.

        With `per_task`, exactly so many consecutive units share a task, and what they load by `once_per_task`.
        """
        units = list(work)
        if not units:
            return []
        stage = units[0].stage
        size = per_task or min(stage.batch, -(-len(units) // self._workers))
        batches = []
        for first in range(0, len(units), size):
            last = min(first + size, len(units))
            span = f"{first + 1}-{last}" if last > first + 1 else str(last)
            batches.append(Batch(f"{stage.name} {span} of {len(units)}", units[first:last], self._cache))
        receipts: list[Receipt[Any]] = []
        with self._watcher(stage.name, len(units)) as advance:
            for finished in self._runner(batches):
                receipts += finished
                advance(len(receipts))
        for unit, receipt in zip(units, receipts, strict=True):
            pieces = [piece for shard in unit.arguments_of(Shard) for piece in shard.pieces]
            self.piece_digests.update(zip(pieces, receipt.piece_digests, strict=True))
        self.receipts += receipts
        return receipts

    def groups(self, work: Mapping[Key, Sequence[Work[Facts]]]) -> dict[Key, list[Receipt[Facts]]]:
        """`each`, for several lists of units at once."""
        receipts = iter(self.each(unit for units in work.values() for unit in units))
        return {key: [next(receipts) for _ in units] for key, units in work.items()}

    def one(self, work: Work[Facts]) -> Receipt[Facts]:
        return self.each([work])[0]

    def lines(self) -> LineMap:
        """Locates rows of the shards that have been read so far."""
        return LineMap(self.piece_digests)

    def stage_counts(self) -> dict[str, dict[str, int]]:
        counts: dict[str, dict[str, int]] = {}
        for receipt in self.receipts:
            of_stage = counts.setdefault(receipt.stage, {"computed": 0, "cached": 0})
            of_stage["cached" if receipt.cached else "computed"] += 1
        return counts


def run_inline(batches: Sequence[Batch]) -> Iterator[list[Receipt]]:
    for batch in batches:
        yield with_retries(batch.execute)


@contextmanager
def show_progress(stage: str, total: int) -> Iterator[Advance]:
    """On standard error: a bar on a terminal, plain lines elsewhere."""
    if not sys.stderr.isatty():
        yield _plain_lines(stage, total)
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

    columns = TextColumn("{task.description:<12}"), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as bars:
        bar = bars.add_task(stage, total=total)
        yield lambda done: bars.update(bar, completed=done)


def _plain_lines(stage: str, total: int) -> Advance:
    last_line = time.monotonic()

    def advance(done: int) -> None:
        nonlocal last_line
        if done == total or time.monotonic() - last_line > _SECONDS_BETWEEN_LINES:
            print(f"{stage}: {done}/{total}", file=sys.stderr, flush=True)
            last_line = time.monotonic()

    return advance
