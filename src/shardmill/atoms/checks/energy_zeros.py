"""Files whose energies have another zero than the rest, as those of another code or pseudopotential do."""

from collections.abc import Iterator, Sequence

import numpy as np
from ase.data import chemical_symbols

from shardmill.atoms.checks.outliers import EnergyFit, sample_of
from shardmill.atoms.facts import ParsedShard
from shardmill.atoms.parsing import column_of, compositions_of
from shardmill.ragged import Array, offsets_of
from shardmill.storage import files

# In eV per atom. Phases of one formula differ by less than the first, and a cluster from its crystal by less than
# the second.
_LIMIT_FOR_A_SHARED_FORMULA = 1.0
_LIMIT = 5.0
# In ångströms. A distorted structure is high in energy too, but has forces that account for it over this distance.
_REACH_OF_A_FORCE = 0.3


def other_zeros(parsed: Sequence[ParsedShard], file_numbers: Array, is_written: Array) -> list[tuple[int, float]]:
    """A frame of each such file, and the file's offset in eV per atom."""
    if file_numbers[0] == file_numbers[-1]:
        return []
    energies = column_of(parsed, "energies_an_atom")
    frames = np.flatnonzero(is_written & ~np.isnan(energies))
    # The first frames make sure that a small file is not missed beside a large one.
    sample = np.union1d(sample_of(frames), sample_of(frames[np.diff(file_numbers[frames], prepend=-1) != 0]))
    counts, heads = _compositions(parsed, sample), column_of(parsed, "heads")[sample]
    forces, found = np.nan_to_num(column_of(parsed, "largest_forces")[sample]), []
    for head in np.unique(heads):
        own = heads == head
        shifted = _shifted(counts[own], energies[sample[own]], forces[own], file_numbers[sample[own]])
        found += [(int(sample[own][row]), offset) for row, offset in shifted]
    return sorted(found)


def _compositions(parsed: Sequence[ParsedShard], sample: Array) -> Array:
    """With a column for each element that the sample has."""
    firsts = offsets_of([shard.facts["frames"] for shard in parsed])
    counts = np.zeros((len(sample), len(chemical_symbols)), np.int64)

    def read(number: int) -> None:
        if len(rows := np.arange(*np.searchsorted(sample, firsts[number : number + 2]))):
            shard = parsed[number]
            counts[rows[:, None], shard["elements"]] = compositions_of(shard)[sample[rows] - firsts[number]]

    files.in_threads(read, range(len(parsed)))
    return counts[:, counts.any(axis=0)]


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
