"""Edits: the rows of a shard that the user's function has dropped, and the texts that it has replaced."""

from collections.abc import Callable
from typing import NamedTuple, TypedDict

import numpy as np

from shardmill.datasets.user_function import UserFunction
from shardmill.errors import InputError
from shardmill.options.declare import shortened
from shardmill.ragged import Ragged, Texts, is_among, offsets_of
from shardmill.readers.text.base import TextBatch, TextShard
from shardmill.steps.user_code import USER_ERRORS, explained
from shardmill.storage.cache import Receipt, Sink

FILTERED = "filtered"
DROPPED = f"dropped_{FILTERED}"


class EditFacts(TypedDict):
    # Without --filter_version no later run can use the result, so it is removed from the cache at the end.
    is_for_one_run: bool


class RecordForm(NamedTuple):
    """How the function sees a record, which is stored as bytes."""

    argument: Callable[[bytes], object]
    # The bytes of each side of a replacement, or None if the answer is not one.
    replacement: Callable[[object], list[bytes] | None]
    # What a replacement must be, for messages.
    wanted: str


_TEXT = RecordForm(bytes.decode, lambda answer: _as_texts(answer, 1), "a string of valid Unicode")
_PAIR = RecordForm(bytes.decode, lambda answer: _as_texts(answer, 2), "a pair of strings of valid Unicode")


def store_edits(
    sink: Sink, function: UserFunction, batch: TextBatch, shard: TextShard, form: RecordForm | None = None
) -> EditFacts:
    """Call the function on each record of the shard's batch, with one text per side."""
    sides, rows = batch.sides, batch.rows
    call, form = function.load(), form or (_TEXT if len(sides) == 1 else _PAIR)
    dropped, replaced = [], []
    new_texts: list[list[bytes]] = [[] for _ in sides]
    for row, *record in zip(rows.tolist(), *(side.as_bytes() for side in sides), strict=True):
        try:
            answer = call(*map(form.argument, record))
        except USER_ERRORS as error:
            fault = f"raised {explained(error)}. Fix the function, or have it return False for such a record."
            raise InputError(f"{shard.where(row)}: --filter {function.name} {fault}") from None
        if answer is None or isinstance(answer, bool | np.bool_):
            if not answer:
                dropped.append(row)
        elif (texts := form.replacement(answer)) is None:
            raise InputError(
                f"{shard.where(row)}: --filter {function.name} returned {shortened(answer)}. Return True to keep "
                f"the record, False or None to drop it, or {form.wanted} to replace it."
            )
        elif texts != record:
            replaced.append(row)
            for of_side, text in zip(new_texts, texts, strict=True):
                of_side.append(text)
    sink.array(DROPPED, np.array(dropped, np.int64))
    sink.array("replaced", np.array(replaced, np.int64))
    for side, texts in enumerate(new_texts):
        data = np.frombuffer(b"".join(texts), np.uint8)
        sink.ragged(f"side{side}", Ragged(data, offsets_of([len(text) for text in texts])))
    return {"is_for_one_run": not function.version}


def replacements(edits: Receipt, side: int = 0) -> dict[int, bytes]:
    """By row."""
    new = edits.ragged(f"side{side}")
    return {row: new[number].tobytes() for number, row in enumerate(edits["replaced"].tolist())}


class Edits(NamedTuple):
    """Rewrites a batch of one side as the function did."""

    edits: Receipt
    side: int = 0
    drops: bool = True

    def rewrite(self, batch: TextBatch) -> TextBatch:
        if new := replacements(self.edits, self.side):
            batch = batch.with_texts(Texts.from_bytes(list(map(new.get, batch.rows.tolist(), batch.texts.as_bytes()))))
        return batch.dropping(FILTERED, is_among(batch.rows, self.edits[DROPPED])) if self.drops else batch


def _as_texts(answer: object, sides: int) -> list[bytes] | None:
    texts = [answer] if sides == 1 else answer
    if not isinstance(texts, list | tuple) or len(texts) != sides or not all(isinstance(text, str) for text in texts):
        return None
    try:
        return [text.encode() for text in texts]
    except UnicodeEncodeError:
        return None
