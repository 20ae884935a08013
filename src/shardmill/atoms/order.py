"""The order of the output: which frames are dropped, and the set and place of each of the others.

The output is one sequence of frames, cut into sets, shards and buckets. A frame's *slot* is its place in that sequence.
A bucket is a run of slots that is small enough for memory. The exchange sorts the frames by slot, and so brings those
of each bucket together.
"""

import random
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple, Self, TypedDict

import numpy as np

from shardmill.arrange.exchange import KEY, Bucket
from shardmill.arrange.records import Records
from shardmill.atoms.parsed import own_rows, rows_without_isolated_atoms
from shardmill.atoms.plots import PlotScales
from shardmill.atoms.selection import SelectionFacts
from shardmill.atoms.split import SplitRule, hold_out
from shardmill.errors import InputError
from shardmill.frames.batch import Frames
from shardmill.options.common import Engine
from shardmill.ragged import Array, Ragged, offsets_of, positions_of
from shardmill.steps.base import Measure
from shardmill.steps.frames.all_frames import AllFrames, LazyColumns, sample_of
from shardmill.steps.frames.base import NO_SET, TEST, TRAIN, VALID, Check, Comparison, Filter, Sets
from shardmill.storage.blobs import digest_of
from shardmill.storage.cache import Receipt, Sink

# About what a frame takes as xyz, so that --shard_size means much the same on both sides.
_BYTES_PER_ATOM = 100
_BYTES_PER_FRAME = 300
# Below this, Python is done before numba has started.
_SMALLEST_TUNED = 2_000_000
_UNSAFE = re.compile(r'[/\\:*?"<>|\[\]\x00-\x1f\x7f-\x9f]|\.{2,}|^[. ]|[. ]$')
_ROLES = {"train": TRAIN, "valid": VALID, "test": TEST}


class ChosenFilter(NamedTuple):
    # The option that asks for it.
    option: str
    step: Measure[Frames]
    # For a user's step, its measures of each shard. Ours are taken while parsing.
    measured: Sequence[Receipt] = ()


class OrderFacts(TypedDict):
    # The number of frames in each set: train, val if there is one, and test/TYPE for each config_type.
    sets: dict[str, int]
    # For each shard of the output: its set, its first bucket, and the one after its last.
    shards: list[tuple[str, int, int]]
    # The number of each parsed shard's first frame, and then the total.
    firsts: list[int]
    # How many frames each filter drops.
    dropped: dict[str, int]
    warnings: list[str]
    # By check: what it has fitted, and the facts of a comparison.
    fits: dict[str, Any]
    compared: dict[str, Any]
    plot_scales: PlotScales
    selection: SelectionFacts | None


# It has the `slots` of all frames, the `bucket_edges`, the `origins` of each set, and the flags of the comparisons.
Order = Receipt[OrderFacts]


def sets_by_role(frames: AllFrames, roles: list[str]) -> Sets:
    """Each frame starts in the set of its file."""
    of_frames = np.full(frames.firsts[-1], NO_SET, np.int8)
    for shard, role, first in zip(frames.shards, roles, frames.firsts, strict=False):
        of_frames[first + (rows_without_isolated_atoms(shard) if role == "train" else own_rows(shard))] = _ROLES[role]
    if TRAIN not in of_frames:
        raise InputError("--train_file has no frame to train on, other than isolated atoms and broken frames.")
    # A test file that heads share need not cover them all.
    if "valid" in roles and VALID not in of_frames:
        raise InputError("--valid_file has no frame of this head.")
    return Sets(frames, of_frames)


def filter_frames(sets: Sets, filters: Sequence[ChosenFilter]) -> Array:
    """Drops what can be dropped before the split. Returns the frames that the checks are fitted on."""
    failing = {at: _failing(sets, each) for at, each in enumerate(filters) if not isinstance(each.step, Check)}
    # No check narrows the sample, or each drop would expose new outliers.
    sample = sample_of(np.flatnonzero(np.logical_and.reduce([sets.is_kept, *(~marks for marks in failing.values())])))
    for at, each in enumerate(filters):
        if not isinstance(each.step, Comparison):
            marks = failing[at] if at in failing else _failing(sets, each, sample)
            _drop(sets, sets.of_frames, each, np.flatnonzero(marks))
        elif not each.step.needs_the_split:
            _drop(sets, sets.of_frames, each, each.step.to_drop(sets))
    return sample


def _failing(sets: Sets, chosen: ChosenFilter, sample: Array | None = None) -> Array:
    """Marks the frames that a filter would drop. A check needs the `sample`."""
    step, frames = chosen.step, sets.frames.with_measures(chosen.measured)

    @np.errstate(all="ignore")
    def of_shard(columns: LazyColumns, numbers: slice) -> Array:
        if numbers.start == numbers.stop:
            return np.zeros(0, bool)
        own = columns.of_step(step)
        return step.flags(own, fit).marks if isinstance(step, Check) else step.failing(own)

    with step.explaining_errors(lambda: chosen.option):
        fit = step.fit(frames.take(sample).of_step(step)) if isinstance(step, Check) and sample is not None else None
        return np.concatenate(frames.by_shard(of_shard))


def _drop(sets: Sets, roles: Array, chosen: ChosenFilter, frames: Array) -> None:
    """`roles` has the set of each frame's file. None of those may be left empty."""
    is_dropped = np.zeros(len(roles), bool)
    is_dropped[frames] = True
    for role, number in _ROLES.items():
        if len(left := np.flatnonzero((roles == number) & sets.is_kept)) and is_dropped[left].all():
            after = " that the other filters leave" if any(sets.dropped.values()) else ""
            remedy = "Change its settings, or run without it."
            if isinstance(chosen.step, Filter):
                remedy = chosen.step.remedy(sets.frames.take(left))
            other = "" if role == "train" else f" Or leave out --{role}_file."
            raise InputError(f"{chosen.option} drops every frame of --{role}_file{after}. {remedy}{other}")
    sets.drop(chosen.step.name, frames)


def split_sets(
    sets: Sets, groups: Array | None, filters: Sequence[ChosenFilter], rule: SplitRule
) -> tuple[Array, Array, Array, list[str]]:
    """The training frames, the validation frames, where those stood among the training frames, and warnings."""
    roles, train, valid = sets.of_frames.copy(), sets.members(TRAIN), sets.members(VALID)
    held, warnings = np.zeros(0, np.int64), list[str]()
    if not len(valid) and rule.valid_fraction:
        staying, held, warnings = hold_out(sets, groups, rule)
        train, valid = train[staying], train[held]
    for each in filters:
        if isinstance(each.step, Comparison) and each.step.needs_the_split:
            frames = each.step.to_drop(sets)
            is_kept = ~np.isin(valid, frames)
            if len(held) and not is_kept.any():
                raise InputError(
                    f"{each.option} drops every validation frame, because each has a copy in the training set. "
                    "Leave out --split, since the default keeps copies in one set."
                )
            _drop(sets, roles, each, frames)
            train, valid, held = train[sets.is_kept[train]], valid[is_kept], held[is_kept] if len(held) else held
    return train, valid, held, warnings


def in_order(sets: Sets, train: Array, valid: Array, rule: SplitRule, engine: Engine) -> dict[str, Array]:
    """The frames of each set, without those that were dropped since the split."""
    train = train[sets.is_kept[train]]
    if rule.shuffle:
        generator = random.Random(rule.seed)
        _shuffle(train, generator, engine)
        _shuffle(valid, generator, engine)
    return {"train": train} | ({"val": valid} if len(valid) else {}) | _test_sets(sets)


def _shuffle(order: Array, generator: random.Random, engine: Engine) -> None:
    """Python's `random.shuffle`, which MACE uses, on an array."""
    if engine == "auto" and _SMALLEST_TUNED <= len(order) < 2**32:
        from shardmill.atoms.shuffle_kernel import shuffle_like_python

        shuffle_like_python(order, generator)
    else:
        generator.shuffle(np.asarray(order).data)  # type: ignore[arg-type]


def _test_sets(sets: Sets) -> dict[str, Array]:
    """The frames of each config_type in order, under a name that is safe as a folder."""
    if not len(frames := sets.members(TEST)):
        return {}
    config_types = sets.frames.take(frames)["config_types"]
    names, first, group = np.unique(config_types, return_index=True, return_inverse=True)
    members = np.split(frames[np.argsort(group, kind="stable")], np.cumsum(np.bincount(group))[:-1])
    taken: set[str] = set()
    return {f"test/{safe_name(names[number].decode(), taken)}": members[number] for number in np.argsort(first)}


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


def store_order(
    sink: Sink, sets: Sets, members: dict[str, Array], shard_bytes: int, shards_per_set: int
) -> list[tuple[str, int, int]]:
    """Returns the shards of the output. Without `shards_per_set`, each is one bucket."""
    frames, edges, shards = sets.frames, [0], []
    # A frame that is not written keeps the negative mark of its reason.
    slots = sets.of_frames.astype(np.int64)
    origin_type = np.min_scalar_type(sum(sum(shard.facts["piece_frames"]) for shard in frames.shards))

    def buckets_for(some: Array) -> int:
        return -(-(int(frames.atoms[some].sum()) * _BYTES_PER_ATOM + len(some) * _BYTES_PER_FRAME) // shard_bytes)

    for name, of_set in members.items():
        slots[of_set] = edges[-1] + np.arange(len(of_set))
        sink.array(f"origins/{name}", frames.input_places[of_set].astype(origin_type))
        for start, stop in pairwise(even_edges(len(of_set), shards_per_set or buckets_for(of_set))):
            first, buckets = len(edges) - 1, buckets_for(of_set[start:stop]) if shards_per_set else 1
            edges += [edges[first] + edge for edge in even_edges(stop - start, buckets)[1:]]
            shards.append((name, first, len(edges) - 1))
    sink.array("slots", slots)
    sink.array("bucket_edges", np.array(edges))
    # The next run looks for these structures in its training set.
    valid = sets.members(VALID)
    sink.array("valid_hashes", np.unique(frames["hashes"][valid[sets.copies_in_train(valid) == 0]]))
    return shards


def even_edges(count: int, parts: int) -> list[int]:
    """Where `numpy.array_split` cuts, but with no empty part."""
    parts = max(1, min(parts, count))
    size, longer = divmod(count, parts)
    return [part * size + min(part, longer) for part in range(parts + 1)]


class ShardOrder(NamedTuple):
    """What one parsed shard needs of the order. The whole grows with the shard count, so no task of a shard gets it."""

    # Has the `slots` of all frames, and nothing else.
    source: Receipt
    # The number of the shard's first frame, and of the one after its last.
    first: int
    stop: int
    train_size: int
    valid_size: int

    @classmethod
    def of(cls, order: Order, number: int) -> Self:
        whole: Receipt = order
        source, sizes = replace(whole, blobs={"slots": order.blobs["slots"]}, facts={}), order.facts["sets"]
        first, stop = order.facts["firsts"][number : number + 2]
        return cls(source, first, stop, sizes["train"], sizes.get("val", 0))

    def slots(self) -> Array:
        return self.source.blobs["slots"].array(self.first, self.stop)

    def train_and_valid_marks(self) -> tuple[Array, Array]:
        """Which frames are in train, and which in validation."""
        slots = self.slots()
        is_train = (slots >= 0) & (slots < self.train_size)
        return is_train, (slots >= self.train_size) & (slots < self.train_size + self.valid_size)


def as_records(frames: Frames, slots: Array) -> Records:
    """Every column of the frames that are written, for the exchange."""
    columns = frames.columns()
    per_frame = {name: column for name, column in columns.items() if not frames.is_per_atom(name)}
    per_atom = {name: Ragged(column, frames.offsets) for name, column in columns.items() if frames.is_per_atom(name)}
    records = Records({KEY: slots.astype(np.uint64), **per_frame}, per_atom)
    return records if (slots >= 0).all() else records.take(np.flatnonzero(slots >= 0))


def frames_to_write(buckets: Iterable[Bucket], type_weights: dict[str, float]) -> Iterator[Frames]:
    """The frames as they are to be written, with only one bucket in memory."""
    for bucket in buckets:
        columns = frame_columns(bucket.load())
        yield weighted(Frames.load(columns.__getitem__, columns), type_weights)


def weighted(frames: Frames, type_weights: dict[str, float]) -> Frames:
    if not (changed := {name: weight for name, weight in type_weights.items() if weight != 1}):
        return frames
    headers = frames.headers.copy()
    for config_type, weight in changed.items():
        headers["weight"][frames.config_types == config_type.encode()] *= weight
    return replace(frames, headers=headers)


def frame_columns(records: Records) -> dict[str, Array]:
    """As `Frames.columns` gives them. A column that only some shards had is zero for the frames of the others."""
    atoms = records.ragged["numbers"].lengths
    per_frame = {name: column for name, column in records.arrays.items() if name != KEY}
    return per_frame | {name: _for_every_atom(column, atoms) for name, column in records.ragged.items()}


def _for_every_atom(column: Ragged, atoms: Array) -> Array:
    offsets = offsets_of(atoms)
    if len(column.values) == offsets[-1]:
        return column.values
    values = np.zeros((offsets[-1], *column.values.shape[1:]), column.values.dtype)
    values[positions_of(offsets[:-1], column.lengths)] = column.values
    return values
