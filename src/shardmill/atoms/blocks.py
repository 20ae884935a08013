"""The default split: trajectories are cut into blocks, and a margin keeps near copies out of the validation set.

Each frame gets a score, and is held out if that is below the share asked for. A score depends only on the frame and
those before it in its file, so new data moves no frame to the other set.
"""

import numpy as np

from shardmill.atoms.checks.structures import NEAR, Structures
from shardmill.atoms.split import SplitRule
from shardmill.errors import InputError
from shardmill.frames.geometry import seeded
from shardmill.ragged import Array

# Lengths along a trajectory are sums of RMSDs, in whole millionths of an ångström so that they add up exactly.
_UNIT = 1e-6
# A frame continues the trajectory of the one before it if it is this close.
_LONGEST_STEP = 50_000
# Longer blocks lose less to the margin. With shorter ones, a short trajectory still has one for validation.
_BLOCK = 200_000
# Wider than `NEAR`, because a molecule turns as it moves, and two frames are closer once they are aligned.
_MARGIN = 30_000
# Steps of the golden ratio spread the scores evenly: at a share of 0.1, every 5th, 8th or 13th block is held out.
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def path_and_scores(steps: Array, hashes: Array, file_numbers: Array, seed: int) -> tuple[Array, Array]:
    """Each frame's place along all trajectories laid end to end, and its score."""
    lengths = np.rint(np.minimum(steps / _UNIT, _BLOCK)).astype(np.int64)
    is_start = (lengths > _LONGEST_STEP) | (np.diff(file_numbers, prepend=-1) != 0)
    path = np.cumsum(np.where(is_start, _BLOCK, lengths))
    starts = np.flatnonzero(is_start)[np.cumsum(is_start) - 1]
    return path, seeded(hashes[starts], seed) + ((path - path[starts]) // _BLOCK).astype(np.uint64) * _GOLDEN


def open_ends(path: Array, file_numbers: Array) -> Array:
    """Marks the last frames of a file that ends in a trajectory. Another file may continue it, in the other set."""
    lasts = np.searchsorted(file_numbers, file_numbers, side="right") - 1
    marks: Array = (path[lasts] - path <= _MARGIN) & (np.diff(path, prepend=0)[lasts] <= _MARGIN)
    return marks


def hold_out_apart(
    frames: Array, path: Array, scores: Array, is_open: Array, structures: Structures, rule: SplitRule, is_grouped: bool
) -> tuple[Array, Array, list[str]]:
    """Positions among `frames`: those that stay and those for validation, without the margin. Also the warnings."""

    def is_clear(rows: Array, others: Array) -> Array:
        places = np.concatenate([[-_BLOCK], path[others], [path[-1] + _BLOCK]])
        after = np.searchsorted(places, path[rows])
        clear: Array = np.minimum(places[after] - path[rows], path[rows] - places[after - 1]) > _MARGIN
        clear[clear] = np.isinf(structures.near(frames[rows[clear]], frames[others])[0])
        return clear

    is_held = scores < rule.highest_held_score
    staying, held = np.flatnonzero(~is_held), np.flatnonzero(is_held)
    # The margin comes out of the validation set, so that it never costs more than that set's share.
    if len(staying) and len(clear := held[is_clear(held, staying) & ~is_open[held]]):
        return staying, clear, []

    # The data is too small or too dense for that. So take the lowest scores, and the margin from the training set.
    order = np.argsort(scores, kind="stable")
    count = len(held) if len(held) and len(staying) else max(1, int(rule.valid_fraction * len(frames)))
    while count:
        if is_grouped:
            count = int((scores == scores.min()).sum())
        chosen, rest = np.sort(order[:count]), np.sort(order[count:])
        clear = rest[is_clear(rest, chosen)]
        if len(clear) and len(clear) >= len(rest) * (0.5 if count == 1 or is_grouped else 0.75):
            return clear, chosen, [] if len(held) and len(staying) else [_may_move(is_grouped)]
        count = 0 if is_grouped else count // 2
    raise InputError(
        f"The {len(frames):,} training frames are too alike to split: any validation frame would be within about "
        f"{NEAR} Å RMSD of most training frames. Add other structures, give a --valid_file, or pass --split mace to "
        "hold out frames at random all the same. If the lengths are in nm, pass --length_unit nm."
    )


def _may_move(is_grouped: bool) -> str:
    return (
        f"There are too few {'groups' if is_grouped else 'distinct frames'} for the usual split to fill both sets, "
        "so the nearest choice was taken. Some frames may change sets once you add data."
    )
