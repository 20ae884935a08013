"""What a step is. It is a frozen class whose fields are its settings, and it measures, rewrites or compares records.

A step knows nothing of files, shards or the cache. Its name is the reason for its drops, and the first paragraph of
its docstring explains them in `--help` and in the report.
"""

import inspect
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, fields
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple, NoReturn, Self, TypeVar, dataclass_transform

import numpy as np
import typing_extensions

from shardmill.errors import InputError
from shardmill.ragged import Array
from shardmill.report.summary import CountFacts
from shardmill.steps.user_code import USER_ERRORS, UserCode, explained
from shardmill.storage import files
from shardmill.storage.blobs import digest_of_blocks
from shardmill.storage.cache import Receipt

if TYPE_CHECKING:
    from shardmill.readers.text.base import TextBatch, TextShard

Batch = typing_extensions.TypeVar("Batch", default=Any)
Declared = TypeVar("Declared", bound="Step")
# Named arrays with one entry per record of a batch.
Columns = dict[str, Array]
# One boolean per record of a batch.
Mask = Array

_THRESHOLD = re.compile(r"(min|max)(?:_(\w+))?")


class RecordError(Exception):
    """A step raises it to stop the run at one of `batch.rows`. The user sees that record's file and line."""

    def __init__(self, row: int, cause: str) -> None:
        super().__init__(cause)
        self.row = row


@dataclass(frozen=True)
class Step:
    name: ClassVar[str]
    version: ClassVar[int]
    # A run that loses over half of its records gets a finding. A duplicate is no loss, since its first copy is kept.
    is_loss: ClassVar[bool] = True
    # Whether its batch is `Tokenized`, instead of text.
    runs_on_tokens: ClassVar[bool] = False
    # Whether it uses `batch.fields`, for which a table or Parquet file must be read whole.
    reads_fields: ClassVar[bool] = False
    # Whether it uses `batch.languages`, which must then be known.
    reads_languages: ClassVar[bool] = False
    # Only for a step from outside shardmill.
    code: ClassVar[UserCode | None] = None

    @property
    def settings(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    @property
    def is_for_one_run(self) -> bool:
        """Whether no later run can use its results, which are then removed from the cache."""
        return False

    def settled(self, earlier: Sequence["Step"]) -> list["Step"]:
        """The steps that run in its place. It is asked once, before the run, and may refuse with a ValueError."""
        return [self]

    def fingerprint(self) -> object:
        settings = {name: _by_content(value) for name, value in self.settings.items()}
        return type(self).__module__, self.name, self.version, self.code and self.code.digest, settings

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuilt, (self.code or type(self), self.settings)

    @contextmanager
    def explaining_errors(self, place: Callable[[], str]) -> Iterator[None]:
        """A fault in a user's step is bad input, which no retry would mend."""
        try:
            yield
        except USER_ERRORS as error:
            if not self.code or isinstance(error, InputError | RecordError | MemoryError):
                raise
            raise InputError(f"{place()}: the step {self.code.name} raised {explained(error)}.") from None


def settled_in_turn(steps: Sequence[Step], earlier: Sequence[Step]) -> list[Step]:
    """For a step that stands for several."""
    settled: list[Step] = []
    for each in steps:
        settled += each.settled([*earlier, *settled])
    return settled


def _by_content(setting: object) -> object:
    """A file that a setting names may change while its name does not."""
    if isinstance(setting, Path):
        return _digest(str(setting), files.stat(str(setting))) if setting.is_file() else str(setting)
    return sorted(setting, key=repr) if isinstance(setting, set | frozenset) else setting


@lru_cache(maxsize=16)
def _digest(path: str, _state: object) -> str:
    return digest_of_blocks(files.read_through(path))


def _rebuilt(kind: type[Step] | UserCode, settings: dict[str, Any]) -> Step:
    cls: type[Step] = step_class(kind) if isinstance(kind, UserCode) else kind
    # Not through `__init__`, whose checks would refuse thresholds that are hidden.
    rebuilt = object.__new__(cls)
    vars(rebuilt).update(settings)
    return rebuilt


def step_class(code: UserCode) -> type[Step]:
    found = code.load()
    if not (isinstance(found, type) and issubclass(found, Step) and "version" in vars(found)):
        raise TypeError("it is not a class that is declared with @step(version=1)")
    found.code = code
    return found


@dataclass_transform(frozen_default=True, kw_only_default=True)
def step(*, version: int) -> Callable[[type[Declared]], type[Declared]]:
    """Declare a step. `MaxForce` is named `max_force`. Raise `version` whenever the same batch gives another result."""

    def declare(cls: type[Declared]) -> type[Declared]:
        for name in vars(cls).keys() - inspect.get_annotations(cls).keys():
            if _THRESHOLD.fullmatch(name):
                raise TypeError(f"`{name}` needs a type to be a setting, as in `{name}: float = {vars(cls)[name]!r}`")
        cls.name, cls.version = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", cls.__name__).lower(), version
        return dataclass(frozen=True, kw_only=True)(cls)

    return declare


class Rule(NamedTuple):
    """One part of a verdict. The arrays have an entry per record."""

    # Usually that of the setting.
    name: str
    values: Array
    failing: Mask
    # Where it is a threshold.
    limit: float | None = None


class Measure(Step, Generic[Batch]):
    """Measures each record, and then gives a verdict on the measures.

    A field called `min_X` or `max_X` is a threshold. Only `keep` may read it, so a new value never measures again.
    """

    # Further fields that only the verdict reads.
    verdict_settings: ClassVar[tuple[str, ...]] = ()
    # The columns that become fields of a record that is written as text.
    adds: ClassVar[tuple[str, ...]] = ()

    # If so, it gets a fixed sample of each source to `learn` from, and measures with what that gave as `batch.learned`.
    learns: ClassVar[bool] = False

    def learn(self, sample: Batch) -> Columns:
        raise NotImplementedError

    def measure(self, batch: Batch) -> Columns:
        raise NotImplementedError

    def keep(self, columns: Columns) -> Mask:
        """By default, the records that fail none of the `rules`."""
        kept = np.ones(len(next(iter(columns.values()))), bool)
        for rule in self.rules(columns):
            if not len(rule.values) and len(kept):
                raise ValueError(f"a threshold needs the column `{rule.name}`, but there are only {', '.join(columns)}")
            kept &= ~rule.failing
        return kept

    def rules(self, columns: Columns) -> list[Rule]:
        """By default, that column X lies between `min_X` and `max_X`. Of a row of values, the worst counts."""
        rules = []
        for name, side, column, limit in self.thresholds():
            try:
                values = columns[column]
            except KeyError:
                rules.append(Rule(column, np.zeros(0), np.zeros(0, bool)))
                continue
            worst = getattr(values, side)(axis=tuple(range(1, values.ndim)))
            rules.append(Rule(name, worst, ~(worst >= limit if side == "min" else worst <= limit), limit))
        return rules

    def objection(self, means: Mapping[str, float]) -> str:
        """Why the run must stop, if it must, given each column's mean over the records that reach this step."""
        return ""

    def thresholds(self) -> list[tuple[str, str, str, float]]:
        """The name, `min` or `max`, column and value of each that is set. A bare `max` bounds the step's namesake."""
        found = ((_THRESHOLD.fullmatch(name), value) for name, value in self.settings.items())
        return [
            (match[0], match[1], match[2] or self.name, value) for match, value in found if match and value is not None
        ]

    def without_thresholds(self) -> Self:
        """The step as it measures, and as it goes into the cache key of its measures."""
        hidden = copy(self)
        names = [name for name in self.settings if _THRESHOLD.fullmatch(name) or name in self.verdict_settings]
        vars(hidden).update(dict.fromkeys(names, ThresholdThatOnlyKeepMayRead()))
        return hidden

    def columns_of(self, batch: Batch, records: int) -> Columns:
        """`measure`, held to what the cache can store."""
        measured = self.measure(batch)
        columns = {name: np.asarray(each) for name, each in measured.items()} if isinstance(measured, dict) else {}
        if not columns or any(each.shape[:1] != (records,) or each.dtype.kind == "O" for each in columns.values()):
            raise ValueError(f"`measure` must return a dict of columns, with one value for each of {records:,} records")
        return columns

    def failing(self, columns: Columns) -> Mask:
        kept = np.asarray(self.keep(columns))
        if kept.dtype != bool or kept.shape != next(iter(columns.values())).shape[:1]:
            raise ValueError("`keep` must return an array with one boolean per record")
        return ~kept


@dataclass(frozen=True)
class ThresholdThatOnlyKeepMayRead:
    """Any use of it is a TypeError, whose message then says what is wrong."""

    def __bool__(self) -> NoReturn:
        raise TypeError("only `keep` may read a threshold")

    __index__ = __float__ = __bool__


class Rewrite(Step, Generic[Batch]):
    """Changes records. Later steps and the tokenizer see the result. A record that it leaves out is dropped."""

    # If so, the report shows no text that it has not passed, since it may be there to remove private text.
    may_hide_text: ClassVar[bool] = True

    def rewrite(self, batch: Batch) -> Batch:
        raise NotImplementedError


class Compare(Step, Generic[Batch]):
    """Compares records across the whole input. Those that share a key are a cluster, of which the first is kept."""

    is_loss = False

    def keys(self, batch: Batch) -> tuple[Mask, Array]:
        """Which records have keys, and for each of those one uint64 hash, or a row of them."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class Lookup(Step, Generic[Batch]):
    """Drops the records that it finds within other texts, such as evaluation sets."""

    within: "Sequence[TextShard]"

    def index(self, batch: "TextBatch") -> Columns:
        """Flat arrays that describe some of those texts. For each of their `hashes`, `rows` has the text's row."""
        raise NotImplementedError

    def look_up(self, batch: Batch, index: Columns) -> Array:
        """For each record, a hash that it matches, or 0. `index` has those arrays joined, in order of `hashes`."""
        raise NotImplementedError


class Tokenized(NamedTuple):
    """The stored results of a shard once it is tokenized."""

    # It has the keys of the records that are kept so far, and the rows of those that are dropped.
    records: Receipt[CountFacts]
    sides: tuple[Receipt, ...] = ()

    @property
    def rows(self) -> Array:
        return self.records["rows"]
