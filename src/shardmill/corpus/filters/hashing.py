"""The constants that the kernels and their plain twins share. Changing one changes the stages' results."""

import numpy as np
import xxhash

# The hash of a sequence is built as `(hash + item) * MULTIPLIER`, in 64 bits.
MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)

# Two documents with Jaccard similarity s share a band with probability 1 - (1 - s**ROWS)**BANDS.
# That is 98.4% at 0.9, 51% at 0.8 and 0.1% at 0.5.
BANDS = 16
ROWS = 14

_RANDOM = np.array([xxhash.xxh32_intdigest(b"%d" % number) for number in range(2 * BANDS * ROWS)], np.uint32)
# Each of MinHash's permutations is `factor * shingle + shift`, in 32 bits. An odd factor makes that one to one.
FACTORS = _RANDOM[::2] | np.uint32(1)
SHIFTS = _RANDOM[1::2].copy()
