"""What a flow's body works with: it hands over units of work, and gets receipts."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, TypeVar

from shardmill.runtime.stages.progress import Advance
from shardmill.runtime.stages.runners import Runner
from shardmill.runtime.stages.stage import Batch, Work
from shardmill.storage.cache.receipts import Facts, Receipt
from shardmill.storage.cache.results import Cache
from shardmill.storage.inputs.shards import LineMap, Piece, Shard

Key = TypeVar("Key")
Watcher = Callable[[str, int], AbstractContextManager[Advance]]


class Run:
    def __init__(self, runner: Runner, workers: int, cache: Cache, watcher: Watcher) -> None:
        self._runner = runner
        self._workers = workers
        self._cache = cache
        self._watcher = watcher
        self.receipts: list[Receipt[Any]] = []
        self.piece_digests: dict[Piece, tuple[str, int]] = {}

    def each(self, work: Iterable[Work[Facts]]) -> list[Receipt[Facts]]:
        """Carry out units of one stage, side by side, and return their receipts in order."""
        units = list(work)
        if not units:
            return []
        stage = units[0].stage
        size = min(stage.batch, -(-len(units) // self._workers))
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
