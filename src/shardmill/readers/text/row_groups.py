"""Opening Parquet files, and sizing their row groups by their text, which the stored size does not tell."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from shardmill.errors import arrow_errors_as_bad_input, require_pyarrow
from shardmill.ragged import Array, Texts, offsets_of
from shardmill.storage import files
from shardmill.storage.cache import Cache, key_of
from shardmill.storage.inputs.shards import Piece, Shard
from shardmill.storage.inputs.sources import Source, converted

COPY_SETTINGS = {"use_dictionary": False, "write_statistics": False, "write_page_checksum": True}
_TEXT_TYPES = {"string", "large_string", "string_view", "binary", "large_binary", "binary_view"}

_VERSION = 1
# A group this small is never split, whatever the shard size.
_SMALL_GROUP = 64 << 10
# As in Parquet's plain encoding, so that empty rows count too.
_BYTES_PER_ROW = 4
_BATCH_ROWS = 256
_BATCH_ROWS_OF_UNKNOWN_LENGTH = 16
_BATCH_ROWS_OF_INDICES = 1 << 16


def is_text_type(kind: Any) -> bool:
    return str(kind.value_type if str(kind).startswith("dictionary") else kind) in _TEXT_TYPES


def damaged(source: Source, kind: str, error: Exception) -> str:
    return f"{source.name}: the {kind} file is truncated or damaged ({error}). Download it again."


@contextmanager
def opened(source: Source, **settings: Any) -> Iterator[Any]:
    require_pyarrow(f"{source.name} is Parquet.")
    import pyarrow.parquet

    try:
        with arrow_errors_as_bad_input(partial(damaged, source, "Parquet")), files.open_stream(source.url) as stream:
            # With a buffer, Arrow holds a page of a column at a time, and not all of a group's.
            yield pyarrow.parquet.ParquetFile(
                stream, page_checksum_verification=True, buffer_size=1 << 20, pre_buffer=False, **settings
            )
    finally:
        source.file.check_unchanged()


def check_rows(found: int, stated: int) -> None:
    """For use within `opened`. Arrow skips a page whose type it does not know, and returns fewer rows."""
    if found != stated:
        raise OSError(f"it has {found:,} rows, but its metadata says {stated:,}")


def shards_of_groups(groups_by_file: Sequence[list[tuple[Piece, int]]], shard_size: int) -> list[Shard]:
    """A piece is the column's stored bytes in one row group, which are what its cache key digests."""
    shards: list[Shard] = []
    room = 0
    for groups in groups_by_file:
        if sum(size for _, size in groups) > room:
            room = 0
        for piece, size in groups:
            if size > room or not shards:
                shards.append(Shard([]))
                room = shard_size
            shards[-1].pieces.append(piece)
            room -= size
    return shards


def stored_groups(source: Source, column: str) -> list[tuple[Piece, int]]:
    with opened(source) as file:
        groups = []
        for number, chunk in column_chunks(file, column):
            start = min(chunk.dictionary_page_offset or chunk.data_page_offset, chunk.data_page_offset)
            stop = start + chunk.total_compressed_size
            if not 0 <= start < stop <= source.size:
                raise OSError("a row group lies outside it")
            piece = Piece(source, start=start, stop=stop, row_group=number, rows=chunk.num_values)
            groups.append((piece, chunk.total_uncompressed_size))
        check_rows(sum(piece.rows for piece, _ in groups), stated=file.metadata.num_rows)
        return groups


def column_chunks(file: Any, column: str) -> Iterator[tuple[int, Any]]:
    """The number of each group that has rows, and what the footer says of the column there."""
    leaf = [each.path for each in file.schema].index(column)
    for number in range(file.num_row_groups):
        group = file.metadata.row_group(number)
        if group.num_rows:
            check_rows(group.column(leaf).num_values, stated=group.num_rows)
            yield number, group.column(leaf)


def read_column(shard: Shard, column: str) -> tuple[Texts, Array]:
    """The column's bytes, unchecked, and a mask of its nulls."""
    chunks = []
    for source in dict.fromkeys(piece.source for piece in shard.pieces):
        with opened(source) as file:
            pieces = [piece for piece in shard.pieces if piece.source == source]
            table = file.read_row_groups([piece.row_group for piece in pieces], columns=[column], use_threads=False)
            check_rows(len(table), stated=sum(piece.rows for piece in pieces))
            chunks += [chunk.cast("large_binary") for chunk in table[column].chunks]
    import pyarrow

    values = pyarrow.concat_arrays(chunks)
    _, offset_buffer, data = values.buffers()
    offsets = np.frombuffer(offset_buffer, np.int64, len(values) + 1, 8 * values.offset)
    nulls = values.is_null().to_numpy(zero_copy_only=False)
    return Texts(data.to_pybytes() if data else b"", offsets[:-1].copy(), offsets[1:].copy()), nulls


def sized_groups(column: str, shard_size: int, cache: Cache, source: Source) -> list[tuple[Piece, int]]:
    """Each group with the size of its text.

    Arrow reads a group only from its start. So if one is larger than a shard, the column is copied into the
    cache once, in groups that fit.
    """
    limit = max(shard_size, _SMALL_GROUP)
    pieces = [piece for piece, _ in stored_groups(source, column)]
    key = key_of(_VERSION, source, column, limit)
    sizes = cache.fetch("groups", key, lambda _: {"sizes": _sizes_within(source, column, limit)}).facts["sizes"]
    if sizes is not None:
        return list(zip(pieces, sizes, strict=True))
    copy = converted(source, cache, f"regroup {_VERSION} {limit} {column}", partial(_regroup, source, column, limit))
    first_rows, row, groups = offsets_of([piece.rows for piece in pieces]), 0, []
    for piece, size in stored_groups(copy, column):
        number = int(np.searchsorted(first_rows, row, side="right")) - 1
        groups.append((replace(piece, copied_from=(pieces[number].row_group, row - int(first_rows[number]))), size))
        row += piece.rows
    return groups


def _sizes_within(source: Source, column: str, limit: int) -> list[int] | None:
    """None as soon as a group proves larger than the limit."""
    sizes = []
    with opened(source) as file:
        for number, chunk in column_chunks(file, column):
            size = chunk.total_uncompressed_size
            if size <= limit and (_has_dictionary(chunk) or _shares_prefixes(chunk)):
                size = 0
                for _, row_sizes in _batches(source, file, column, number, chunk, limit):
                    size += int(row_sizes.sum())
                    if size > limit:
                        break
            if size > limit:
                return None
            sizes.append(size)
    return sizes


def _regroup(source: Source, column: str, limit: int, target: Path) -> None:
    import pyarrow.parquet

    schema = pyarrow.schema({column: pyarrow.large_binary()})
    with opened(source) as file, pyarrow.parquet.ParquetWriter(target, schema, **COPY_SETTINGS) as writer:
        for number, chunk in column_chunks(file, column):
            for arrays in _in_groups(_batches(source, file, column, number, chunk, limit), limit):
                writer.write_table(pyarrow.table({column: pyarrow.chunked_array(arrays)}))


def _in_groups(batches: Iterator[tuple[Any, Array]], limit: int) -> Iterator[list[Any]]:
    """Consecutive rows. A group ends with the row that fills it."""
    group, room = [], limit
    for values, row_sizes in batches:
        offsets, row = offsets_of(row_sizes), 0
        while row < len(values):
            stop = min(len(values), int(np.searchsorted(offsets, offsets[row] + room)))
            rows = values[row:stop]
            group.append((rows.dictionary_decode() if _is_indices(rows.type) else rows).cast("large_binary"))
            room, row = room - int(offsets[stop] - offsets[row]), stop
            if room <= 0:
                yield group
                group, room = [], limit
    if group:
        yield group


def _batches(
    source: Source, file: Any, column: str, number: int, chunk: Any, limit: int
) -> Iterator[tuple[Any, Array]]:
    """A group's values, a few at a time, with the size of each."""
    batch_size, rows = _batch_rows(source, file, column, number, chunk, limit), 0
    for batch in file.iter_batches(batch_size, row_groups=[number], columns=[column], use_threads=False):
        rows += len(batch)
        yield batch[column], _lengths(batch[column]) + _BYTES_PER_ROW
    check_rows(rows, stated=chunk.num_values)


def _batch_rows(source: Source, file: Any, column: str, number: int, chunk: Any, limit: int) -> int:
    if _is_indices(file.schema_arrow.field(column).type):
        return _BATCH_ROWS_OF_INDICES
    if _shares_prefixes(chunk):
        return _BATCH_ROWS_OF_UNKNOWN_LENGTH
    length = chunk.total_uncompressed_size // chunk.num_values
    if _has_dictionary(chunk) and "DELTA_LENGTH_BYTE_ARRAY" not in chunk.encodings:
        # Read as indices, the first row brings the whole dictionary with it.
        with opened(source, metadata=file.metadata, read_dictionary=[column]) as indexed:
            first = next(indexed.iter_batches(1, row_groups=[number], columns=[column], use_threads=False), None)
            if first is not None:
                length = max(length, _lengths(first[column].dictionary).max(initial=0))
    return int(np.clip(limit // (length + 1), 1, _BATCH_ROWS))


def _lengths(values: Any) -> Array:
    import pyarrow.compute

    is_indices = _is_indices(values.type)
    lengths = pyarrow.compute.binary_length((values.dictionary if is_indices else values).cast("large_binary"))
    return np.asarray((lengths.take(values.indices) if is_indices else lengths).fill_null(0))


def _is_indices(kind: Any) -> bool:
    return str(kind).startswith("dictionary")


def _has_dictionary(chunk: Any) -> bool:
    return any(encoding.endswith("DICTIONARY") for encoding in chunk.encodings)


def _shares_prefixes(chunk: Any) -> bool:
    return "DELTA_BYTE_ARRAY" in chunk.encodings
