"""Parquet files with a row per item, and a list of int32 in each column, as the datasets library loads them."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from shardmill.ragged import Ragged

# A reader holds a whole row group to get at one row.
_TOKENS_PER_ROW_GROUP = 1 << 19


def write_token_parquet(path: Path, columns: Mapping[str, Ragged]) -> None:
    import pyarrow.parquet

    table = pyarrow.table(
        {
            name: pyarrow.ListArray.from_arrays(
                column.offsets.astype(np.int32), column.values.astype(np.int32, copy=False)
            )
            for name, column in columns.items()
        }
    )
    ids = columns["input_ids"]
    rows_per_group = max(1, _TOKENS_PER_ROW_GROUP * len(ids) // max(1, len(ids.values)))
    pyarrow.parquet.write_table(
        table, path, row_group_size=rows_per_group, use_dictionary=False, write_statistics=False
    )
