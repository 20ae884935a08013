"""The sentences of one side, and those of an evaluation set."""

import re
import unicodedata
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from shardmill.ragged import Array, Texts
from shardmill.storage.inputs.broken import REASONS
from shardmill.storage.inputs.fields import Fields, faults_in
from shardmill.storage.inputs.lines import read_lines, split_lines, stripped
from shardmill.storage.inputs.shards import Shard
from shardmill.storage.inputs.tsv import tsv_column

# A row's state is one of these two or, for a broken record, the code of its reason in FAULT_CODES.
SOUND, NO_RECORD = 0, 255
FAULT_CODES = {reason: code for code, reason in enumerate(REASONS, 1)}
_BREAKS = re.compile(rb"[\t\r\n]+")


@dataclass(frozen=True)
class SideField:
    """One of a record's fields. With `skip`, a broken record gives an empty sentence."""

    fields: Fields
    number: int
    skip: bool


# Where a side stands in its shard: in a field, in one of two tab-separated columns, or as the whole line.
Column: TypeAlias = SideField | int | None


def read_side(shard: Shard, column: Column) -> tuple[Texts, Array | None]:
    """A sentence for every row, and each row's state. The states are None if all rows are sound."""
    if isinstance(column, SideField):
        return _read_field(shard, column)
    lines = read_lines(shard)
    return stripped(lines.texts if column is None else tsv_column(lines, column)), None


def read_pairs(
    source: tuple[Shard, Column], target: tuple[Shard, Column], keeps_empty: bool
) -> tuple[Array, list[Texts]]:
    """The rows that hold a sound pair, and those pairs' source and target sentences."""
    sides, is_pair = [], np.array(True)
    for sentences, states in read_side(*source), read_side(*target):
        sides.append(sentences)
        if states is not None:
            is_pair = is_pair & (states == SOUND)
        is_pair = is_pair & ((sentences.lengths > 0) | keeps_empty)
    rows = np.flatnonzero(is_pair)
    return rows, [side.take(rows) for side in sides]


def _read_field(shard: Shard, side: SideField) -> tuple[Texts, Array | None]:
    lines = split_lines(shard)
    faults, count = faults_in(lines, side.skip), len(lines.texts)
    sentences, states = [b""] * count, bytearray([NO_RECORD]) * count
    for row, texts in side.fields.read(lines, faults):
        sentences[row], states[row] = texts[side.number], SOUND
    for row, reason in faults.broken:
        states[row] = FAULT_CODES[reason]
    if side.fields.may_hold_breaks:
        sentences = [_BREAKS.sub(b" ", sentence) for sentence in sentences]
    texts_of_side = stripped(Texts.from_bytes(sentences))
    return texts_of_side, np.frombuffer(states, np.uint8) if any(states) else None


def evaluation_sentences(shard: Shard) -> Texts:
    """Each line, and each of its tab-separated fields."""
    lines = read_lines(shard).texts.strings()
    sentences = {field.strip() for line in lines for field in (line, *line.split("\t"))} - {""}
    # A set that was saved on another system may compose its accents differently.
    sentences |= {unicodedata.normalize(form, sentence) for sentence in sentences for form in ("NFC", "NFD")}
    return Texts.from_strings(sentences)
