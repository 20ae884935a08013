"""The part of the atoms checks that needs all shards at once. `split` does it, from a few numbers a frame."""

import numpy as np
from ase.data import chemical_symbols

from shardmill.atoms.checks.outliers import energy_fits, force_limit, sample_of
from shardmill.ragged import Array
from shardmill.storage import files
from shardmill.storage.cache.receipts import Facts, Receipt
from shardmill.tasks.repeats import is_among


def column_of(shards: list[Receipt], name: str) -> Array:
    return np.concatenate(files.in_threads(lambda shard: shard[name], shards))


def leaks(parsed: list[Receipt], slots: Array, train_size: int, valid_size: int) -> Facts | None:
    """The validation and test frames whose structure is also in train."""
    hashes, is_train = column_of(parsed, "hashes"), (slots >= 0) & (slots < train_size)
    held = np.flatnonzero(slots >= train_size)
    leaked = held[is_among(hashes[held], np.sort(hashes[is_train]))]
    if not len(leaked):
        return None
    in_valid = int((slots[leaked] < train_size + valid_size).sum())
    original = np.argmax(is_train & (hashes == hashes[leaked[0]]))
    return {"valid": in_valid, "test": len(leaked) - in_valid, "first": int(leaked[0]), "original": int(original)}


def norms(parsed: list[Receipt], firsts: list[int], slots: Array, train_size: int) -> Facts:
    """What each shard's survey holds its frames against. The sample is of all sets, so the seed does not change it."""
    sample = sample_of(np.flatnonzero(slots >= 0))

    def read(number: int) -> dict[str, Array]:
        shard, (first, last) = parsed[number], firsts[number : number + 2]
        rows = sample[slice(*np.searchsorted(sample, [first, last]))] - first
        elements, counts, own = shard["elements"], compositions_of(shard), slots[first:last]
        sampled = np.zeros((len(rows), len(chemical_symbols)), np.int64)
        sampled[:, elements] = counts[rows]
        trained = elements[counts[(own >= 0) & (own < train_size)].any(axis=0)]
        labels = {name: shard[name][rows] for name in ("energies_an_atom", "largest_forces", "heads")}
        return labels | {"counts": sampled, "trained": trained}

    parts = files.in_threads(read, range(len(parsed)))
    joined = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    fits = energy_fits(np.arange(len(chemical_symbols)), joined["counts"], joined["energies_an_atom"], joined["heads"])
    return {
        "trained": np.unique(joined["trained"]).tolist(),
        "force_limit": force_limit(joined["largest_forces"]),
        "energy_fits": {head: vars(fit) for head, fit in fits.items()},
    }


def compositions_of(parsed: Receipt) -> Array:
    """A shard with no sound frame has no column, and such an array cannot be read back."""
    return parsed["compositions"] if parsed.facts["frames"] else np.zeros((0, 0), np.uint8)
