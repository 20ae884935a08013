"""Atoms that are closer than any bond."""

import numpy as np

from shardmill.frames.neighbours import OVERLAP
from shardmill.steps.base import Columns, step
from shardmill.steps.frames.base import Check, Flags, Found, counted


@step(version=1)
class Overlaps(Check):
    """Frames in which two atoms overlap."""

    rank = 80

    def flags(self, columns: Columns, fit: None) -> Flags:
        distances = columns["overlap"]
        return Flags(np.isfinite(distances), distances, OVERLAP, OVERLAP / distances)

    def finding(self, found: Found) -> str:
        return (
            f"Overlapping atoms, closer than {OVERLAP} Å: {counted(found.flagged)}. The first is at {found.place}, "
            f"with {round(found.value, 9):.2f} Å. To remove such frames, add --drop overlaps."
        )
