"""Running a step on one shard's batch, and the forms in which later stages use its stored result."""

import json
from collections.abc import Sequence
from itertools import chain, repeat
from typing import NamedTuple

import numpy as np

from shardmill.arrange.mixing import scrambled
from shardmill.arrange.repeats import EARLIER, RepeatFacts, first_place, repeats_of, shards_and_rows
from shardmill.ragged import Array, Ragged, Texts, is_among, offsets_of
from shardmill.readers.text.base import TextBatch
from shardmill.runtime.stage import once_per_task
from shardmill.steps.base import Columns, Compare, Lookup, Measure, Rewrite, Rule, Step, Tokenized
from shardmill.storage.cache import Receipt, Sink
from shardmill.storage.inputs.shards import Span, first_rows, locate

# By row, the rule that drops a record, and the measured value or the record that it matches.
Notes = dict[int, tuple[str, str]]


def store_result(sink: Sink, step: Step, batch: TextBatch | Tokenized, index: Sequence[Receipt]) -> None:
    """`index` is what a `Lookup` has stored of the texts that it looks in."""
    if isinstance(batch, TextBatch):
        sink.array("seen", batch.rows)
        sink.array("bytes", np.sum([side.lengths for side in batch.sides], axis=0))
    if isinstance(step, Lookup):
        _store_matches(sink, step, batch, index)
    elif isinstance(step, Measure):
        sink.array("rows", batch.rows)
        for name, column in step.columns_of(batch, len(batch.rows)).items() if len(batch.rows) else ():
            sink.array(f"column_{name}", column)
    elif isinstance(step, Compare):
        has_keys, keys = step.keys(batch)
        keys = np.asarray(keys, np.uint64).reshape(np.count_nonzero(has_keys), -1 if np.any(has_keys) else 1)
        sink.array("rows", batch.rows[has_keys])
        # So that the keys spread evenly over the buckets, and match only within their column.
        sink.array("keys", scrambled(keys ^ scrambled(np.arange(keys.shape[1], dtype=np.uint64))))
    elif isinstance(step, Rewrite) and isinstance(batch, TextBatch):
        _store_edits(sink, batch, step.rewrite(batch))
    else:
        raise TypeError("a step must be a Measure, a Rewrite or a Compare")


def _store_matches(sink: Sink, step: Lookup, batch: TextBatch | Tokenized, index: Sequence[Receipt]) -> None:
    """The rows that are `dropped`, and as their `originals` the place of the first text that each one matches."""
    joined = {name: np.concatenate([part[name] for part in index]) for name in index[0].blobs}
    order = np.argsort(joined["hashes"], kind="stable")
    shards = np.repeat(
        [first_place(number) for number in range(len(index))], [part.blobs["rows"].rows for part in index]
    )
    found = step.look_up(batch, joined | {"hashes": (hashes := joined["hashes"][order])})
    sink.array("dropped", batch.rows[found > 0])
    sink.array("originals", (shards + joined["rows"])[order[hashes.searchsorted(found[found > 0])]].astype(np.uint64))


def _store_edits(sink: Sink, before: TextBatch, after: TextBatch) -> None:
    """Only the changes are stored: the rows that are `dropped`, and those that are `replaced` with their new sides."""
    if not isinstance(after, TextBatch) or len(after.sides) != len(before.sides):
        raise ValueError("`rewrite` must return a batch, such as `batch.with_texts(...)` with one Texts per side")
    is_kept = is_among(before.rows, after.rows)
    if not np.array_equal(before.rows[is_kept], after.rows) or {len(side) for side in after.sides} != {len(after)}:
        raise ValueError("`rewrite` must return records of its batch in their order, with one text per side")
    differs = np.zeros(len(after), bool)
    for old, new in zip(before.take(is_kept).sides, after.sides, strict=True):
        differs |= np.fromiter(map(bytes.__ne__, old.as_bytes(), new.as_bytes()), bool, len(new))
    sink.array("dropped", before.rows[~is_kept])
    # A step gives its rule by `batch.dropping`.
    rules = {row: rule for rule, rows in after.dropped.items() for row in rows.tolist()}
    listed = json.dumps([rules.get(row, "") for row in before.rows[~is_kept].tolist()])
    sink.array("rules", np.frombuffer(listed.encode(), np.uint8))
    sink.array("replaced", after.rows[differs])
    store_texts(sink, after.take(differs))


def store_texts(sink: Sink, batch: TextBatch) -> None:
    for number, side in enumerate(batch.sides):
        data = np.frombuffer(b"".join(side.as_bytes()), np.uint8)
        sink.ragged(f"side{number}", Ragged(data, offsets_of(side.lengths)))


def stored_texts(parts: Sequence[Receipt]) -> TextBatch:
    """What `store_texts` has stored, as one batch."""
    sides = [
        Ragged.concatenate([part.ragged(name) for part in parts])
        for name in ("side0", "side1")
        if name in parts[0].blobs
    ]
    texts = tuple(Texts(side.values.tobytes(), side.offsets[:-1], side.offsets[1:]) for side in sides)
    return TextBatch(texts, np.arange(len(sides[0])))


class SourceOfPairs(NamedTuple):
    # The numbers of its shards.
    shards: range
    # Empty if they are not known.
    languages: tuple[str, ...]
    # For each shard, the rows that steps learn from. Empty if no step learns.
    sample: Sequence[tuple[int, ...] | None]


class Edits(NamedTuple):
    """Changes a batch as a rewriting step did."""

    reason: str
    result: Receipt
    # For a batch of only this side of the pairs. It loses no record, so that the two sides stay aligned.
    side: int | None = None

    @property
    def changes_anything(self) -> bool:
        return bool(self.result.blobs["replaced"].rows or (self.side is None and self.result.blobs["dropped"].rows))

    def replacements(self, side: int = 0) -> dict[int, bytes]:
        """By row."""
        new = self.result.ragged(f"side{side}")
        return {row: new[number].tobytes() for number, row in enumerate(self.result["replaced"].tolist())}

    def rewrite(self, batch: TextBatch) -> TextBatch:
        sides, rows = [], batch.rows.tolist()
        for number, texts in enumerate(batch.sides, self.side or 0):
            new = self.replacements(number)
            sides.append(Texts.from_bytes(list(map(new.get, rows, texts.as_bytes()))) if new else texts)
        batch = batch.with_texts(*sides)
        return batch.dropping(self.reason, is_among(batch.rows, self.result["dropped"])) if self.side is None else batch


class Places(NamedTuple):
    """Names any record of an input. It has the `spans` of each shard as JSON, and is read only if it is needed."""

    table: Receipt | None

    def of_places(self, places: Array) -> list[str]:
        """Each is the number of a shard and a row in it, as `first_place` joins them."""
        shards, rows = shards_and_rows(places)
        return self.of_rows(self._spans()[1][shards] + rows) if len(places) else []

    def of_rows(self, rows: Array) -> list[str]:
        """These count through the whole input."""
        if not len(rows):
            return []
        spans = self._spans()[0]
        located = zip(*(each.tolist() for each in locate(spans, rows.astype(np.int64))), strict=True)
        return [f"{spans[number].file}, {spans[number].unit} {line}" for number, line in located]

    def _spans(self) -> tuple[list[Span], Array]:
        def load() -> tuple[list[Span], Array]:
            assert self.table
            by_shard = [[Span(*span) for span in spans] for spans in json.loads(self.table.text("spans"))]
            return list(chain(*by_shard)), np.array(first_rows(by_shard))

        return once_per_task(self.table, load)


class Verdict(NamedTuple):
    """The rows of a shard that one step would drop, whatever the other steps say."""

    reason: str
    result: Receipt
    # Its thresholds are applied only now, so that its measures are cached without them.
    measure: Measure | None = None

    def columns(self) -> Columns:
        names = [name for name in self.result.blobs if name.startswith("column_")]
        return {name.removeprefix("column_"): self.result[name] for name in names}

    def rows(self) -> Array:
        if not self.measure:
            return self.result["dropped"]
        if not (columns := self.columns()):
            return self.result["rows"]
        with self.measure.explaining_errors(lambda: "--steps"):
            rows: Array = self.result["rows"][self.measure.failing(columns)]
        return rows

    def rules(self) -> list[Rule]:
        """For a measuring step. A `keep` of the user's own is one more rule, with the first column as its value."""
        if not (self.measure and (columns := self.columns())):
            return []
        rules = [rule for rule in self.measure.rules(columns) if len(rule.values)]
        if type(self.measure).keep is not Measure.keep:
            name, values = next(iter(columns.items()))
            failing = self.measure.failing(columns)
            rules = [rule._replace(failing=rule.failing & failing) for rule in rules]
            rules.append(Rule(name, values.reshape(len(values), -1)[:, 0], failing))
        return rules

    def notes(self, places: Places) -> Notes:
        result, notes = self.result, Notes()
        if self.measure:
            for rule in reversed(self.rules()):
                values = [
                    f"{each:.6g}" if isinstance(each, float) else str(each)
                    for each in rule.values[rule.failing].tolist()
                ]
                notes |= zip(result["rows"][rule.failing].tolist(), zip(repeat(rule.name), values), strict=True)
            return notes
        if "rules" in result.blobs:
            return dict(zip(self.rows().tolist(), zip(json.loads(result.text("rules")), repeat("")), strict=True))
        if "originals" in result.blobs:
            return _naming(self.rows(), "overlaps", places.of_places(result["originals"]))
        # The links of this shard's own records come last.
        return _naming(
            rows := self.rows(), "resembles", places.of_rows(result[EARLIER][len(result[EARLIER]) - len(rows) :])
        )


class DuplicateVerdict(NamedTuple):
    reason: str
    repeats: Sequence[Receipt[RepeatFacts]]
    shard: int

    def rows(self) -> Array:
        return np.sort(repeats_of(self.repeats, self.shard, "rows"))

    def notes(self, places: Places) -> Notes:
        rows, originals = (repeats_of(self.repeats, self.shard, name) for name in ("rows", "originals"))
        return _naming(rows, "repeats", places.of_places(originals))


def _naming(rows: Array, rule: str, others: list[str]) -> Notes:
    return dict(zip(rows.tolist(), zip(repeat(rule), others), strict=True))
