"""Files whose energies have another zero than the rest, as those of another code or pseudopotential do."""

from collections.abc import Iterator

import numpy as np

from shardmill.ragged import Array
from shardmill.steps.base import step
from shardmill.steps.frames.all_frames import sample_of
from shardmill.steps.frames.base import Comparison, Flags, Found, Sets, no_flags
from shardmill.steps.frames.energy_outliers import EnergyFit

# In eV per atom. Phases of one formula differ by less than the first, and a cluster from its crystal by less than
# the second.
_LIMIT_FOR_A_SHARED_FORMULA = 1.0
_LIMIT = 5.0
# In ångströms. A distorted structure is high in energy too, but has forces that account for it over this distance.
_REACH_OF_A_FORCE = 0.3
_MOST_NAMED = 20


@step(version=1)
class EnergyOffsets(Comparison):
    """Files whose energies have another zero than the rest."""

    rank = 50

    def compare(self, sets: Sets) -> Flags:
        """Its facts are a frame of each such file, and the file's offset in eV per atom."""
        file_numbers, found = sets.frames.file_numbers, []
        if file_numbers[0] == file_numbers[-1]:
            return no_flags(None)
        energies = sets.frames["energy_per_atom"]
        frames = np.flatnonzero(sets.is_kept & ~np.isnan(energies))
        # The first frames make sure that a small file is not missed beside a large one.
        sample = np.union1d(sample_of(frames), sample_of(frames[np.diff(file_numbers[frames], prepend=-1) != 0]))
        columns = sets.frames.take(sample)
        counts = columns["compositions"][:, columns["compositions"].any(axis=0)]
        forces = np.nan_to_num(columns["largest_force"])
        for head in np.unique(columns["heads"]):
            own = columns["heads"] == head
            shifted = _shifted(counts[own], energies[sample[own]], forces[own], file_numbers[sample[own]])
            found += [(int(sample[own][row]), offset) for row, offset in shifted]
        return no_flags(sorted(found))

    def finding(self, found: Found) -> str:
        names = [f"{found.file_of(frame)} ({offset:+g})" for frame, offset in found.facts[:_MOST_NAMED]]
        others = f" and {len(found.facts) - len(names):,} more" if len(found.facts) > len(names) else ""
        return (
            f"Files whose energies have another zero than the rest, in eV per atom: {', '.join(names)}{others}. "
            "They may come from another code, functional or pseudopotential. Leave them out, or give each level of "
            "theory a head of its own."
        )


def _shifted(counts: Array, energies: Array, forces: Array, file_numbers: Array) -> Iterator[tuple[int, float]]:
    """The first row of each file in which nine frames in ten lie far from the fit, on the same side."""
    _, firsts, file_of, sizes = np.unique(file_numbers, return_index=True, return_inverse=True, return_counts=True)
    if len(firsts) < 2:
        return
    fit = EnergyFit.of(np.arange(counts.shape[1]), counts, energies)
    residuals = energies - counts[:, fit.elements] / counts.sum(axis=1, keepdims=True) @ fit.energies
    formulas = np.unique(counts, axis=0, return_inverse=True)[1].ravel()
    files_with = np.bincount(np.unique(formulas * len(firsts) + file_of) // len(firsts))
    limits = np.where(files_with[formulas] > 1, _LIMIT_FOR_A_SHARED_FORMULA, _LIMIT)
    above, below = residuals > np.maximum(limits, _REACH_OF_A_FORCE * forces), residuals < -limits
    most = np.maximum(np.bincount(file_of, above), np.bincount(file_of, below))
    for file in np.flatnonzero(most >= 0.9 * sizes):
        yield int(firsts[file]), float(f"{np.median(residuals[firsts[file] : firsts[file] + sizes[file]]):.3g}")
