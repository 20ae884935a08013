import random

import numpy as np
import pytest

from shardmill.atoms.order import even_edges
from shardmill.atoms.shuffle_kernel import shuffle_like_python


@pytest.mark.parametrize("seed", range(4))
def test_the_shuffle_kernel_equals_random_shuffle(seed):
    ours, theirs = random.Random(seed), random.Random(seed)
    for size in (0, 1, 2, 3, 64, 65, 1023, 70_000):
        array, plain = np.arange(size), list(range(size))
        shuffle_like_python(array, ours)
        theirs.shuffle(plain)
        assert array.tolist() == plain
    assert ours.getstate() == theirs.getstate()


def test_even_edges_equal_array_split_without_its_empty_parts():
    for count in range(1, 30):
        for parts in range(1, 12):
            sizes = [len(part) for part in np.array_split(range(count), parts) if len(part)]
            assert np.diff(even_edges(count, parts)).tolist() == sizes
