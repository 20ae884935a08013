"""Which frames are held out for validation, by each of the three methods of --split.

The default, `blocks`, cuts trajectories into blocks, and keeps near copies out of the validation set by a margin. Each
frame gets a score, and is held out if that is below the share asked for. A score depends only on the frame and those
before it in its file, so new data moves no frame to the other set.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from shardmill.errors import InputError
from shardmill.frames.geometry import seeded
from shardmill.ragged import Array
from shardmill.steps.frames.base import TRAIN, VALID, Sets
from shardmill.steps.frames.copies import NearCopies
from shardmill.steps.frames.structures import NEAR, Structures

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


@dataclass(frozen=True)
class SplitRule:
    valid_fraction: float
    seed: int
    shuffle: bool
    method: Literal["blocks", "stable", "mace"] = "blocks"
    # Whether the groups of --split_by are files, or the values of a key.
    by_file: bool = False
    by_key: bool = False

    @property
    def highest_held_score(self) -> np.uint64:
        return np.uint64(int(self.valid_fraction * 2**64))


def hold_out(sets: Sets, groups: Array | None, rule: SplitRule) -> tuple[Array, Array, list[str]]:
    """Moves frames from train to validation, and drops the margin. `groups` has the hashes of --split_by, or 0.

    Returns positions among the training frames, of those that stay and of those for validation, and the warnings.
    """
    train, hashes, warnings = sets.members(TRAIN), sets.frames["hashes"], list[str]()
    # Beside a format that groups its frames, a frame of any other is a group by itself.
    is_alone = np.ones(len(train), bool) if groups is None else groups[train] == 0
    groups = None if groups is None or is_alone.all() else np.where(is_alone, hashes[train], groups[train])
    _check_splittable(len(train), groups, rule)
    if rule.method == "mace":
        staying, held = _hold_out_as_mace(len(train), rule) if groups is None else _hold_out_groups(groups, rule)
    elif rule.method == "stable":
        staying, held = hold_out_stably(hashes[train] if groups is None else groups, rule)
    else:
        # Over all frames, so that a filter moves none of the others to another block.
        path, scores = _path_and_scores(sets.structures.steps(), hashes, sets.frames.file_numbers, rule.seed)
        scores = scores[train] if groups is None else np.where(is_alone, scores[train], seeded(groups, rule.seed))
        is_open = _open_ends(path, sets.frames.file_numbers)[train] & is_alone
        staying, held, warnings = _hold_out_apart(
            train, path[train], scores, is_open, sets.structures, rule, is_grouped=groups is not None
        )
        sets.is_valid_apart = True
    sets.of_frames[train[held]] = VALID
    if len(margin := np.delete(train, np.append(staying, held))):
        sets.drop(NearCopies.name, margin)
    return staying, held, warnings + _share_warnings(len(held), len(margin), len(train), rule, groups is not None)


def file_groups(sets: Sets, rule: SplitRule) -> Array:
    """For each frame. A file is known by its first two structures, since many runs may start from the same one."""
    frames, file_numbers = sets.members(TRAIN), sets.frames.file_numbers
    if rule.method == "mace":
        return file_numbers.astype(np.uint64) + np.uint64(1)
    hashes = sets.frames["hashes"][frames]
    numbers, firsts, sizes = np.unique(file_numbers[frames], return_index=True, return_counts=True)
    of_files = np.zeros(file_numbers[-1] + 1, np.uint64)
    of_files[numbers] = seeded(hashes[firsts], 0) + hashes[firsts + (sizes > 1)]
    return of_files[file_numbers]


def _check_splittable(count: int, groups: Array | None, rule: SplitRule) -> None:
    if count < 2:
        raise InputError(f"{count} training frame cannot be split. Give more, or a --valid_file.")
    if groups is not None and (groups == groups[0]).all():
        cause = "comes from the same file" if rule.by_file else "has the same value"
        raise InputError(
            f"--split_by: every training frame {cause}, so none can be held out. "
            "Choose another key, or give a --valid_file."
            if rule.by_key or rule.by_file
            else "Every training frame is of the same material, so none can be held out. Give a --valid_file."
        )


def _share_warnings(held: int, margin: int, count: int, rule: SplitRule, is_grouped: bool) -> list[str]:
    if 0.5 <= held / max(1, rule.valid_fraction * count) <= 2 or not (is_grouped or margin):
        return []
    cause = "The groups of --split_by are too large" if is_grouped and margin < held else "The frames are too alike"
    outcome = f"{held:,} of {count:,} frames are held out. More data comes closer, and another --seed may."
    return [f"{cause} to meet --valid_fraction {rule.valid_fraction:g}: {outcome}"]


def _hold_out_as_mace(count: int, rule: SplitRule) -> tuple[Array, Array]:
    """MACE's choice for the same seed."""
    order = np.arange(count)
    np.random.default_rng(rule.seed).shuffle(order)
    staying = min(count - int(rule.valid_fraction * count), count - 1)
    return order[:staying], order[staying:]


def _hold_out_groups(groups: Array, rule: SplitRule) -> tuple[Array, Array]:
    """Whole groups are drawn, until their frames come closest to the share asked for."""
    staying, held = _hold_out_as_mace(len(groups), rule)
    _, firsts, group_of, sizes = np.unique(groups, return_index=True, return_inverse=True, return_counts=True)
    drawn = np.random.default_rng(rule.seed).permutation(np.argsort(firsts))
    # One group of over twice the share would miss it by more than no group at all.
    drawn = drawn[sizes[drawn] <= max(2 * len(held), sizes.min())][: len(sizes) - 1]
    is_held = np.zeros(len(sizes), bool)
    is_held[drawn[: np.abs(np.cumsum(sizes[drawn]) - len(held)).argmin() + 1]] = True
    order = np.concatenate([staying, held])
    return order[~is_held[group_of[order]]], order[is_held[group_of[order]]]


def hold_out_stably(hashes: Array, rule: SplitRule) -> tuple[Array, Array]:
    """A frame's side depends only on the seed and the hash of its structure or group."""
    is_held = seeded(hashes, rule.seed) < rule.highest_held_score
    if is_held.all() or not is_held.any():
        # A frame that was moved to fill the empty side would move back as the data grew.
        drawn = "files" if rule.by_file else "distinct structures or --split_by groups"
        raise InputError(
            f"--split stable leaves no frame for {'training' if is_held.all() else 'validation'}: there are too few "
            f"{drawn} ({len(np.unique(hashes)):,}) for --valid_fraction {rule.valid_fraction:g}. "
            "Add data, or choose another --valid_fraction or --seed."
        )
    return np.flatnonzero(~is_held), np.flatnonzero(is_held)


def _path_and_scores(steps: Array, hashes: Array, file_numbers: Array, seed: int) -> tuple[Array, Array]:
    """Each frame's place along all trajectories laid end to end, and its score."""
    lengths = np.rint(np.minimum(steps / _UNIT, _BLOCK)).astype(np.int64)
    is_start = (lengths > _LONGEST_STEP) | (np.diff(file_numbers, prepend=-1) != 0)
    path = np.cumsum(np.where(is_start, _BLOCK, lengths))
    starts = np.flatnonzero(is_start)[np.cumsum(is_start) - 1]
    return path, seeded(hashes[starts], seed) + ((path - path[starts]) // _BLOCK).astype(np.uint64) * _GOLDEN


def _open_ends(path: Array, file_numbers: Array) -> Array:
    """Marks the last frames of a file that ends in a trajectory. Another file may continue it, in the other set."""
    lasts = np.searchsorted(file_numbers, file_numbers, side="right") - 1
    marks: Array = (path[lasts] - path <= _MARGIN) & (np.diff(path, prepend=0)[lasts] <= _MARGIN)
    return marks


def _hold_out_apart(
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
            return clear, chosen, [] if len(held) and len(staying) else [_too_few_warning(is_grouped)]
        count = 0 if is_grouped else count // 2
    raise InputError(
        f"The {len(frames):,} training frames are too alike to split: any validation frame would be within about "
        f"{NEAR} Å RMSD of most training frames. Add other structures, give a --valid_file, or pass --split mace to "
        "hold out frames at random all the same. If the lengths are in nm, pass --length_unit nm."
    )


def _too_few_warning(is_grouped: bool) -> str:
    return (
        f"There are too few {'groups' if is_grouped else 'distinct frames'} for the usual split to fill both sets, "
        "so those that came closest to being chosen were held out. Some frames may change sets once you add data."
    )
