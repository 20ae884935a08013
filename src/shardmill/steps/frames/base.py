"""What the steps of frames are. A filter drops frames. A check flags them, and drops them only with --drop.

Any `Measure` of `Frames` is a filter. Its verdict, like a check's, can read its own measures and the
`common_measures` of `all_frames`. A frame is named by its number over all shards.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from shardmill.frames.batch import Frames
from shardmill.frames.units import Units
from shardmill.ragged import Array
from shardmill.steps.base import Columns, Measure
from shardmill.steps.frames.all_frames import AllFrames
from shardmill.steps.frames.structures import Structures

# A frame's set. An isolated atom has none, and nor has a frame of another head.
TRAIN, VALID, TEST, NO_SET = 0, 1, 2, -1


class Filter(Measure[Frames]):
    """A filter that needs no measure of its own unless it says so, and that can advise when it leaves nothing."""

    def measure(self, batch: Frames) -> Columns:
        return {}

    def remedy(self, dropped: Columns) -> str:
        """The advice for a run in which it drops all frames of a file. It gets their common measures."""
        return "Run without it, and read flagged.tsv."


class Flags(NamedTuple):
    """A check's verdict. Each array has one entry per frame."""

    marks: Array
    # What flagged.tsv shows. NaN for nothing.
    values: Array | float = np.nan
    limits: Array | float = 0.0
    # By what factor each value passes its limit. The worst frames are listed first.
    excess: Array | float = 1.0
    # Whatever else the finding of a `Comparison` needs, as JSON.
    facts: Any = None


class Axes(NamedTuple):
    """Of a histogram in the report."""

    title: str
    x_label: str
    y_label: str = "frames"
    is_log2: bool = False


@dataclass(frozen=True)
class Found:
    """What a check has flagged among the frames that are written."""

    flagged: int
    # The file, line and frame of the first, with its value and limit.
    place: str
    value: float
    limit: float
    facts: Any
    # How many frames are written, and how many of them have each label.
    frames: int
    labelled: Mapping[str, int]
    # The conversion that the options asked for. It has been applied already.
    units: Units
    place_of: Callable[[int], str]
    file_of: Callable[[int], str]


class Check(Filter):
    """Judges each frame by its own measures, and by what it has learnt from a sample."""

    # Findings of lower rank come first, so that a cause stands before its symptoms.
    rank: ClassVar[int] = 90
    # A frame with no sound labels is counted as such, and not as an outlier.
    drops_first: ClassVar[bool] = False
    # If not, its frames are in flagged.tsv only where they make a finding.
    is_always_listed: ClassVar[bool] = True
    # Those of the histogram of `plotted`, if there is one.
    axes: ClassVar[Axes | None] = None

    def fit(self, sample: Columns) -> Any:
        """What is usual, as JSON. The sample is of all sets, so the seed of the split does not change it."""
        return None

    def flags(self, columns: Columns, fit: Any) -> Flags:
        return Flags(self.failing(columns))

    def plotted(self, columns: Columns, flags: Flags) -> Array:
        return np.asarray(flags.values)

    def finding(self, found: Found) -> str:
        """Asked for only if something was found. Empty for a matter that is no finding."""
        return f"Flagged as {self.name}: {counted(found.flagged)}. The first is at {found.place}."


class Sets:
    """The set that each frame is in so far, or the reason for which it was dropped."""

    def __init__(self, frames: AllFrames, of_frames: Array) -> None:
        self.frames, self.structures = frames, Structures(frames)
        # The frames of the first reason in `dropped` have -2 here, those of the second -3, and so on.
        self.of_frames = of_frames
        self.dropped: dict[str, int] = {}
        # Whether the split has already left no near copy of a training frame in the validation set.
        self.is_valid_apart = False

    @property
    def is_kept(self) -> Array:
        return self.of_frames >= TRAIN

    def members(self, *sets: int) -> Array:
        return np.flatnonzero(np.logical_or.reduce([self.of_frames == each for each in sets]))

    def drop(self, reason: str, frames: Array) -> None:
        """A frame is counted under its first reason."""
        frames = frames[self.of_frames[frames] >= TRAIN]
        self.dropped[reason] = self.dropped.get(reason, 0) + len(frames)
        self.of_frames[frames] = mark_of(reason, list(self.dropped))

    def is_dropped_by(self, reason: str) -> Array:
        marks: Array = self.of_frames == mark_of(reason, [*self.dropped, reason])
        return marks

    def copies_in_train(self, frames: Array) -> Array:
        """For each of `frames`, how many training frames have its structure."""
        originals = self.structures.originals
        return np.bincount(originals[self.of_frames == TRAIN], minlength=len(originals))[originals[frames]]

    def flags(self, frames: Array, values: Array, facts: Any = None) -> Flags:
        marks, of_all = np.zeros(len(self.of_frames), bool), np.zeros(len(self.of_frames))
        marks[frames], of_all[frames] = True, values
        return Flags(marks, of_all, facts=facts)


def mark_of(reason: str, reasons: list[str]) -> int:
    return NO_SET - 1 - reasons.index(reason)


class Comparison(Check):
    """A check that needs all the frames at once, or their sets. It runs in the task that splits them."""

    # If so, --drop applies it once the validation frames are held out.
    needs_the_split: ClassVar[bool] = True

    def compare(self, sets: Sets) -> Flags:
        raise NotImplementedError

    def to_drop(self, sets: Sets) -> Array:
        """The numbers of the frames that --drop takes out."""
        return np.flatnonzero(self.compare(sets).marks)


def no_flags(facts: Any) -> Flags:
    """For a comparison that judges the data as a whole."""
    return Flags(np.zeros(0, bool), facts=facts)


def counted(count: int, noun: str = "frame") -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"
