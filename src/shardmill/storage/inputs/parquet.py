"""One text column of Parquet files, cut by row group."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from shardmill.errors import InputError
from shardmill.ragged import Array, Texts, offsets_of
from shardmill.storage import files
from shardmill.storage.inputs.shards import Piece, Shard
from shardmill.storage.inputs.sources import Source

_TEXT_TYPES = {"string", "large_string", "string_view", "binary", "large_binary", "binary_view"}


def is_parquet(source: Source) -> bool:
    head = source.head()
    # The magic is printable, so a text could begin with it too. What follows it in Parquet is not.
    return head.startswith(b"PAR1") and (head[4:5] < b" " or source.name.endswith(".parquet"))


def is_text_type(kind: Any) -> bool:
    return str(kind.value_type if str(kind).startswith("dictionary") else kind) in _TEXT_TYPES


def require_pyarrow(reason: str) -> None:
    """`reason` is a sentence that says what needs it."""
    try:
        import pyarrow.parquet  # noqa: F401
    except ImportError:
        raise InputError(f"{reason} Install shardmill with its `parquet` extra.") from None


@contextmanager
def arrow_errors_as_bad_input(message: Callable[[Exception], str]) -> Iterator[None]:
    import pyarrow

    try:
        yield
    except (pyarrow.ArrowException, OSError, UnicodeDecodeError) as error:
        # Arrow reports bad data as an OSError, but without the number that real I/O errors have.
        if getattr(error, "errno", None) or isinstance(error, MemoryError):
            raise
        raise InputError(message(error)) from None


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
                shards.append(Shard([], unit="row"))
                room = shard_size
            shards[-1].pieces.append(piece)
            room -= size
    return shards


def stored_groups(source: Source, column: str) -> list[tuple[Piece, int]]:
    with opened(source) as file:
        schema = file.schema_arrow
        if column not in schema.names:
            raise InputError(
                f"{source.name} has no column `{column}`. Its columns are: {', '.join(schema.names)}. "
                "Choose one with --text_key."
            )
        kind = schema.field(column).type
        if not is_text_type(kind):
            raise InputError(
                f"{source.name}: column `{column}` holds {kind}, not text. Choose another with --text_key."
            )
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


def where_in(shard: Shard, row: int) -> str:
    """File and row, for an error message."""
    firsts = offsets_of([piece.rows for piece in shard.pieces])
    number = int(np.searchsorted(firsts, row, side="right")) - 1
    piece, within = shard.pieces[number], row - firsts[number] + 1
    if piece.source.was_arrow:
        with opened(piece.source) as file:
            rows_before = sum(file.metadata.row_group(group).num_rows for group in range(piece.row_group))
        return f"{piece.source.name}, row {rows_before + within}"
    group, rows_before = piece.copied_from or (piece.row_group, 0)
    return f"{piece.source.name}, row {rows_before + within} of row group {group + 1}"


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
