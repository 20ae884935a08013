"""128-bit hashes of each structure, which its labels and the order of its atoms do not change, and of its state.

A hash is a row of two 64-bit words.
"""

import numpy as np
from xxhash import xxh3_128_digest

from shardmill.formats.frames import FURTHER_PROPERTIES, Frames
from shardmill.ragged import Array

# Coarser than the digits of a file, and finer than the steps of a finite difference. In ångströms.
GRID = 1e-4
# Tells atoms apart, and is so coarse that a copy with fewer digits has them in the same places.
_COARSE_GRID = 0.3183
_FARTHEST = 1e14


def structure_hashes(frames: Frames) -> Array:
    """Of the elements, the positions and the periodic vectors. The box around a molecule does not count."""
    lattices = (frames.headers["cell"] * frames.headers["pbc"][:, :, None]).reshape(-1, 9)
    atoms = _mixed(_combined(frames.positions) + frames.numbers)
    return _mixed(np.add.reduceat(atoms, frames.offsets[:-1], axis=1) + _combined(lattices)).T


def state_hashes(frames: Frames) -> Array:
    """A structure is no duplicate under another head or other further labels, such as a charge or magnetic moments."""
    state = np.hstack([frames.headers["properties"][name]["values"] for name in FURTHER_PROPERTIES])
    hashes = _text_hashes(frames.heads) + _combined(state)
    for label, (present, _, values) in frames.further.items():
        rows = _text_hashes(values) if label.kind == "text" else _combined(values.reshape(len(values), -1) * 1.0)
        if label.per_atom:
            atoms = _mixed(_mixed(rows) + _combined(frames.positions, _COARSE_GRID))
            rows = np.add.reduceat(atoms, frames.offsets[:-1], axis=1)
        hashes += _mixed(rows + _text_hashes(np.array([label.name.encode()]))) * present
    return _mixed(hashes).T


def seeded(hashes: Array, seed: int) -> Array:
    """Other hashes for each seed. The split needs these, and a structure's first word, equal in all releases."""
    return _mixed(hashes ^ _mixed(np.array([seed + 1], np.uint64)))


def _text_hashes(texts: Array) -> Array:
    distinct, text_of = np.unique(texts, return_inverse=True)
    words = np.frombuffer(b"".join(map(xxh3_128_digest, distinct.tolist())), "<u8").reshape(-1, 2)
    return words[text_of].T


def _combined(lengths: Array, grid: float = GRID) -> Array:
    """Two words for each row, as two rows."""
    steps = np.clip(lengths, -_FARTHEST, _FARTHEST)
    steps *= 1 / grid
    whole = np.rint(steps, out=steps).astype(np.int64).view(np.uint64)
    multipliers = _mixed(np.arange(1, 2 * lengths.shape[1] + 1, dtype=np.uint64)) | np.uint64(1)
    return np.stack([whole @ half for half in multipliers.reshape(2, -1)])


def _mixed(words: Array) -> Array:
    """SplitMix64's finalizer, in place."""
    for shift, multiplier in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        words ^= words >> np.uint64(shift)
        words *= np.uint64(multiplier)
    words ^= words >> np.uint64(31)
    return words
