"""The part of the atoms checks that needs all shards at once. `split` does it, from a few numbers per frame."""

from collections.abc import Sequence

import numpy as np
from ase.data import chemical_symbols

from shardmill.atoms.checks.outliers import energy_fits, force_limit, judged_energies, sample_of
from shardmill.atoms.facts import Norms, ParsedShard
from shardmill.atoms.parsing import column_of, compositions_of
from shardmill.frames.neighbours import pair_sample
from shardmill.ragged import Array
from shardmill.report.plots import usual_range
from shardmill.storage import files

# The measures of a frame that the histograms draw on.
PLOTTED = ("atoms", "energies_an_atom", "largest_forces", "mean_stresses")


def plotted_values(measures: dict[str, Array], residuals: Array) -> dict[str, Array]:
    forces = measures["largest_forces"]
    return {
        "sizes": measures["atoms"],
        "energies": measures["energies_an_atom"],
        "residuals": residuals,
        "forces": np.log2(forces[forces > 0]),
        "stresses": measures["mean_stresses"],
    }


def norms(
    parsed: Sequence[ParsedShard], firsts: list[int], slots: Array, train_size: int, judged: Array | None = None
) -> Norms:
    """The elements in train, and the limits beyond which an energy or a force is an outlier.

    The limits come from a sample of all sets, so the seed of the split does not change them. `judged`
    marks the frames to sample, where those are more than the ones that are written.
    """
    sample = sample_of(np.flatnonzero(slots >= 0 if judged is None else judged))

    def read(number: int) -> dict[str, Array]:
        shard, (first, last) = parsed[number], firsts[number : number + 2]
        rows = sample[slice(*np.searchsorted(sample, [first, last]))] - first
        elements, counts, shard_slots = shard["elements"], compositions_of(shard), slots[first:last]
        sampled = np.zeros((len(rows), len(chemical_symbols)), np.int64)
        sampled[:, elements] = counts[rows]
        trained = elements[counts[(shard_slots >= 0) & (shard_slots < train_size)].any(axis=0)]
        labels = {name: shard[name][rows] for name in (*PLOTTED, "heads")}
        return labels | {"counts": sampled, "trained": trained}

    parts = files.in_threads(read, range(len(parsed)))
    joined = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    energies = np.arange(len(chemical_symbols)), joined["counts"], joined["energies_an_atom"], joined["heads"]
    fits = {head: fit.stored() for head, fit in energy_fits(*energies).items()}
    plotted = plotted_values(joined, residuals=judged_energies(fits, *energies)[0])
    written = np.flatnonzero(slots >= 0)
    searched, covered = pair_sample(*(column_of(parsed, name)[written] for name in ("hashes", "overlaps", "atoms")))
    return {
        "trained": np.unique(joined["trained"]).tolist(),
        "force_limit": force_limit(joined["largest_forces"]),
        "energy_fits": fits,
        "ranges": {name: usual_range(values) for name, values in plotted.items()},
        "pair_sample": written[searched].tolist(),
        "pair_sample_covers": covered,
    }
