"""Which frames go to which set, and in what order: MACE's choice for the same seed, or a stable one."""

import random
import re
from dataclasses import dataclass
from typing import Literal

import numpy as np

from shardmill.atoms.shuffle import shuffle
from shardmill.errors import InputError
from shardmill.frames.geometry import seeded
from shardmill.ragged import Array
from shardmill.storage.blobs import digest_of

_UNSAFE = re.compile(r'[/\\:*?"<>|\[\]\x00-\x1f\x7f-\x9f]|\.{2,}|^[. ]|[. ]$')


@dataclass(frozen=True)
class SplitRule:
    valid_fraction: float
    seed: int
    shuffle: bool
    max_force: float = 0.0
    method: Literal["blocks", "stable", "mace"] = "blocks"
    # Whether the groups of --split_by are files.
    by_file: bool = False
    # The kinds of flagged frames to drop.
    drop: tuple[str, ...] = ()

    @property
    def highest_held_score(self) -> np.uint64:
        return np.uint64(int(self.valid_fraction * 2**64))


def check_splittable(count: int, groups: Array | None, rule: SplitRule) -> None:
    if count < 2:
        raise InputError(f"{count} training frame cannot be split. Give more, or a --valid_file.")
    if groups is not None and (groups == groups[0]).all():
        cause = "comes from the same file" if rule.by_file else "has the same value"
        raise InputError(
            f"--split_by: every training frame {cause}, so none can be held out. "
            "Choose another key, or give a --valid_file."
        )


def hold_out(count: int, rule: SplitRule) -> tuple[Array, Array]:
    """Positions among the training frames: those that stay, and those for validation."""
    order = np.arange(count)
    np.random.default_rng(rule.seed).shuffle(order)
    staying = min(count - int(rule.valid_fraction * count), count - 1)
    return order[:staying], order[staying:]


def hold_out_groups(groups: Array, rule: SplitRule) -> tuple[Array, Array]:
    """As `hold_out`, but whole groups are drawn, until their frames come closest to the share asked for."""
    staying, held = hold_out(len(groups), rule)
    _, firsts, group_of, sizes = np.unique(groups, return_index=True, return_inverse=True, return_counts=True)
    drawn = np.random.default_rng(rule.seed).permutation(np.argsort(firsts))
    # One group of over twice the share would miss it by more than no group at all.
    drawn = drawn[sizes[drawn] <= max(2 * len(held), sizes.min())][: len(sizes) - 1]
    is_held = np.zeros(len(sizes), bool)
    is_held[drawn[: np.abs(np.cumsum(sizes[drawn]) - len(held)).argmin() + 1]] = True
    order = np.concatenate([staying, held])
    return order[~is_held[group_of[order]]], order[is_held[group_of[order]]]


def hold_out_stably(hashes: Array, rule: SplitRule) -> tuple[Array, Array]:
    """As `hold_out`, but a frame's side depends only on the seed and the hash of its structure or group."""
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


def shuffle_both(train: Array, valid: Array, rule: SplitRule, tuned: bool) -> None:
    if rule.shuffle:
        generator = random.Random(rule.seed)
        shuffle(train, generator, tuned)
        shuffle(valid, generator, tuned)


def by_config_type(frames: Array, config_types: Array) -> dict[str, Array]:
    """The frames of each type in order, under a name that is safe as a folder."""
    names, first, group = np.unique(config_types, return_index=True, return_inverse=True)
    members = np.split(frames[np.argsort(group, kind="stable")], np.cumsum(np.bincount(group))[:-1])
    taken: set[str] = set()
    return {safe_name(names[number].decode(), taken): members[number] for number in np.argsort(first)}


def safe_name(config_type: str, taken: set[str]) -> str:
    """The trainer globs the folder and names the set by its stem. Some file systems ignore case."""

    def stem(name: str) -> str:
        return (name.rpartition(".")[0] or name).casefold()

    name = _UNSAFE.sub("_", config_type.encode()[:100].decode(errors="ignore"))
    salt = config_type
    while name != salt or not name or stem(name) in taken:
        name = salt = f"{name.replace('.', '_')}-{digest_of(salt.encode())[:8]}"
    taken.add(stem(name))
    return name


def even_edges(count: int, parts: int) -> list[int]:
    """Where `numpy.array_split` cuts, but with no empty part."""
    parts = max(1, min(parts, count))
    size, longer = divmod(count, parts)
    return [part * size + min(part, longer) for part in range(parts + 1)]
