"""Forces that are far above the usual ones, and the limit that every check for outliers goes by."""

import numpy as np

from shardmill.ragged import Array
from shardmill.steps.base import Columns, step
from shardmill.steps.frames.base import Axes, Check, Flags, Found, counted

FEWEST_FRAMES = 10
_TIMES_USUAL = 10
_FORCE_FLOOR = 10.0  # eV/Å


@step(version=1)
class ForceOutliers(Check):
    """Frames whose largest force is far above those of the others."""

    axes = Axes("Largest force in a frame", "eV/Å", "frames with nonzero forces", is_log2=True)

    def fit(self, sample: Columns) -> float:
        forces = sample["largest_force"]
        return outlier_limit(forces[~np.isnan(forces)], _FORCE_FLOOR)

    def flags(self, columns: Columns, fit: float) -> Flags:
        forces = columns["largest_force"]
        return Flags(forces > fit, forces, fit, forces / fit)

    def plotted(self, columns: Columns, flags: Flags) -> Array:
        logarithms: Array = np.log2(flags.values)
        return logarithms

    def finding(self, found: Found) -> str:
        return (
            f"Outlying forces, above {found.limit:.4g} eV/Å: {counted(found.flagged)}. The first is at {found.place}, "
            f"with {found.value:.4g} eV/Å. To remove such frames, set --max_force or add --drop force_outliers."
        )


def outlier_limit(sizes: Array, floor: float) -> float:
    """A multiple of the 90th percentile, which the outliers themselves cannot move, or a floor for very uniform sets.

    The median would be sturdier, but real sets are mixtures: beside many near-perfect crystals, every liquid would
    stand out.
    """
    if len(sizes) < FEWEST_FRAMES:
        return np.inf
    return max(floor, _TIMES_USUAL * float(np.quantile(sizes, 0.9, method="lower")))
