"""The steps of a DFT run whose self-consistent (SCF) loop did not converge, as their reader found."""

import numpy as np

from shardmill.steps.base import Columns, step
from shardmill.steps.frames.base import Check, Flags, Found, counted

# In eV. It ranks an unconverged frame among the others, since EDIFF may be far smaller than matters.
_NOTABLE_CHANGE = 0.01


@step(version=1)
class Unconverged(Check):
    """Frames whose SCF loop did not converge."""

    rank = 80
    drops_first = True

    def flags(self, columns: Columns, fit: None) -> Flags:
        last_changes = columns["unconverged"]
        return Flags(~np.isnan(last_changes), last_changes, excess=1 + last_changes / _NOTABLE_CHANGE)

    def finding(self, found: Found) -> str:
        change = f", whose last iteration changed the energy by {found.value:.2g} eV" if found.value else ""
        return (
            f"Unconverged SCF loops: {counted(found.flagged)}. The first is at {found.place}{change}. "
            "To remove such frames, add --drop unconverged."
        )
