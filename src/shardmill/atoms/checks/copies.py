"""Frames that repeat another: duplicates anywhere, and copies and near copies from train in the other sets."""

from collections.abc import Sequence

import numpy as np

from shardmill.atoms.checks.flags import flag_rows
from shardmill.atoms.checks.structures import Structures, first_equal
from shardmill.atoms.facts import Leaks, ParsedShard
from shardmill.atoms.parsing import column_of
from shardmill.ragged import Array
from shardmill.storage.cache import Sink


def later_copies(parsed: Sequence[ParsedShard], structures: Structures, frames: Array) -> tuple[Array, Array]:
    """Those of `frames` that repeat an earlier one of them, and how often each occurs in all."""
    originals = structures.originals[frames]
    frames = frames[np.bincount(originals)[originals] > 1]
    states = column_of(parsed, "states")[frames]
    firsts = first_equal(np.column_stack([structures.originals[frames].astype(np.uint64), states]))
    is_later = firsts != np.arange(len(frames))
    return frames[is_later], np.bincount(firsts)[firsts[is_later]]


def store_copies(
    sink: Sink, parsed: Sequence[ParsedShard], structures: Structures, slots: Array, sizes: tuple[int, int], apart: bool
) -> dict[str, Leaks]:
    """The flags of all three kinds, and the structures that only validation has, for the next run to look for.

    `sizes` are those of train and validation. If they are `apart`, the split has already left no near copy.
    """
    train, held = np.flatnonzero((slots >= 0) & (slots < sizes[0])), np.flatnonzero(slots >= sizes[0])
    is_valid = slots < sum(sizes)
    searched = held[~is_valid[held]] if apart else held
    distances, partners = structures.near(searched, train) if len(searched) else (np.zeros(0), searched)
    in_train = np.bincount(structures.originals[train], minlength=len(slots))[structures.originals]
    sink.array("flagged_duplicates", flag_rows(*later_copies(parsed, structures, np.flatnonzero(slots >= 0))))
    sink.array("valid_hashes", np.unique(column_of(parsed, "hashes")[held[is_valid[held] & (in_train[held] == 0)]]))
    is_copy, found = in_train[searched] > 0, {}
    for kind, marks, values in (
        ("leaks", is_copy, in_train[searched]),
        ("near_copies", np.isfinite(distances) & ~is_copy, distances),
    ):
        sink.array(f"flagged_{kind}", flag_rows(searched[marks], values[marks]))
        if len(frames := searched[marks]):
            valid, original = int(is_valid[frames].sum()), int(partners[marks][0])
            found[kind] = Leaks(valid=valid, test=len(frames) - valid, first=int(frames[0]), original=original)
    return found
