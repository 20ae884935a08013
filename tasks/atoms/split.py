"""The one stage of the atoms flow that sees every frame: it filters them, and gives each its set and its slot."""

from itertools import pairwise

import numpy as np

from shardmill.atoms.arrangement import arrange
from shardmill.atoms.reading.groups import KeyMissing, ase_groups, xyz_groups
from shardmill.atoms.split import SplitRule, by_config_type, hold_out, hold_out_groups, shuffle_both
from shardmill.errors import InputError
from shardmill.options.common import Engine
from shardmill.ragged import Array, offsets_of
from shardmill.runtime.stages.stage import stage
from shardmill.storage.cache.receipts import Facts, Receipt, Sink
from shardmill.storage.inputs.shards import Shard
from shardmill.tasks.atoms.norms import column_of, leaks, norms

# The slot of a frame that --max_force drops.
FILTERED = -2
# MACE lists the validation frames in a file only from this many on.
_FEWEST_LISTED = 10


@stage(version=1)
def group(sink: Sink, shard: Shard, ase_name: str, parsed: Receipt, key: str, engine: Engine) -> Facts:
    """Each frame's value under --split_by. Apart from `parse`, so that a new key leaves that cached."""
    rows = np.delete(np.arange(parsed.facts["frames"]), _isolated_rows(parsed))
    lines, groups = parsed["lines"][rows], np.zeros(parsed.facts["frames"], np.uint64)
    try:
        groups[rows] = ase_groups(shard, ase_name, lines, key) if ase_name else xyz_groups(shard, lines, key, engine)
    except KeyMissing as missing:
        return {"missing": {"row": int(rows[missing.frame]), "keys": missing.keys}}
    sink.array("groups", groups)
    return {}


@stage(version=2)
def split(
    sink: Sink,
    parsed: list[Receipt],
    grouped: list[Receipt],
    roles: list[str],
    rule: SplitRule,
    shard_bytes: int,
    shards: int,
    engine: Engine,
) -> Facts:
    firsts = offsets_of([shard.facts["frames"] for shard in parsed]).tolist()
    frames, filtered = _frames_by_role(parsed, roles, firsts, rule.max_force)
    train, valid, warnings = frames["train"], frames.get("valid"), []
    if valid is None:
        if grouped:
            staying, held = hold_out_groups(column_of(grouped, "groups")[train], rule)
            warnings = _share_warnings(len(held), len(train), rule)
        else:
            staying, held = hold_out(len(train), rule)
        train, valid = train[staying], train[held]
        _list_held(sink, held)
    shuffle_both(train, valid, rule, engine == "auto")
    sets = {"train/train": train, "val/val": valid}
    if "test" in frames:
        first = roles.index("test")
        by_type = by_config_type(
            frames["test"], column_of(parsed[first:], "config_types")[frames["test"] - firsts[first]]
        )
        sets |= {f"test/{name}/{name}": members for name, members in by_type.items()}
    arrangement = arrange(sets, column_of(parsed, "atoms"), shard_bytes, shards)
    arrangement.slots[filtered] = FILTERED
    sink.array("slots", arrangement.slots)
    sink.array("bucket_edges", arrangement.bucket_edges)
    folders = {stem.rpartition("/")[0]: members for stem, members in sets.items()}
    _write_origins(sink, parsed, folders)
    return {
        "sets": {folder: len(members) for folder, members in folders.items()},
        "files": arrangement.files,
        "firsts": firsts,
        "filtered": len(filtered),
        "warnings": warnings,
        "leaks": leaks(parsed, arrangement.slots, len(train), len(valid)),
        "norms": norms(parsed, firsts, arrangement.slots, len(train)),
    }


def _isolated_rows(parsed: Receipt) -> list[int]:
    return [atom["row"] for atom in parsed.facts["isolated"]]


def _frames_by_role(
    parsed: list[Receipt], roles: list[str], firsts: list[int], max_force: float
) -> tuple[dict[str, Array], Array]:
    """The frames that stay, and those that --max_force drops."""
    runs: dict[str, list[Array]] = {role: [] for role in roles}
    for shard, role, (first, last) in zip(parsed, roles, pairwise(firsts), strict=True):
        runs[role].append(np.delete(np.arange(first, last), _isolated_rows(shard) if role == "train" else []))
    frames = {role: np.concatenate(own) for role, own in runs.items()}
    if not len(frames.get("train", [])):
        raise InputError("--train_file has no frame to train on, other than isolated atoms and broken frames.")
    filtered = [np.zeros(0, np.int64)]
    if max_force:
        is_over = column_of(parsed, "largest_forces") > max_force
        for role, own in frames.items():
            if is_over[own].all():
                raise InputError(f"--max_force {max_force:g} drops every frame of --{role}_file. Raise it.")
            filtered.append(own[is_over[own]])
            frames[role] = own[~is_over[own]]
    return frames, np.concatenate(filtered)


def _share_warnings(held: int, count: int, rule: SplitRule) -> list[str]:
    if 0.5 <= held / max(1, rule.valid_fraction * count) <= 2:
        return []
    return [
        f"The groups of --split_by are too large to meet --valid_fraction {rule.valid_fraction:g}: "
        f"{held:,} of {count:,} frames are held out."
    ]


def _list_held(sink: Sink, held: Array) -> None:
    if len(held) >= _FEWEST_LISTED:
        with sink.part_path("valid_indices") as path:
            held.tofile(path, sep="\n")
            with path.open("a") as stream:
                stream.write("\n")


def _write_origins(sink: Sink, parsed: list[Receipt], folders: dict[str, Array]) -> None:
    """Each written frame's place in the whole input, with the broken ones counted."""
    *starts, total = offsets_of([sum(shard.facts["piece_frames"]) for shard in parsed]).tolist()
    ordinals = column_of(parsed, "ordinals") + np.repeat(starts, [shard.facts["frames"] for shard in parsed])
    for folder, members in folders.items():
        sink.array(f"origins/{folder}", ordinals[members].astype(np.min_scalar_type(total)))


def slots_of(order: Receipt, number: int) -> Array:
    """The slots of the frames of one parse shard."""
    return order.blobs["slots"].array(*order.facts["firsts"][number : number + 2])
