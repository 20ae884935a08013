"""A 64-bit hash of each structure, which its labels and the order of its atoms do not change."""

import numpy as np
from xxhash import xxh3_64_intdigest

from shardmill.formats.frames import FURTHER_PROPERTIES, Frames
from shardmill.ragged import Array

# Coarser than the digits of a file, and finer than the steps of a finite difference. In ångströms.
GRID = 1e-4
_FARTHEST = 1e14


def structure_hashes(frames: Frames) -> Array:
    """Of the elements, the positions and the periodic vectors. The box around a molecule does not count."""
    atoms = _mixed(_combined(frames.positions) + frames.numbers)
    lattices = (frames.headers["cell"] * frames.headers["pbc"][:, :, None]).reshape(-1, 9)
    return _mixed(np.add.reduceat(atoms, frames.offsets[:-1]) + _combined(lattices))


def calculation_hashes(frames: Frames, structures: Array) -> Array:
    """A structure is no duplicate under another head or other further labels, such as a charge or magnetic moments."""
    state = np.hstack([frames.headers["properties"][name]["values"] for name in FURTHER_PROPERTIES])
    hashes = structures + _text_hashes(frames.heads) + _combined(state)
    for label, (present, _, values) in frames.further.items():
        rows = _text_hashes(values) if label.kind == "text" else _combined(values.reshape(len(values), -1) * 1.0)
        if label.per_atom:
            rows = np.add.reduceat(_mixed(_mixed(rows) + _combined(frames.positions)), frames.offsets[:-1])
        hashes += _mixed(rows + _text_hashes(np.array([label.name.encode()]))) * present
    return _mixed(hashes)


def seeded(hashes: Array, seed: int) -> Array:
    """Other hashes for each seed. `--split stable` needs these and `structure_hashes` to be equal in all releases."""
    return _mixed(hashes ^ _mixed(np.array([seed + 1], np.uint64)))


def _text_hashes(texts: Array) -> Array:
    distinct, text_of = np.unique(texts, return_inverse=True)
    hashes: Array = np.array([xxh3_64_intdigest(text) for text in distinct.tolist()], np.uint64)[text_of]
    return hashes


def _combined(lengths: Array) -> Array:
    steps = np.clip(lengths, -_FARTHEST, _FARTHEST)
    steps *= 1 / GRID
    multipliers = _mixed(np.arange(1, lengths.shape[1] + 1, dtype=np.uint64)) | np.uint64(1)
    combined: Array = np.rint(steps, out=steps).astype(np.int64).view(np.uint64) @ multipliers
    return combined


def _mixed(words: Array) -> Array:
    """SplitMix64's finalizer, in place."""
    for shift, multiplier in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        words ^= words >> np.uint64(shift)
        words *= np.uint64(multiplier)
    words ^= words >> np.uint64(31)
    return words
