"""What a flow's body works with. It starts from a `Plan`, hands units of work to a `Run`, and returns an `Outcome`."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any, TypeVar

from shardmill.report.drops import Filter
from shardmill.report.plots import Plot
from shardmill.report.review import Review
from shardmill.report.summary import Counts
from shardmill.runtime.stage import Batch, Work
from shardmill.storage.blobs import Blob, Files
from shardmill.storage.cache import Cache, Facts, Receipt
from shardmill.storage.inputs.shards import LineMap, Piece, Shard
from shardmill.storage.publishing.origins import Trace
from shardmill.storage.publishing.output import Claim
from shardmill.storage.threads import with_retries

Key = TypeVar("Key")
# Yields each batch's receipts, in order, so that the first fault in the input is the one reported.
Runner = Callable[[Sequence[Batch]], Iterator[list[Receipt]]]
# Takes the number of a stage's units that are done so far.
Advance = Callable[[int], None]
Watcher = Callable[[str, int], AbstractContextManager[Advance]]

_SECONDS_BETWEEN_LINES = 10


@dataclass(frozen=True)
class Plan:
    """Each flow's plan adds its own shards and settings to this."""

    claim: Claim
    # How many workers the first stage can keep busy.
    width: int

    def every_shard(self) -> Iterator[Shard]:
        return _shards_within(self)


def _shards_within(value: object) -> Iterator[Shard]:
    if isinstance(value, Shard):
        yield value
    elif is_dataclass(value):
        yield from _shards_within([getattr(value, each.name) for each in fields(value)])
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _shards_within(item)


@dataclass(frozen=True)
class Outcome:
    """The output files, and what to say of them."""

    files: Files
    counts: Counts
    details: dict[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    # Files outside the output, by URL. They are written anew each time it is published.
    outside_files: dict[str, Blob] = field(default_factory=dict)
    # Warnings about the data itself, each with file and line. With `--strict` they fail the run.
    findings: list[str] = field(default_factory=list)
    plots: list[Plot] = field(default_factory=list)
    # By data set: the stem of a .bin/.idx or .jsonl, or a folder of HDF5 shards.
    traces: dict[str, Trace] = field(default_factory=dict)
    # Where an earlier run may have left an outside file, which would not describe this output.
    unwritten_outside_files: list[str] = field(default_factory=list)
    # What the next run may want to know of this output, by name. These are kept with the traces.
    notes: dict[str, Blob] = field(default_factory=dict)
    train_command: str = ""
    # By reason, the start of the first records that were dropped.
    excerpts: dict[str, list[str]] = field(default_factory=dict)
    # The run's steps, by name.
    filters: dict[str, Filter] = field(default_factory=dict)
    review: Review = field(default_factory=Review)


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
