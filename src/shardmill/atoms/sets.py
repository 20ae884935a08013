"""Sorting the frames of all shards into sets. A frame is named by its number over all parsed shards."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from shardmill.atoms.arrangement import Arrangement, Hdf5File, arrange
from shardmill.atoms.cleaning import Sieve
from shardmill.atoms.facts import Order, ParsedShard
from shardmill.atoms.parsing import column_of, input_places, own_rows, rows_without_isolated_atoms
from shardmill.atoms.split import SplitRule, by_config_type, hold_out, hold_out_groups, hold_out_stably, shuffle_both
from shardmill.errors import InputError
from shardmill.ragged import Array, offsets_of
from shardmill.storage.cache.receipts import Receipt, Sink

# MACE lists the validation frames in a file only from this many on.
_FEWEST_LISTED = 10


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


def choose_sets(
    parsed: Sequence[ParsedShard],
    grouped: Sequence[Receipt],
    roles: list[str],
    rule: SplitRule,
    tuned: bool,
    selected: Sequence[Receipt] = (),
) -> Sets:
    sieve = Sieve(parsed, _frames_by_role(parsed, roles))
    sieve.drop_before_split(selected, rule)
    train, held, warnings = sieve.frames["train"], np.zeros(0, np.int64), []
    if "valid" in sieve.frames:
        valid = sieve.frames["valid"]
    else:
        staying, held = _hold_out(parsed, grouped, train, rule)
        warnings = _share_warnings(len(held), len(train), rule) if grouped else []
        train, valid = train[staying], train[held]
    if "leaks" in rule.drop:
        is_kept = sieve.drop_leaks(train, valid)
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


def _hold_out(
    parsed: Sequence[ParsedShard], grouped: Sequence[Receipt], train: Array, rule: SplitRule
) -> tuple[Array, Array]:
    if grouped:
        return (hold_out_stably if rule.stable else hold_out_groups)(column_of(grouped, "groups")[train], rule)
    return hold_out_stably(column_of(parsed, "hashes")[train], rule) if rule.stable else hold_out(len(train), rule)


def _share_warnings(held: int, count: int, rule: SplitRule) -> list[str]:
    if 0.5 <= held / max(1, rule.valid_fraction * count) <= 2:
        return []
    return [
        f"The groups of --split_by are too large to meet --valid_fraction {rule.valid_fraction:g}: "
        f"{held:,} of {count:,} frames are held out."
    ]


def store_order(sink: Sink, parsed: Sequence[ParsedShard], sets: Sets, arrangement: Arrangement) -> None:
    if len(sets.held_out) >= _FEWEST_LISTED:
        with sink.part_path("valid_indices") as path:
            sets.held_out.tofile(path, sep="\n")
            with path.open("a") as stream:
                stream.write("\n")
    sink.array("slots", arrangement.slots)
    sink.array("bucket_edges", arrangement.bucket_edges)
    ordinals, total = input_places(parsed), sum(sum(shard.facts["piece_frames"]) for shard in parsed)
    for folder, members in sets.by_folder.items():
        sink.array(f"origins/{folder}", ordinals[members].astype(np.min_scalar_type(total)))


def hdf5_files(order: Order) -> list[Hdf5File]:
    return [Hdf5File(*fields) for fields in order.facts["files"]]
