"""Frames that repeat another: duplicates anywhere, and copies and near copies from train in the other sets."""

import numpy as np

from shardmill.ragged import Array
from shardmill.steps.base import step
from shardmill.steps.frames.base import TEST, TRAIN, VALID, Comparison, Flags, Found, Sets, counted, no_flags
from shardmill.steps.frames.structures import NEAR, first_equal


@step(version=1)
class Leaks(Comparison):
    """Validation and test frames with the same structure as a training frame."""

    rank = 40

    def compare(self, sets: Sets) -> Flags:
        held, originals = sets.members(VALID, TEST), sets.structures.originals
        copies = sets.copies_in_train(held)
        if not len(frames := held[copies > 0]):
            return no_flags(None)
        original = int(((originals == originals[frames[0]]) & (sets.of_frames == TRAIN)).argmax())
        return sets.flags(frames, copies[copies > 0], [_held_out(sets, frames), original])

    def finding(self, found: Found) -> str:
        held_out, original = found.facts
        return (
            f"Structures that are also in train: {held_out}. The first is at {found.place}, and equals "
            f"{found.place_of(original)}. To remove them from validation and test, add --drop leaks."
        )


@step(version=1)
class NearCopies(Comparison):
    """Frames so close to one of the other set that validation would seem better than it is."""

    # The default split drops frames for this reason too, and warns of its own margin.
    is_loss = False
    rank = 40

    def compare(self, sets: Sets) -> Flags:
        held = sets.members(TEST) if sets.is_valid_apart else sets.members(VALID, TEST)
        if not len(held):
            return no_flags(None)
        distances, partners = sets.structures.near(held, sets.members(TRAIN))
        if not (is_near := np.isfinite(distances) & (sets.copies_in_train(held) == 0)).any():
            return no_flags(None)
        frames = held[is_near]
        return sets.flags(frames, distances[is_near], [_held_out(sets, frames), int(partners[is_near][0])])

    def to_drop(self, sets: Sets) -> Array:
        """The exact copies too, which are flagged as leaks."""
        held = sets.members(VALID, TEST)
        return held[np.isfinite(sets.structures.near(held, sets.members(TRAIN))[0])]

    def finding(self, found: Found) -> str:
        held_out, partner = found.facts
        return (
            f"Near copies of training frames, within {NEAR} Å RMSD: {held_out}. The first is at {found.place}, close "
            f"to {found.place_of(partner)}. Errors on such frames look better than they are. To remove them from "
            "validation and test, add --drop near_copies."
        )


@step(version=1)
class Duplicates(Comparison):
    """Frames with the same structure, head and further labels as an earlier one, which is kept."""

    is_loss = False
    needs_the_split = False

    def compare(self, sets: Sets) -> Flags:
        frames, originals = np.flatnonzero(sets.is_kept), sets.structures.originals
        frames = frames[np.bincount(originals[frames])[originals[frames]] > 1]
        firsts = first_equal(np.column_stack([originals[frames].astype(np.uint64), sets.frames["states"][frames]]))
        is_later = firsts != np.arange(len(frames))
        return sets.flags(frames[is_later], np.bincount(firsts)[firsts[is_later]])

    def finding(self, found: Found) -> str:
        """Within one set they do no harm, and across sets they are leaks."""
        return ""


def _held_out(sets: Sets, frames: Array) -> str:
    valid = int((sets.of_frames[frames] == VALID).sum())
    sides = [(valid, "validation frame"), (len(frames) - valid, "test frame")]
    return " and ".join(counted(*side) for side in sides if side[0])
