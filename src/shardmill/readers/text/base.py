"""What a reader of text is, and the two values that the rest of the code sees: a `TextShard` and its `TextBatch`.

Most readers subclass `records.RecordReader`, and only yield a file's records. One that reads a file where it lies
subclasses `Reader`, as `plain.PlainText` does.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from dataclasses import fields as dataclass_fields
from functools import cached_property, partial
from itertools import islice
from typing import Any, ClassVar, Literal, NamedTuple, Protocol, Self, TypeVar

import numpy as np

from shardmill.errors import InputError
from shardmill.ragged import Array, Texts, offsets_of
from shardmill.storage.cache import Cache
from shardmill.storage.inputs.lines import not_utf8, split_lines, stripped
from shardmill.storage.inputs.shards import LineMap, Piece, Shard, Span, cut
from shardmill.storage.inputs.sources import Source
from shardmill.storage.inputs.unpacking import suffix_of
from shardmill.storage.workspace import Workspace
from shardmill.tables import identity_of
from shardmill.text.prose import Prose
from shardmill.text.word_hashes import Words

Parsed = TypeVar("Parsed")
# JSON values by name.
Fields = dict[str, Any]

SKIP = "Fix it, or pass --on_error skip."
# A list of sentences is one document, with a sentence per line.
SENTENCE_SEPARATOR = "\n"
# The order in which a summary counts broken pairs. Other reasons follow as they occur.
_REASONS = ("malformed", "no_text", "lone_surrogate", "not_utf8")


@dataclass(frozen=True)
class TextBatch:
    """The records of a shard."""

    # One for documents and conversations, and two for pairs.
    sides: tuple[Texts, ...]
    # Each record's row in its shard, in order. A row that holds no record, such as a blank line of JSONL, is in
    # neither `rows` nor `dropped`.
    rows: Array
    # By reason, the rows of the records that are not here.
    dropped: Mapping[str, Array] = field(default_factory=dict)
    # The value of --engine, for `words`.
    engine: str = field(default="auto", kw_only=True)
    # For a step that asks for them: the language of each side, and what the step has learned from a sample.
    languages: tuple[str, ...] = field(default=(), kw_only=True)
    learned: Mapping[str, Array] = field(default_factory=dict, kw_only=True)
    # Gives the other fields of the records in these rows.
    load_fields: Callable[[Array], list[Fields]] | None = field(default=None, kw_only=True)

    @staticmethod
    def of(records: Iterable[tuple[int, list[bytes]]], sides: int = 1) -> "TextBatch":
        """From each record's row, and its text on each side."""
        rows, texts = [], []
        for row, of_record in records:
            rows.append(row)
            texts += of_record
        return TextBatch(tuple(Texts.from_bytes(texts[side::sides]) for side in range(sides)), np.array(rows, np.int64))

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def texts(self) -> Texts:
        # Otherwise a step that was written for documents would judge a pair by its source alone.
        if len(self.sides) > 1:
            raise TypeError("these records are pairs, so use `batch.sides` or `batch.words_by_side`")
        return self.sides[0]

    @cached_property
    def words(self) -> Words:
        return Words(self.texts, self.engine)

    @cached_property
    def strings(self) -> list[str]:
        return self.texts.strings()

    @cached_property
    def prose(self) -> Prose:
        return Prose(self.texts, self.engine)

    @cached_property
    def fields(self) -> list[Fields]:
        """Each record's fields other than its text. A step that uses them must set `reads_fields`."""
        return self.load_fields(self.rows) if self.load_fields else [{} for _ in self.rows]

    def values_of(self, key: str) -> list[Any]:
        """Each record's value for a field, or None. A nested one is written `a.b`."""
        return [found[0][found[1]] if (found := field_at(record, key)) else None for record in self.fields]

    @cached_property
    def words_by_side(self) -> list[Words]:
        return [Words(side, self.engine) for side in self.sides]

    def given(self, languages: tuple[str, ...], learned: Mapping[str, Array]) -> Self:
        """The same batch for another step. Unlike `replace`, this keeps the words that are already split."""
        vars(self).update(languages=languages, learned=learned)
        return self

    def take(self, mask: Array) -> Self:
        return replace(self, sides=tuple(side.take(mask) for side in self.sides), rows=self.rows[mask])

    def without_empty(self) -> Self:
        return self.take(np.all([side.lengths > 0 for side in self.sides], axis=0))

    def with_texts(self, *sides: Texts) -> Self:
        return replace(self, sides=sides)

    def dropping(self, reason: str, mask: Array) -> Self:
        """The batch without these records, which are then among the `dropped`."""
        if not mask.any():
            return self
        return replace(self.take(~mask), dropped=merged(self.dropped, {reason: self.rows[mask]}))


def merged(first: Mapping[str, Array], second: Mapping[str, Array]) -> dict[str, Array]:
    """Two sets of dropped rows as one."""
    return {**first, **{reason: np.union1d(first.get(reason, rows), rows) for reason, rows in second.items()}}


@dataclass(frozen=True)
class Keys:
    """What a flow wants of each record."""

    # Field names, dotted paths or column numbers. For a conversation, all but the first may be absent.
    names: tuple[str, ...]
    # The option that gave them, for messages.
    flag: str
    # `line` is for an option that takes plain text only.
    holds: Literal["document", "pair", "conversation", "line"]
    # Whether it also wants the record's other fields.
    with_fields: bool = False
    # The value of --document.
    document: str = "line"


def column_index(name: str) -> int | None:
    """Users count columns from 1."""
    return int(name) - 1 if name.isdecimal() and len(name) < 10 and int(name) else None


def splits(key: str) -> Iterator[tuple[str, str]]:
    """Each way to read a key as an outer name and a key within it. A name may hold dots, so the longest is first."""
    return ((key[:at], key[at + 1 :]) for at in reversed(range(len(key))) if key[at] == ".")


def field_at(record: object, key: str) -> tuple[dict[str, Any], str] | None:
    """The object that holds the field of a dotted key, and the field's name there."""
    if not isinstance(record, dict):
        return None
    if key in record:
        return record, key
    return next(filter(None, (field_at(record.get(outer), inner) for outer, inner in splits(key))), None)


def piece_at(shard: Shard, row: int) -> tuple[Piece, int]:
    """For pieces that know their `rows`: the one that holds a row, and the row's number there, counted from 1."""
    firsts = offsets_of([piece.rows for piece in shard.pieces])
    number = int(np.searchsorted(firsts, row, side="right")) - 1
    return shard.pieces[number], row - int(firsts[number]) + 1


def some_names(names: Iterable[str]) -> str:
    """For a message."""
    return ", ".join(name[:40] for name in islice(names, 30)).encode(errors="replace").decode()


class BrokenRecord(Exception):
    """A record that cannot be read. It is counted under `reason`, and `cause` tells the user what is wrong."""

    def __init__(self, reason: str, cause: str) -> None:
        super().__init__(cause)
        self.reason = reason


@dataclass
class Faults:
    """The broken records of a shard. The first one ends the run, unless they are to be skipped."""

    where: Callable[[int], str]
    skip: bool
    # The only rows to read, if not all. A reader may pass over the others to save time.
    only: Collection[int] | None = None
    dropped: dict[str, list[int]] = field(default_factory=dict)

    def wants(self, row: int) -> bool:
        return self.only is None or row in self.only

    def among(self, rows: Array) -> Array:
        """Those of the rows that are to be read."""
        return rows if self.only is None else rows[np.isin(rows, list(self.only))]

    def add(self, row: int, fault: BrokenRecord) -> None:
        if not self.skip and self.wants(row):
            raise InputError(f"{self.where(row)}: {fault}") from None
        self.drop(row, fault.reason)

    def drop(self, row: int, reason: str) -> None:
        if self.wants(row):
            self.dropped.setdefault(reason, []).append(row)


def decoded(data: bytes, explain: Callable[[int], str] = not_utf8) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        raise BrokenRecord("not_utf8", explain(data[error.start])) from None


def parsed_lines(shard: Shard, faults: Faults, parse: Callable[[bytes], Parsed | None]) -> Iterator[tuple[int, Parsed]]:
    """The row and the content of each sound record. `parse` gives None for a line that is no record."""
    lines = split_lines(shard).texts
    rows = faults.among(np.flatnonzero(lines.lengths))
    for row, line in zip(rows.tolist(), lines.take(rows).as_bytes(), strict=True):
        try:
            if (found := parse(line)) is not None:
                yield row, found
        except BrokenRecord as fault:
            faults.add(row, fault)


@dataclass(frozen=True)
class Opened:
    """A file that is ready to be cut, and the reader of its shards."""

    source: Source
    reader: "Reader"
    # What a record's number counts in the user's file.
    unit: str = "line"
    # By topic. The files of one data set are alike, so on each topic the first of them speaks for all.
    warnings: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Reader:
    """One input format. The first paragraph of a reader's docstring describes it in `--help`."""

    keys: Keys

    # Raise it whenever the same file would give other records. In another package, any edit of its file does that too.
    version: ClassVar[int] = 1
    # In lower case, and without the dot.
    suffixes: ClassVar[tuple[str, ...]] = ()
    # A binary file is only decompressed. Any other is also turned into UTF-8 with LF or CRLF line ends.
    is_binary: ClassVar[bool] = False
    has_fields: ClassVar[bool] = True
    # Whether a file of pairs can be read without the names of its columns.
    knows_its_columns: ClassVar[bool] = False
    # Whether the report may show a broken record's line as it stands.
    quotes_lines: ClassVar[bool] = False

    def recognises(self, source: Source) -> bool:
        return suffix_of(source.name) in self.suffixes

    def format_of(self, source: Source) -> str:
        """What a message calls a file that it has recognised."""
        return type(self).__name__

    def prepared(self, source: Source, cache: Cache) -> Source:
        """The file as the methods below need it."""
        return source

    def first_record(self, source: Source) -> dict[str, Any]:
        """For a format that can hold conversations. It shows whether an evaluation set does."""
        return {}

    def top_fields(self, source: Source) -> list[str]:
        """The names in the header or the first record. They show whether a file holds fine-tuning records."""
        return [name for name, value in self.first_record(source).items() if value is not None]

    def languages(self, source: Source) -> list[str]:
        """The keys of the languages that a file of pairs names for itself, in its own order."""
        return []

    def open(self, source: Source, cache: Cache) -> Opened:
        """Check a file, and copy it into the cache if it cannot be cut where it lies. A worker does this."""
        return Opened(source, self)

    def cut(self, space: Workspace[Any], sources: list[Source]) -> list[Shard]:
        return cut(sources, space.options.shard_bytes)

    def read(self, shard: Shard, faults: Faults) -> TextBatch:
        """The sound records. Each other one goes to `faults`."""
        raise NotImplementedError

    def fields(self, shard: Shard, rows: Array) -> list[Fields]:
        """The other fields of some sound records."""
        if self.has_fields:
            raise TypeError("a step that uses `batch.fields` must set `reads_fields = True`")
        return [{} for _ in rows]

    def where(self, shard: Shard, row: int) -> str:
        """The file and line, for a message."""
        return split_lines(shard).where(row, shard.unit)

    def fingerprint(self) -> object:
        return identity_of(type(self)), self.version, [getattr(self, each.name) for each in dataclass_fields(self)]


class Rewriting(Protocol):
    @property
    def reason(self) -> str: ...

    def rewrite(self, batch: TextBatch) -> TextBatch: ...


class TextShard(NamedTuple):
    """A shard with all that decides its records. As a stage's argument, it goes into the cache key by content."""

    # Two where the sides of its pairs are in two files, and otherwise one.
    inputs: tuple[Shard, ...]
    reader: Reader
    # Whether a broken record is dropped, instead of ending the run.
    skip: bool
    # The only side to give, where one file holds both.
    side: int | None = None
    # They are applied in turn to what the reader gives.
    rewrites: tuple[Rewriting, ...] = ()
    # The only rows to read, as for --sample. None means all.
    only: tuple[int, ...] | None = None

    @property
    def holds_pairs(self) -> bool:
        return self.reader.keys.holds == "pair"

    def read(self) -> TextBatch:
        batch, *others = map(self._read, self.inputs)
        for other in others:
            sides = batch.take(np.isin(batch.rows, other.rows)), other.take(np.isin(other.rows, batch.rows))
            batch = TextBatch((sides[0].texts, sides[1].texts), sides[0].rows, merged(batch.dropped, other.dropped))
        for each in self.rewrites:
            batch = self._trimmed(each.rewrite(batch))
        return batch

    def rewritten(self, *rewrites: Rewriting) -> Self:
        return self._replace(rewrites=(*self.rewrites, *rewrites))

    def sides(self) -> list["TextShard"]:
        """The source and the target of its pairs, each by itself and as the reader gives it."""
        if len(self.inputs) == 2:
            return [self._replace(inputs=(each,), rewrites=()) for each in self.inputs]
        return [self._replace(side=side, rewrites=()) for side in (0, 1)]

    def where(self, row: int) -> str:
        return self.reader.where(self.inputs[0], row)

    def faults(self, shard: Shard) -> Faults:
        return Faults(partial(self.reader.where, shard), self.skip, None if self.only is None else set(self.only))

    def _read(self, shard: Shard) -> TextBatch:
        batch = self.reader.read(shard, faults := self.faults(shard))
        if len(wanted := faults.among(batch.rows)) < len(batch):
            batch = batch.take(np.isin(batch.rows, wanted))
        batch = replace(batch, load_fields=partial(self.reader.fields, shard))
        reasons = [*filter(faults.dropped.get, _REASONS if self.holds_pairs else ()), *faults.dropped]
        batch = replace(batch, dropped={reason: np.array(faults.dropped[reason], np.int64) for reason in reasons})
        return self._trimmed(batch if self.side is None else batch.with_texts(batch.sides[self.side]))

    def _trimmed(self, batch: TextBatch) -> TextBatch:
        """The space around a document is part of it, but that around a sentence is not."""
        return batch.with_texts(*map(stripped, batch.sides)) if self.holds_pairs else batch


def lines_of(shards: Sequence[TextShard], lines: LineMap) -> list[list[list[Span]]]:
    """For each side, every shard's lines."""
    sides = (0, -1) if shards and shards[0].holds_pairs else (0,)
    return [[lines.spans(shard.inputs[side]) for shard in shards] for side in sides]
