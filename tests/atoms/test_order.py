import random

import numpy as np
import pytest

from shardmill.arrange.exchange import KEY
from shardmill.arrange.records import Records
from shardmill.atoms.order import even_edges, frame_columns
from shardmill.atoms.shuffle_kernel import shuffle_like_python
from shardmill.ragged import Ragged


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


def test_a_column_that_only_some_shards_have_is_zero_for_the_frames_of_the_others():
    plain = Records({KEY: np.array([0, 2], np.uint64)}, {"numbers": Ragged.from_rows([[1], [8, 1]])})
    labelled = Records(
        {KEY: np.array([1], np.uint64), "gap": np.array([0.5])},
        {"numbers": Ragged.from_rows([[26, 26]]), "moments": Ragged(np.full((2, 3), 2.0), np.array([0, 2]))},
    )
    for shards in [plain, labelled], [labelled, plain]:
        records = Records.concatenate(shards)
        columns = frame_columns(records.take(np.argsort(records.arrays[KEY])))
        assert {name: column.tolist() for name, column in columns.items()} == {
            "gap": [0, 0.5, 0],
            "numbers": [1, 26, 26, 8, 1],
            "moments": [[value] * 3 for value in (0, 2, 2, 0, 0)],
        }
