"""Parquet files with a row per item, and a list of int32 in each column, as the datasets library loads them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from shardmill.errors import InputError, arrow_errors_as_bad_input, require_pyarrow
from shardmill.formats.tokens.base import Items, TokenFormat
from shardmill.options.corpus import CorpusOptions
from shardmill.ragged import Array, Ragged, offsets_of
from shardmill.storage import files

_COLUMNS = ("input_ids", "labels", "position_ids")
_IN_PLACE = ("input_ids", "labels")
# pyarrow's own limit.
_ROWS_PER_PAGE = 20_000
# Most readers hold a whole row group to get at one row.
_TOKENS_PER_ROW_GROUP = 1 << 19


class Parquet(TokenFormat):
    """train/*.parquet, for the datasets library and the trainers of transformers. It needs the `parquet` extra."""

    suffix = ".parquet"
    joins_parts = False
    stores_labels = True

    def check(self, options: CorpusOptions, warnings: list[str]) -> None:
        require_pyarrow("--format parquet needs pyarrow.")

    def write(self, stream: IO[bytes], items: Items) -> None:
        ids = items.ids
        columns = {"input_ids": ids} if items.labels is None else {"input_ids": ids, "labels": items.labels}
        if items.piece_lengths is not None:
            lengths = items.piece_lengths.values
            starts = np.repeat(offsets_of(lengths)[:-1].astype(np.int32), lengths)
            columns["position_ids"] = Ragged(np.arange(len(starts), dtype=np.int32) - starts, ids.offsets)
            # TRL's SFTTrainer discards the positions, and makes its own from these.
            columns["seq_lengths"] = items.piece_lengths
        write_columns(stream, columns)

    def open(self, urls: Sequence[str]) -> "ParquetItems":
        return ParquetItems(urls)


def write_columns(target: IO[bytes] | Path, columns: Mapping[str, Ragged]) -> None:
    import pyarrow.parquet

    lists = {
        name: pyarrow.ListArray.from_arrays(column.offsets.astype(np.int32), column.values.astype(np.int32, copy=False))
        for name, column in columns.items()
    }
    ids = columns["input_ids"]
    rows_per_group = min(_ROWS_PER_PAGE, max(1, _TOKENS_PER_ROW_GROUP * len(ids) // max(1, len(ids.values))))
    pyarrow.parquet.write_table(
        pyarrow.table(lists),
        target,
        row_group_size=rows_per_group,
        use_dictionary=False,
        write_statistics=False,
        # One uncompressed page per group, so that a loader can read one item without decoding the others.
        compression={f"{name}.list.element": "none" if name in _IN_PLACE else "snappy" for name in columns},
        data_page_size=1 << 30,
    )


class _Layout(NamedTuple):
    """Where the items of a row group lie in its file."""

    # For each column, the byte at which its values start.
    starts: dict[str, int]
    offsets: Array
    # For packed items, the tokens of the group at which a piece of a document starts.
    pieces: Array | None


class ParquetItems:
    """The rows of several files, in order. It keeps the row group that it decoded last, and no open file.

    Once it has seen that a group's values lie in the file as they are, it reads the group's items from there.
    """

    def __init__(self, urls: Sequence[str], has_label_per_token: bool = True) -> None:
        self._urls, self._has_label_per_token = list(urls), has_label_per_token
        groups = [
            (file, number, rows, tokens)
            for file, sizes in enumerate(files.in_threads(_group_sizes, self._urls))
            for number, (rows, tokens) in enumerate(sizes)
        ]
        table = np.array(groups, np.int64).reshape(-1, 4)
        # For each row group, the number of its file and its own number there.
        self._places = table[:, :2]
        self._first_items, self._first_tokens = offsets_of(table[:, 2]), offsets_of(table[:, 3])
        self._last_read: tuple[int, dict[str, Ragged]] = (-1, {})
        self._layouts: dict[int, _Layout | None] = {}
        # Called with the number of a file, each time that it is opened for a row group.
        self.before_reading: Callable[[int], None] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_last_read": (-1, {}), "_layouts": {}}

    def __len__(self) -> int:
        return int(self._first_items[-1])

    def __getitem__(self, item: int) -> dict[str, Array]:
        item = range(len(self))[item]
        group = int(self._first_items.searchsorted(item, "right")) - 1
        row = item - int(self._first_items[group])
        if group == self._last_read[0] or not (layout := self._layouts.get(group)):
            columns = self._group(group)
            if group not in self._layouts and self._has_label_per_token:
                file, number = self._places[group].tolist()
                self._layouts[group] = _layout_of(self._urls[file], number, columns)
            return {name: column[row] for name, column in columns.items()}
        file, (first, stop) = int(self._places[group, 0]), layout.offsets[row : row + 2].tolist()
        if self.before_reading:
            self.before_reading(file)
        found = {name: _values(self._urls[file], start, first, stop) for name, start in layout.starts.items()}
        if layout.pieces is not None:
            found["position_ids"] = _positions(layout.pieces, first, stop)
        return found

    @property
    def token_count(self) -> int:
        return int(self._first_tokens[-1])

    def span(self, first: int, last: int) -> dict[str, Array]:
        """A range of the concatenated items, which is not empty."""
        starts = self._first_tokens
        runs = [
            {
                name: column.values[max(0, first - starts[group]) : last - starts[group]]
                for name, column in self._group(group).items()
            }
            for group in range(int(starts.searchsorted(first, "right")) - 1, int(starts.searchsorted(last)))
        ]
        return {name: np.concatenate([run[name] for run in runs]) for name in runs[0]}

    def check(self) -> None:
        for group in range(len(self._places)):
            self._group(group)

    def _group(self, group: int) -> dict[str, Ragged]:
        held, columns = self._last_read
        if held != group:
            file, number = self._places[group].tolist()
            if self.before_reading:
                self.before_reading(file)
            columns = _read_group(self._urls[file], number, self._has_label_per_token)
            ids = columns["input_ids"]
            stated = [int(firsts[group + 1] - firsts[group]) for firsts in (self._first_items, self._first_tokens)]
            if [len(ids), len(ids.values)] != stated:
                raise InputError(
                    f"{self._urls[file]}: row group {number} does not have the size given in its metadata."
                )
            self._last_read = group, columns
        return columns


def _layout_of(url: str, number: int, columns: Mapping[str, Ragged]) -> _Layout | None:
    """None unless reading in place gives just what pyarrow has decoded, as it does not for a compressed file."""
    count, starts = len(columns["input_ids"].values), {}
    with _opened(url) as file:
        group = file.metadata.row_group(number)
        for chunk in map(group.column, range(group.num_columns)):
            if (name := chunk.path_in_schema.partition(".")[0]) in _IN_PLACE:
                # The values are the last bytes of a page.
                starts[name] = chunk.data_page_offset + chunk.total_compressed_size - 4 * count
                if chunk.compression != "UNCOMPRESSED" or starts[name] < chunk.data_page_offset:
                    return None
    if not all(np.array_equal(_values(url, start, 0, count), columns[name].values) for name, start in starts.items()):
        return None
    offsets, pieces = columns["input_ids"].offsets.copy(), None
    if positions := columns.get("position_ids"):
        pieces = np.union1d(np.flatnonzero(positions.values == 0), offsets).astype(np.int32)
        if not np.array_equal(_positions(pieces, 0, count), positions.values):
            return None
    return _Layout(starts, offsets, pieces)


def _values(url: str, start: int, first: int, stop: int) -> Array:
    return np.frombuffer(files.read_range(url, start + 4 * first, start + 4 * stop), "<i4")


def _positions(pieces: Array, first: int, stop: int) -> Array:
    edges = pieces[pieces.searchsorted(first) : pieces.searchsorted(stop) + 1]
    positions: Array = np.arange(first, stop, dtype=np.int32) - edges[:-1].repeat(edges[1:] - edges[:-1])
    return positions


def _group_sizes(url: str) -> list[tuple[int, int]]:
    """The rows and the tokens of each row group, from the footer alone."""
    with _opened(url) as file:
        paths = [file.schema.column(number).path for number in range(len(file.schema))]
        column = next((number for number, path in enumerate(paths) if path.startswith("input_ids.")), None)
        if column is None:
            raise InputError(f"{url} has no list column named input_ids.")
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        return [(group.num_rows, group.column(column).num_values) for group in groups]


def _read_group(url: str, number: int, has_label_per_token: bool) -> dict[str, Ragged]:
    with _opened(url) as file:
        names = [name for name in _COLUMNS if name in file.schema_arrow.names]
        # Arrow's threads do not survive the fork of a loader's worker.
        table = file.read_row_group(number, columns=names, use_threads=False)
        lists = {name: table[name].combine_chunks() for name in names}
        columns = {name: Ragged(each.values.to_numpy(), each.offsets.to_numpy()) for name, each in lists.items()}
    for name, column in columns.items():
        if has_label_per_token and not np.array_equal(column.offsets, columns["input_ids"].offsets):
            raise InputError(f"{url}: {name} does not have one value for each token of input_ids.")
    return columns


@contextmanager
def _opened(url: str) -> Iterator[Any]:
    require_pyarrow(f"{url} is Parquet.")
    import pyarrow.parquet

    def unreadable(error: Exception) -> str:
        return f"{url} is not a readable Parquet file ({error}). Run the flow again."

    with arrow_errors_as_bad_input(unreadable):
        try:
            with files.open_stream(url, read_ahead=False) as stream:
                yield pyarrow.parquet.ParquetFile(stream, pre_buffer=False)
        except FileNotFoundError:
            raise InputError(f"{url} is missing.") from None
