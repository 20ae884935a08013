"""Python's `random.shuffle`, which MACE uses, on an array."""

import random

import numpy as np

from shardmill.ragged import Array

# Below this, Python is done before numba has started.
_SMALLEST_TUNED = 2_000_000


def shuffle(order: Array, generator: random.Random, tuned: bool) -> None:
    if tuned and _SMALLEST_TUNED <= len(order) < 2**32:
        from shardmill.atoms.shuffle_kernel import shuffle_like_python

        shuffle_like_python(order, generator)
    else:
        generator.shuffle(np.asarray(order).data)  # type: ignore[arg-type]
