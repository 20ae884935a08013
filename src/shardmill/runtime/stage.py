"""A stage is a plain function whose result is cached by the content of its arguments."""

from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import update_wrapper
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, cast

from shardmill.errors import naming_memory_errors
from shardmill.storage.cache import Cache, Facts, Receipt, Sink, key_of
from shardmill.storage.inputs.finding import listed
from shardmill.storage.inputs.shards import Shard

Arguments = ParamSpec("Arguments")
Kind = TypeVar("Kind")


class Stage(Generic[Arguments, Facts]):
    """Calling a stage describes one unit of work. `Run.each` carries it out."""

    def __init__(
        self,
        function: Callable[Concatenate[Sink, Arguments], Facts],
        version: int,
        batch: int,
        publishes: bool,
    ) -> None:
        update_wrapper(self, function)
        self.function = function
        self.name = function.__name__
        self.version = version
        self.batch = batch
        self.publishes = publishes

    def __call__(self, *args: Arguments.args, **kwargs: Arguments.kwargs) -> "Work[Facts]":
        return Work(self, args, kwargs)

    def __reduce__(self) -> str:
        # Pickled by name, like the function that it stands for.
        return self.name


def stage(
    *, version: int, batch: int = 1, publishes: bool = False
) -> Callable[[Callable[Concatenate[Sink, Arguments], Facts]], Stage[Arguments, Facts]]:
    """Declare a stage. Raise `version` whenever its result changes for the same arguments.

    A cheap stage takes up to `batch` units per task. One that `publishes` writes parts of output files.
    """
    return lambda function: Stage(function, version, batch, publishes)


@dataclass(frozen=True)
class Work(Generic[Facts]):
    """One unit of work: a stage and its arguments."""

    stage: Stage[..., Facts]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def arguments_of(self, kind: type[Kind]) -> list[Kind]:
        return list(_within([*self.args, *self.kwargs.values()], kind))

    def execute(self, cache: Cache) -> Receipt[Facts]:
        stage, shards = self.stage, self.arguments_of(Shard)
        try:
            piece_digests: tuple[tuple[str, int], ...] = ()
            for shard in shards:
                piece_digests += tuple(shard.piece_digests(cache))
                # A unit that takes many shards reads them again, one at a time.
                if len(shards) > 1:
                    shard.release()
            # Published parts live in one output, so their receipts are not shared with another.
            owner = cache.owner if stage.publishes else ""
            key = key_of(stage.function.__module__, stage.version, owner, self.args, self.kwargs)
            receipt = cache.fetch(stage.name, key, lambda sink: stage.function(sink, *self.args, **self.kwargs))
        finally:
            for shard in shards:
                shard.release()
        return replace(receipt, piece_digests=piece_digests)


def _within(value: object, kind: type[Kind]) -> Iterator[Kind]:
    if isinstance(value, kind):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _within(item, kind)


_shared: ContextVar[list[tuple[object, Any]]] = ContextVar("shared")


def once_per_task(key: object, load: Callable[[], Kind]) -> Kind:
    """What an earlier unit of this task has loaded for the very same `key` object, or else what `load` gives."""
    shared = _shared.get([])
    if not (shared and shared[0][0] is key):
        shared[:] = [(key, load())]
    return cast(Kind, shared[0][1])


class Batch:
    """The units of one task. Not a dataclass, so that Prefect does not search its contents for futures."""

    def __init__(self, label: str, units: Sequence[Work[Any]], cache: Cache) -> None:
        self.label = label
        self.units = units
        self.cache = cache

    def execute(self) -> list[Receipt]:
        token = _shared.set([])
        try:
            with naming_memory_errors(self.place):
                return [unit.execute(self.cache) for unit in self.units]
        finally:
            _shared.reset(token)

    def place(self) -> str:
        """The task and its input files, for a message."""
        shards = (shard for unit in self.units for shard in unit.arguments_of(Shard))
        names = [piece.source.name for shard in shards for piece in shard.pieces]
        return f"in the task `{self.label}`" + (f", on {listed(names, most=3)}" if names else "")

    def upstream(self) -> set[str]:
        return {receipt.task_run_id for unit in self.units for receipt in unit.arguments_of(Receipt)} - {""}
