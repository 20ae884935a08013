"""The rows of a shard that hold no pair: broken records, and lines such as blank ones that are no record at all."""

from collections.abc import Sequence

import numpy as np

from shardmill.ragged import Array
from shardmill.storage.cache import Receipt
from shardmill.storage.inputs.broken import skip_warning
from shardmill.storage.inputs.shards import Span, where
from shardmill.tlm.facts import Sides
from shardmill.tlm.sentences import FAULT_CODES, NO_RECORD, SOUND


def side_states(side: Receipt) -> Array:
    return side["states"] if "states" in side.blobs else np.full(side.blobs["bytes"].rows, SOUND, np.uint8)


def row_states(sides: Sides) -> Array:
    states: Array = np.maximum(*map(side_states, sides))
    return states


def broken_by_reason(states: Array) -> dict[str, Array]:
    """A mask for each reason that occurs."""
    masks = {reason: states == code for reason, code in FAULT_CODES.items()}
    return {reason: mask for reason, mask in masks.items() if mask.any()}


def skip_warnings(shards: Sequence[Sides], spans: Sequence[Sequence[Sequence[Span]]]) -> list[str]:
    for sides, spans_of_sides in zip(shards, spans, strict=True):
        places = [
            (int(broken[0]), lines)
            for side, lines in zip(sides, spans_of_sides, strict=True)
            if "states" in side.blobs and len(broken := np.flatnonzero(~np.isin(side["states"], (SOUND, NO_RECORD))))
        ]
        if places:
            row, lines = min(places, key=lambda place: place[0])
            return [skip_warning(where(lines, row))]
    return []
