import numpy as np

from shardmill.arrange.exchange import KEY
from shardmill.arrange.records import Records
from shardmill.atoms.order import frame_columns
from shardmill.ragged import Ragged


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
