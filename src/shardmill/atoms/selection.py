"""--select: the training frames that cover the others best, by farthest-point sampling on their descriptors.

Each pick is the frame that is farthest from all earlier picks. The *coverage* is the largest distance that is left
between a frame and its nearest pick.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypedDict

import numpy as np

from shardmill.atoms.plots import judge
from shardmill.errors import InputError
from shardmill.frames.descriptors import COLUMNS
from shardmill.options.common import Engine
from shardmill.ragged import Array
from shardmill.report.drops import MOST_FILTERED
from shardmill.report.plots import Plot, Points
from shardmill.steps.frames import drop_kinds
from shardmill.steps.frames.all_frames import sample_of
from shardmill.steps.frames.base import TRAIN, Check, Comparison, Sets, counted
from shardmill.steps.frames.empty_labels import Unlabelled
from shardmill.steps.frames.overlaps import Overlaps
from shardmill.storage.cache import Receipt, Sink

NOT_SELECTED = "not_selected"
# Squared distances within this ratio are a tie, which the earlier frame wins. Rounding then decides nothing.
_TIE = 1 - 1e-5
# A squared distance below this is the rounding error of a copy.
_COPY = 1e-10
_MOST_PLOTTED = 1000


class Selection(NamedTuple):
    frames: int
    # The `descriptors` of each shard of --train_file, and of --select_against.
    candidates: Sequence[Receipt]
    against: Sequence[Receipt]


class SelectionFacts(TypedDict):
    selected: int
    of: int
    against: int
    coverage: float


def select(
    sink: Sink, sets: Sets, selection: Selection, checks: Sequence[Check], fits: dict[str, Any], engine: Engine
) -> tuple[SelectionFacts, list[str]]:
    """Drops the other training frames from `sets`, and stores what the report plots. Also returns warnings."""
    _drop_flagged(sets, checks, fits)
    frames, points = _described(selection.candidates, sets.of_frames == TRAIN)
    if not len(frames):
        raise InputError(
            "--select has no frame to choose: each is flagged by a check, or its atoms are too crowded. Check the "
            "unit of the lengths. A run without --select lists the frames in flagged.tsv."
        )
    _, known = _described(selection.against)
    count = min(selection.frames, len(frames))
    picks, coverage = farthest(points, known, count, engine)
    is_picked = np.zeros(len(frames), bool)
    is_picked[picks] = True
    is_picked[np.flatnonzero(~is_picked)[: count - len(picks)]] = True
    sets.drop(NOT_SELECTED, np.setdiff1d(sets.members(TRAIN), frames[is_picked]))
    sink.array("coverage", coverage)
    _store_map(sink, points, is_picked, known)
    warnings = []
    if count < selection.frames:
        warnings.append(f"--select {selection.frames} found only {counted(count)} to choose from, and kept them all.")
    elif len(picks) < count:
        known_too = " or of --select_against" if len(known) else ""
        warnings.append(
            f"{count - len(picks):,} of the {count:,} selected frames are copies of other selected frames{known_too}, "
            "perhaps moved or rotated."
        )
    facts = SelectionFacts(selected=count, of=len(frames), against=len(known), coverage=float(f"{coverage[-1]:.3g}"))
    return facts, warnings


def _drop_flagged(sets: Sets, checks: Sequence[Check], fits: dict[str, Any]) -> None:
    """Faulty frames are the farthest of all. But where a check flags most frames, those are the usual ones."""
    kinds = set(drop_kinds(check.name for check in checks)) - {Unlabelled.name}
    faults = [check for check in checks if check.name in kinds and not isinstance(check, Comparison)]
    by_shard = sets.frames.by_shard(lambda columns, _: judge(faults, fits, columns)[0] if len(columns["atoms"]) else {})
    train = sets.members(TRAIN)
    for check in faults:
        flagged = train[np.concatenate([flags[check.name].marks for flags in by_shard if flags])[train]]
        if len(flagged) and (isinstance(check, Overlaps) or len(flagged) <= MOST_FILTERED * len(train)):
            sets.drop(check.name, flagged)


def _described(shards: Sequence[Receipt], is_wanted: Array | None = None) -> tuple[Array, Array]:
    """The numbers of the frames that have a descriptor, and those. Only one shard is in memory twice."""
    total = sum(shard.blobs["descriptors"].rows for shard in shards)
    is_taken = np.ones(total, bool) if is_wanted is None else is_wanted[:total].copy()
    points, first, filled = np.empty((is_taken.sum(), COLUMNS), np.float32), 0, 0
    for shard in shards:
        own = shard["descriptors"]
        marks = is_taken[first : first + len(own)]
        marks &= np.isfinite(own[:, 0])
        points[filled : filled + marks.sum()] = own[marks]
        first, filled = first + len(own), filled + marks.sum()
    return np.flatnonzero(is_taken), points[:filled]


def farthest(points: Array, known: Array, count: int, engine: Engine) -> tuple[Array, Array]:
    """The rows that are picked, and the coverage before each pick and after the last. A copy is never picked.

    With nothing `known`, the first pick is the most ordinary frame, and has no coverage before it.
    """
    start = np.zeros(0, np.int64)
    if not len(known):
        squares = _squared_distances(points, points.mean(axis=0, dtype=float).astype(np.float32))
        start = np.flatnonzero(squares * _TIE <= squares.min() + _COPY)[:1]
        known = points[start]
    sample = farthest_plainly
    if engine == "auto":
        from shardmill.atoms.selection_kernel import farthest_tuned

        sample = farthest_tuned
    picks, squares = sample(points, known, count - len(start), _TIE, _COPY)
    return np.append(start, picks), np.append(np.full(len(start), np.nan), np.sqrt(squares))


def farthest_plainly(points: Array, known: Array, count: int, tie: float, least: float) -> tuple[Array, Array]:
    squares, picks, largest = np.full(len(points), np.inf), list[int](), []
    for point in known:
        squares = np.minimum(squares, _squared_distances(points, point))
    while True:
        largest.append(squares.max() if squares.max() >= least else 0.0)
        if not largest[-1] or len(picks) == count:
            return np.array(picks, np.int64), np.array(largest)
        picks.append(int((squares >= max(least, largest[-1] * tie)).argmax()))
        squares = np.minimum(squares, _squared_distances(points, points[picks[-1]]))


def _squared_distances(points: Array, point: Array) -> Array:
    """Added in the order of the columns, so that every machine rounds alike."""
    squares = np.zeros(len(points), np.float32)
    for first in range(0, len(points), 4096):
        for column in np.square(points[first : first + 4096] - point).T:
            squares[first : first + 4096] += column
    return squares


def _store_map(sink: Sink, points: Array, is_picked: Array, known: Array) -> None:
    """A sample of each kind of frame, on the two axes along which they differ most."""
    kinds = (points, np.flatnonzero(~is_picked)), (known, np.arange(len(known))), (points, np.flatnonzero(is_picked))
    samples = [of[sample_of(rows, _MOST_PLOTTED)].astype(float) for of, rows in kinds]
    centre = np.concatenate(samples).mean(axis=0)
    centred = np.concatenate(samples) - centre
    axes = np.linalg.eigh(centred.T @ centred)[1][:, :-3:-1]
    for number, sample in enumerate(samples):
        sink.array(f"map/{number}", ((sample - centre) @ axes).round(5))


def selection_plots(order: Receipt[Any]) -> list[Plot]:
    if not (facts := order.facts["selection"]):
        return []
    coverage = order["coverage"]
    shown = np.unique(np.linspace(int(np.isnan(coverage[0])), len(coverage) - 1, _MOST_PLOTTED).astype(int))
    kinds = {name: order[f"map/{number}"] for number, name in enumerate(["other", "--select_against", "selected"])}
    return [
        Points(
            "Coverage of the selection",
            f"largest distance to a selected frame; {facts['coverage']:g} in the end",
            {"": np.column_stack([shown, coverage[shown]])},
            x_label="selected frames",
        ),
        Points("Map of the selection", f"principal components; up to {_MOST_PLOTTED:,} frames of each kind", kinds),
    ]
