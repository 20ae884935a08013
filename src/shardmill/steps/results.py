"""Running a step on one shard's batch, and the forms in which later stages use its stored result."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from shardmill.arrange.mixing import scrambled
from shardmill.arrange.repeats import RepeatFacts, repeated_rows
from shardmill.ragged import Array, Ragged, Texts, is_among, offsets_of
from shardmill.readers.text.base import TextBatch
from shardmill.steps.base import Compare, Lookup, Measure, Rewrite, Step, Tokenized
from shardmill.storage.cache import Receipt, Sink


def store_result(sink: Sink, step: Step, batch: TextBatch | Tokenized, index: Sequence[Receipt]) -> None:
    """`index` is what a `Lookup` has stored of the texts that it looks in."""
    if isinstance(step, Lookup):
        joined = {name: np.sort(np.concatenate([part[name] for part in index])) for name in index[0].blobs}
        sink.array("dropped", batch.rows[step.look_up(batch, joined)])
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
    sink.array("replaced", after.rows[differs])
    for number, side in enumerate(after.take(differs).sides):
        data = np.frombuffer(b"".join(side.as_bytes()), np.uint8)
        sink.ragged(f"side{number}", Ragged(data, offsets_of(side.lengths)))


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


class Verdict(NamedTuple):
    """The rows of a shard that one step would drop, whatever the other steps say."""

    reason: str
    result: Receipt
    # Its thresholds are applied only now, so that its measures are cached without them.
    measure: Measure | None = None

    def rows(self) -> Array:
        if not self.measure:
            return self.result["dropped"]
        names = [name for name in self.result.blobs if name.startswith("column_")]
        if not names:
            return self.result["rows"]
        with self.measure.explaining_errors(lambda: "--steps"):
            failing = self.measure.failing({name.removeprefix("column_"): self.result[name] for name in names})
        rows: Array = self.result["rows"][failing]
        return rows


class DuplicateVerdict(NamedTuple):
    reason: str
    repeats: Sequence[Receipt[RepeatFacts]]
    shard: int

    def rows(self) -> Array:
        return repeated_rows(self.repeats, self.shard)
