"""Frames that repeat another: duplicates anywhere, and leaks from train into the other sets."""

from collections.abc import Sequence

import numpy as np

from shardmill.atoms.checks.flags import flag_rows
from shardmill.atoms.facts import ParsedShard
from shardmill.atoms.parsing import column_of
from shardmill.datasets.repeats import recurs
from shardmill.ragged import Array
from shardmill.storage.cache.receipts import Sink


def times_among(hashes: Array, others: Array) -> Array:
    """How often each of `hashes` occurs in `others`."""
    ordered = np.sort(others)
    # Searching in sorted order is over ten times as fast, once `others` outgrows the processor's cache.
    distinct, place = np.unique(hashes, return_inverse=True)
    times: Array = np.searchsorted(ordered, distinct, side="right") - np.searchsorted(ordered, distinct)
    return times[place]


def later_copies(parsed: Sequence[ParsedShard], frames: Array) -> tuple[Array, Array]:
    """Those of `frames` that repeat an earlier one of them, and how often each occurs in all."""
    hashes = column_of(parsed, "calculations")[frames]
    # Only the frames whose hash recurs need the slower, stable sort.
    suspects = recurs(hashes)
    frames, hashes = frames[suspects], hashes[suspects]
    _, firsts, group_of, sizes = np.unique(hashes, return_index=True, return_inverse=True, return_counts=True)
    return np.delete(frames, firsts), sizes[np.delete(group_of, firsts)]


def store_copies(sink: Sink, parsed: Sequence[ParsedShard], slots: Array, train_size: int, valid_size: int) -> None:
    """The flags of duplicates and leaks, and the structures that only validation has, for the next run to look for."""
    hashes, held = column_of(parsed, "hashes"), np.flatnonzero(slots >= train_size)
    in_train = times_among(hashes[held], hashes[(slots >= 0) & (slots < train_size)])
    sink.array("flagged_leaks", flag_rows(held[in_train > 0], in_train[in_train > 0]))
    sink.array("flagged_duplicates", flag_rows(*later_copies(parsed, np.flatnonzero(slots >= 0))))
    sink.array("valid_hashes", np.unique(hashes[held[(in_train == 0) & (slots[held] < train_size + valid_size)]]))
