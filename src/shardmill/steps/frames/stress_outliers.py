"""Stresses that are too large to be real: in single frames, or in all because of their unit."""

import numpy as np

from shardmill.frames.batch import INTEGER, MATRIX, VECTOR_6, VECTOR_9, Frames
from shardmill.frames.units import STRESSES
from shardmill.ragged import Array
from shardmill.steps.base import Columns, step
from shardmill.steps.frames.base import Axes, Check, Comparison, Flags, Found, Sets, no_flags

# In eV/Å³. It is 1,600 GPa, over four times the pressure at the centre of the Earth.
_LIMIT = 10.0
# In eV/Å³, which is 160 GPa. Single frames may pass it, but hardly half of a set.
_MEDIAN_LIMIT = 1.0
# The least median that a likely unit gives: about 0.05 GPa.
_LEAST_MEDIAN = 3e-4
_GPA_PER_EV_PER_CUBIC_ANGSTROM = 160.21766


@step(version=1)
class StressOutliers(Check):
    """Frames whose stress is too large to be real."""

    axes = Axes("Stress", "mean of the diagonal in GPa; tension is positive")

    @np.errstate(all="ignore")
    def measure(self, batch: Frames) -> Columns:
        """For the mean, a periodic frame that has only virials gives minus those over its volume."""
        labels = batch.headers["properties"]
        stresses, virials = _mean_diagonals(labels["stress"]), _mean_diagonals(labels["virials"])
        rows = np.flatnonzero(np.isnan(stresses) & ~np.isnan(virials) & batch.headers["pbc"].all(axis=1))
        stresses[rows] = -virials[rows] / np.abs(np.linalg.det(batch.headers["cell"][rows]))
        largest = np.abs(labels["stress"]["values"]).max(axis=1)
        return {"largest": largest, "mean": stresses * _GPA_PER_EV_PER_CUBIC_ANGSTROM}

    def flags(self, columns: Columns, fit: None) -> Flags:
        return Flags(columns["largest"] > _LIMIT, columns["largest"], _LIMIT, columns["largest"] / _LIMIT)

    def plotted(self, columns: Columns, flags: Flags) -> Array:
        return columns["mean"]

    def finding(self, found: Found) -> str:
        """`LargeStresses` makes it, since the advice depends on the stresses of all the other frames."""
        return ""


@step(version=1)
class LargeStresses(Comparison):
    """Whether the stresses are too large, in a few frames or in most."""

    rank = 20

    def compare(self, sets: Sets) -> Flags:
        largest = sets.frames[f"{StressOutliers.name}/largest"]
        if not len(frames := np.flatnonzero((largest > 0) & sets.is_kept)):
            return no_flags(None)
        values = largest[frames]
        median, is_beyond = float(np.quantile(values, 0.5, method="lower")), values > _LIMIT
        first = (is_beyond if is_beyond.any() else values >= median).argmax()
        return no_flags([len(frames), median, int(is_beyond.sum()), int(frames[first]), float(values[first])])

    def finding(self, found: Found) -> str:
        frames, median, beyond, first, value = found.facts
        if median > _MEDIAN_LIMIT:
            likely = [
                unit for unit in ("kbar", "GPa", "bar") if _LEAST_MEDIAN < median * STRESSES[unit] < _MEDIAN_LIMIT
            ]
            remedy = (
                f"The likely fix is {' or '.join(f'--stress_unit {unit}' for unit in likely or ['bar'])}. VASP prints "
                "stresses in kbar and with the opposite sign, so those also need --stress_sign vasp. If the energies "
                "are not in eV, try --energy_unit first, because it converts the stresses too."
            )
            return (
                f"Implausibly large stresses: the median over {frames:,} frames is {_in_both_units(median)}. One is at "
                f"{found.place_of(first)}. {remedy if abs(found.units.stress) == 1 else 'Check --stress_unit.'}"
            )
        if not beyond:
            return ""
        return (
            f"Implausibly large stresses, above {_in_both_units(_LIMIT)}: {beyond:,} of {frames:,} frames. The first "
            f"is at {found.place_of(first)}, with {_in_both_units(value)}. These may be failed calculations, or in a "
            "different unit from the rest, such as kbar. To remove such frames, add --drop stress_outliers."
        )


def _mean_diagonals(tensors: Array) -> Array:
    forms, values = tensors["form"] % INTEGER, tensors["values"]
    traces = np.where(forms == VECTOR_6, values[:, :3].sum(axis=1), values[:, ::4].sum(axis=1))
    return np.where(np.isin(forms, [VECTOR_6, VECTOR_9, MATRIX]), traces / 3, np.nan)


def _in_both_units(stress: float) -> str:
    return f"{stress:.3g} eV/Å³ ({stress / STRESSES['GPa']:,.0f} GPa)"
