"""Sorting the frames of all shards into sets. A frame is named by its number over all parsed shards."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from shardmill.atoms.arrangement import Arrangement, Hdf5File, arrange
from shardmill.atoms.blocks import hold_out_apart, open_ends, path_and_scores
from shardmill.atoms.cleaning import Sieve
from shardmill.atoms.facts import Order, ParsedShard
from shardmill.atoms.parsing import column_of, input_places, own_rows, rows_without_isolated_atoms
from shardmill.atoms.split import (
    SplitRule,
    by_config_type,
    check_splittable,
    hold_out,
    hold_out_groups,
    hold_out_stably,
    shuffle_both,
)
from shardmill.errors import InputError
from shardmill.frames.geometry import seeded
from shardmill.ragged import Array, offsets_of
from shardmill.storage.cache import Receipt, Sink

# MACE lists the validation frames in a file only from this many on.
FEWEST_LISTED = 10


@dataclass(frozen=True)
class Sets:
    """The frames of each set, in the order in which they are written."""

    train: Array
    valid: Array
    # By the folder name of each config_type.
    tests: dict[str, Array]
    # What the filters dropped.
    sieve: Sieve
    # Where the validation frames stood among the training frames. Empty with a --valid_file.
    held_out: Array
    warnings: list[str]

    @property
    def by_folder(self) -> dict[str, Array]:
        return {"train": self.train, "val": self.valid} | {f"test/{name}": test for name, test in self.tests.items()}

    def arranged(self, parsed: Sequence[ParsedShard], shard_bytes: int, files_per_set: int) -> Arrangement:
        by_stem = {f"{folder}/{folder.rpartition('/')[2]}": frames for folder, frames in self.by_folder.items()}
        arrangement = arrange(by_stem, column_of(parsed, "atoms"), shard_bytes, files_per_set)
        np.copyto(arrangement.slots, self.sieve.slots, where=self.sieve.slots < 0)
        return arrangement


def first_frames(parsed: Sequence[ParsedShard]) -> list[int]:
    """The number of each shard's first frame, and then the total."""
    firsts: list[int] = offsets_of([shard.facts["frames"] for shard in parsed]).tolist()
    return firsts


def file_numbers_of(parsed: Sequence[ParsedShard], file_sizes: list[int]) -> Array:
    """For each frame. `file_sizes` counts the frames of each file, broken ones too."""
    return np.searchsorted(np.cumsum(file_sizes), input_places(parsed), side="right")


def choose_sets(
    parsed: Sequence[ParsedShard],
    grouped: Sequence[Receipt],
    roles: list[str],
    file_numbers: Array,
    rule: SplitRule,
    tuned: bool,
    selected: Sequence[Receipt] = (),
) -> Sets:
    sieve = Sieve(parsed, _frames_by_role(parsed, roles))
    unfiltered = sieve.frames["train"]
    sieve.drop_before_split(selected, rule)
    train, held, warnings = sieve.frames["train"], np.zeros(0, np.int64), list[str]()
    if "valid" in sieve.frames:
        valid = sieve.frames["valid"]
    else:
        groups = column_of(grouped, "groups") if grouped else None
        if rule.by_file:
            groups = file_numbers if rule.method == "mace" else _file_hashes(parsed, unfiltered, file_numbers)
        staying, held, warnings = _hold_out(parsed, sieve, groups, file_numbers, rule)
        if len(margin := np.delete(train, np.append(staying, held))):
            sieve.drop_margin(margin)
        warnings += _share_warnings(len(held), len(margin), len(train), rule, is_grouped=groups is not None)
        train, valid = train[staying], train[held]
    for kind in (kind for kind in ("leaks", "near_copies") if kind in rule.drop):
        is_kept = sieve.drop_from_held_out(kind, train, valid)
        valid, held = valid[is_kept], held[is_kept] if len(held) else held
    frames = sieve.frames
    shuffle_both(train, valid, rule, tuned)
    tests = {}
    if "test" in frames:
        first = roles.index("test")
        config_types = column_of(parsed[first:], "config_types")[frames["test"] - first_frames(parsed)[first]]
        tests = by_config_type(frames["test"], config_types)
    return Sets(train=train, valid=valid, tests=tests, sieve=sieve, held_out=held, warnings=warnings)


def _frames_by_role(parsed: Sequence[ParsedShard], roles: list[str]) -> dict[str, Array]:
    by_shard: dict[str, list[Array]] = {role: [] for role in roles}
    for shard, role, first in zip(parsed, roles, first_frames(parsed), strict=False):
        rows = rows_without_isolated_atoms(shard) if role == "train" else own_rows(shard)
        by_shard[role].append(first + rows)
    frames = {role: np.concatenate(numbers) for role, numbers in by_shard.items()}
    if not len(frames.get("train", [])):
        raise InputError("--train_file has no frame to train on, other than isolated atoms and broken frames.")
    if "valid" in frames and not len(frames["valid"]):
        raise InputError("--valid_file has no frame of this head.")
    # A test file that heads share need not cover them all.
    return {role: numbers for role, numbers in frames.items() if len(numbers)}


def _file_hashes(parsed: Sequence[ParsedShard], frames: Array, file_numbers: Array) -> Array:
    """For each frame. A file is known by its first two structures, since many runs may start from the same one."""
    hashes = column_of(parsed, "hashes")[frames]
    numbers, firsts, sizes = np.unique(file_numbers[frames], return_index=True, return_counts=True)
    of_files = np.zeros(file_numbers[-1] + 1, np.uint64)
    of_files[numbers] = seeded(hashes[firsts], 0) + hashes[firsts + (sizes > 1)]
    return of_files[file_numbers]


def _hold_out(
    parsed: Sequence[ParsedShard], sieve: Sieve, groups: Array | None, file_numbers: Array, rule: SplitRule
) -> tuple[Array, Array, list[str]]:
    train, hashes = sieve.frames["train"], column_of(parsed, "hashes")
    groups = None if groups is None else groups[train]
    check_splittable(len(train), groups, rule)
    if rule.method == "mace":
        return *(hold_out(len(train), rule) if groups is None else hold_out_groups(groups, rule)), []
    if rule.method == "stable":
        return *hold_out_stably(hashes[train] if groups is None else groups, rule), []
    # Over all frames, so that a filter moves none of the others to another block.
    path, scores = path_and_scores(sieve.structures.steps(), hashes, file_numbers, rule.seed)
    scores = scores[train] if groups is None else seeded(groups, rule.seed)
    is_open = open_ends(path, file_numbers)[train] & (groups is None)
    return hold_out_apart(train, path[train], scores, is_open, sieve.structures, rule, is_grouped=groups is not None)


def _share_warnings(held: int, margin: int, count: int, rule: SplitRule, is_grouped: bool) -> list[str]:
    if 0.5 <= held / max(1, rule.valid_fraction * count) <= 2 or not (is_grouped or margin):
        return []
    cause = "The groups of --split_by are too large" if is_grouped and margin < held else "The frames are too alike"
    outcome = f"{held:,} of {count:,} frames are held out. More data comes closer, and another --seed may."
    return [f"{cause} to meet --valid_fraction {rule.valid_fraction:g}: {outcome}"]


def store_order(sink: Sink, parsed: Sequence[ParsedShard], sets: Sets, arrangement: Arrangement) -> None:
    sink.array("held_out", sets.held_out)
    sink.array("slots", arrangement.slots)
    sink.array("bucket_edges", arrangement.bucket_edges)
    ordinals, total = input_places(parsed), sum(sum(shard.facts["piece_frames"]) for shard in parsed)
    for folder, members in sets.by_folder.items():
        sink.array(f"origins/{folder}", ordinals[members].astype(np.min_scalar_type(total)))


def hdf5_files(order: Order) -> list[Hdf5File]:
    return [Hdf5File(*fields) for fields in order.facts["files"]]
