"""Labels that are absent, or well-formed but zero, so that a model learns nothing from them or the wrong thing."""

import numpy as np

from shardmill.frames.batch import LABELS, Frames
from shardmill.report.drops import SMALLEST_INPUT
from shardmill.steps.base import Columns, Mask, Measure, step
from shardmill.steps.frames.base import Check, Flags, Found


@step(version=1)
class Unlabelled(Check):
    """Frames that have none of the chosen labels."""

    drops_first = True

    def measure(self, batch: Frames) -> Columns:
        return {"has_label": np.any([batch.has(label) for label in LABELS], axis=0)}

    def keep(self, columns: Columns) -> Mask:
        return columns["has_label"]

    def finding(self, found: Found) -> str:
        """The check of each file's keys makes it, since that can name a key which was overlooked."""
        return ""


@step(version=1)
class MissingLabels(Measure[Frames]):
    """Drops a frame that lacks an energy or forces."""

    def measure(self, batch: Frames) -> Columns:
        return {"has_both": batch.has("energy") & batch.has("forces")}

    def keep(self, columns: Columns) -> Mask:
        return columns["has_both"]


# Relative energies have a zero or two, and a few frames may be masked or partly labelled on purpose.
_NOTABLE_SHARE = 0.1


def is_notable(count: int, frames: int) -> bool:
    return count > _NOTABLE_SHARE * max(frames, SMALLEST_INPUT)


@step(version=1)
class ZeroEnergy(Check):
    """Frames whose energy is exactly 0, if there are many."""

    is_always_listed = False

    def flags(self, columns: Columns, fit: None) -> Flags:
        return Flags(columns["energy_per_atom"] == 0, 0.0)

    def finding(self, found: Found) -> str:
        if not is_notable(found.flagged, found.frames):
            return ""
        return (
            f"Energies of exactly 0: {found.flagged:,} of {found.frames:,} frames. The first is at {found.place}. "
            "If 0 stands for a failed calculation, leave the key out of those frames."
        )


@step(version=1)
class ZeroForces(Check):
    """Frames whose forces are all exactly 0, if no frame has any other."""

    is_always_listed = False

    def flags(self, columns: Columns, fit: None) -> Flags:
        return Flags(columns["largest_force"] == 0, 0.0)

    def finding(self, found: Found) -> str:
        # Symmetry cancels the forces in a perfect crystal, so only a set without any force is suspect.
        if found.flagged < found.labelled["forces"] or not is_notable(found.flagged, found.frames):
            return ""
        return (
            f"Every force is exactly 0, in all {found.flagged:,} frames that have forces. The first is at "
            f"{found.place}. If they were not computed, leave the column out."
        )


@step(version=1)
class NoWeight(Check):
    """Frames with a config_weight of 0 or less, if there are many."""

    is_always_listed = False

    def measure(self, batch: Frames) -> Columns:
        return {"weight": batch.headers["weight"]}

    def flags(self, columns: Columns, fit: None) -> Flags:
        return Flags(columns["weight"] <= 0, columns["weight"])

    def finding(self, found: Found) -> str:
        if not is_notable(found.flagged, found.frames):
            return ""
        return (
            f"A config_weight of 0 or less: {found.flagged:,} of {found.frames:,} frames. The first is at "
            f"{found.place}. The trainer does not fit such frames."
        )
