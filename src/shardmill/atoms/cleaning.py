"""Dropping frames: by the selection, by --max_force, and by --drop. Each is counted under the first reason to apply."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from shardmill.atoms.checks.copies import later_copies
from shardmill.atoms.checks.flags import FINDING_NAMES, faults_of
from shardmill.atoms.checks.norms import norms
from shardmill.atoms.checks.structures import Structures
from shardmill.atoms.facts import ParsedShard
from shardmill.atoms.literals import symbols
from shardmill.atoms.parsing import column_of, compositions_of
from shardmill.atoms.split import SplitRule
from shardmill.errors import InputError
from shardmill.ragged import Array, offsets_of
from shardmill.storage import files
from shardmill.storage.cache import Receipt
from shardmill.storage.inputs.finding import listed

_SELECTING_OPTIONS = {"stride": "--stride", "other_elements": "--elements", "other_config_types": "--config_types"}
# The kinds of --drop that a frame shows by itself.
_FAULTS = (
    "unconverged",
    "unlabelled",
    "overlaps",
    "energy_outliers",
    "force_outliers",
    "stress_outliers",
    "net_forces",
)
# The slot that stands for each reason. That of an isolated atom is -1.
DROPPED_SLOTS = {
    reason: -2 - number
    for number, reason in enumerate(["max_force", *_SELECTING_OPTIONS, *_FAULTS, "duplicates", "leaks", "near_copies"])
}


class Sieve:
    """The frames of each role that are left, and why the others are gone."""

    def __init__(self, parsed: Sequence[ParsedShard], frames: dict[str, Array]) -> None:
        self._parsed, self.frames = parsed, frames
        self.structures = Structures(parsed)
        # 0 for a frame that is not dropped.
        self.slots = np.zeros(sum(shard.facts["frames"] for shard in parsed), np.int8)
        self.dropped: dict[str, int] = {}
        # The frames that set the limits for outliers. If --drop narrowed them, each drop would expose new outliers.
        self.judged = self._left()

    def drop_before_split(self, selected: Sequence[Receipt], rule: SplitRule) -> None:
        for reason, option in _SELECTING_OPTIONS.items():
            if selected and reason in selected[0].blobs:
                self._drop(reason, column_of(selected, reason), option, partial(self._selection_remedy, reason))
        if rule.max_force:
            is_over = column_of(self._parsed, "largest_forces") > rule.max_force
            self._drop("max_force", is_over, f"--max_force {rule.max_force:g}", lambda _: "Raise the limit.")
        self.judged = self._left()
        for kind, marks in self._faults([kind for kind in _FAULTS if kind in rule.drop]).items():
            self._drop_flagged(kind, marks)
        if "duplicates" in rule.drop:
            marks = np.zeros(len(self.slots), bool)
            marks[later_copies(self._parsed, self.structures, np.flatnonzero(self._left()))[0]] = True
            self._drop_flagged("duplicates", marks)

    def drop_margin(self, frames: Array) -> None:
        marks = np.zeros(len(self.slots), bool)
        marks[frames] = True
        self._drop_flagged("near_copies", marks)

    def drop_from_held_out(self, kind: str, train: Array, valid: Array) -> Array:
        """Drops the validation and test frames that are `leaks` or `near_copies`. Returns which of `valid` stay."""
        marks, originals = self._left(), self.structures.originals
        marks[train] = False
        held = np.flatnonzero(marks)
        if kind == "leaks":
            marks[held] = np.isin(originals[held], originals[train])
        else:
            marks[held] = np.isfinite(self.structures.near(held, train)[0])
        if "valid" not in self.frames and marks[valid].all():
            raise InputError(
                f"--drop {kind} drops every validation frame, because each has a copy in the training set. "
                "Leave out --split, since the default keeps copies in one set."
            )
        self._drop_flagged(kind, marks)
        staying: Array = ~marks[valid]
        return staying

    def marks_of(self, reason: str) -> Array:
        marks: Array = self.slots == DROPPED_SLOTS[reason]
        return marks

    def _left(self) -> Array:
        marks = np.zeros(len(self.slots), bool)
        for numbers in self.frames.values():
            marks[numbers] = True
        return marks

    def _faults(self, kinds: list[str]) -> dict[str, Array]:
        if not kinds:
            return {}
        firsts = offsets_of([shard.facts["frames"] for shard in self._parsed]).tolist()
        usual = norms(self._parsed, firsts, np.where(self.judged, 0, -1), train_size=0)

        def marks_of(shard: ParsedShard) -> dict[str, Array]:
            return {FINDING_NAMES[check]: flag.marks for check, flag in faults_of(shard, usual).items()}

        by_shard = files.in_threads(marks_of, self._parsed)
        return {kind: np.concatenate([marks[kind] for marks in by_shard]) for kind in kinds}

    def _drop_flagged(self, kind: str, marks: Array) -> None:
        self._drop(kind, marks, f"--drop {kind}", lambda _: "Run without it, and read flagged.tsv.")

    def _selection_remedy(self, reason: str, numbers: Array) -> str:
        """Says what the frames `numbers` have to select from."""
        if reason == "other_elements":
            is_meant = np.isin(np.arange(len(self.slots)), numbers)
            by_shard = np.split(is_meant, np.cumsum([shard.facts["frames"] for shard in self._parsed])[:-1])
            present = [
                shard["elements"][compositions_of(shard)[rows].any(axis=0)]
                for shard, rows in zip(self._parsed, by_shard, strict=True)
            ]
            names = symbols(np.unique(np.concatenate(present)).tolist())
            return f"A frame is kept only if all its elements are listed. These frames have: {names}."
        if reason == "other_config_types":
            types = np.unique(column_of(self._parsed, "config_types")[numbers]).tolist()
            return f"Their types are: {listed([name.decode() for name in types])}."
        return "Use a smaller stride."

    def _drop(self, reason: str, marks: Array, option: str, remedy: Callable[[Array], str]) -> None:
        """`remedy` gets the frames of a role of which nothing would be left."""
        for role, numbers in self.frames.items():
            if marks[numbers].all():
                after = " that the other filters leave" if any(self.dropped.values()) else ""
                other = "" if role == "train" else f" Or leave out --{role}_file."
                raise InputError(f"{option} drops every frame of --{role}_file{after}. {remedy(numbers)}{other}")
        gone = marks & self._left()
        self.slots[gone], self.dropped[reason] = DROPPED_SLOTS[reason], self.dropped.get(reason, 0) + int(gone.sum())
        self.frames = {role: numbers[~marks[numbers]] for role, numbers in self.frames.items()}
