"""One text column of Parquet files, cut by row group."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from shardmill.errors import InputError
from shardmill.ragged import Array, Texts
from shardmill.storage import files
from shardmill.storage.inputs.shards import Piece, Shard
from shardmill.storage.inputs.sources import Source

_TEXT_TYPES = {"string", "large_string", "string_view", "binary", "large_binary", "binary_view"}


def is_parquet(source: Source) -> bool:
    head = source.head()
    # The magic is printable, so a text could begin with it too. What follows it in Parquet is not.
    return head.startswith(b"PAR1") and (head[4:5] < b" " or source.name.endswith(".parquet"))


@contextmanager
def _opened(source: Source) -> Iterator[Any]:
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise InputError(f"{source.name} is Parquet. Install shardmill with its `parquet` extra.") from None
    try:
        with files.open_stream(source.url) as stream:
            yield pyarrow.parquet.ParquetFile(stream, page_checksum_verification=True)
    except (pyarrow.ArrowInvalid, OSError) as error:
        # Arrow reports bad data as an OSError, but without the number that real I/O errors have.
        if getattr(error, "errno", None):
            raise
        raise InputError(
            f"{source.name}: the Parquet file is cut short or damaged ({error}). Fetch it again."
        ) from None
    finally:
        source.file.check_unchanged()


def cut_parquet(sources: Sequence[Source], column: str, shard_size: int) -> list[Shard]:
    """A piece is the column's stored bytes in one row group, which are what its cache key digests."""
    shards: list[Shard] = []
    room = 0
    for groups in files.in_threads(lambda source: _row_groups(source, column), sources):
        if sum(size for _, size in groups) > room:
            room = 0
        for piece, size in groups:
            if size > room or not shards:
                shards.append(Shard([], unit="row"))
                room = shard_size
            shards[-1].pieces.append(piece)
            room -= size
    return shards


def _row_groups(source: Source, column: str) -> list[tuple[Piece, int]]:
    with _opened(source) as file:
        schema = file.schema_arrow
        if column not in schema.names:
            raise InputError(
                f"{source.name} has no column `{column}`. Its columns are: {', '.join(schema.names)}. "
                "Choose one with --text_key."
            )
        kind = schema.field(column).type
        if str(kind.value_type if str(kind).startswith("dictionary") else kind) not in _TEXT_TYPES:
            raise InputError(
                f"{source.name}: column `{column}` holds {kind}, not text. Choose another with --text_key."
            )
        leaf = [each.path for each in file.schema].index(column)
        groups = []
        for number in range(file.num_row_groups):
            group = file.metadata.row_group(number)
            chunk = group.column(leaf)
            start = min(chunk.dictionary_page_offset or chunk.data_page_offset, chunk.data_page_offset)
            if group.num_rows:
                piece = Piece(
                    source, start=start, stop=start + chunk.total_compressed_size, row_group=number, rows=group.num_rows
                )
                groups.append((piece, chunk.total_uncompressed_size))
        return groups


def read_column(shard: Shard, column: str) -> tuple[Texts, Array]:
    """The column's bytes, unchecked, and a mask of its nulls."""
    chunks = []
    for source in dict.fromkeys(piece.source for piece in shard.pieces):
        with _opened(source) as file:
            groups = [piece.row_group for piece in shard.pieces if piece.source == source]
            table = file.read_row_groups(groups, columns=[column], use_threads=False)
            chunks += [chunk.cast("large_binary") for chunk in table[column].chunks]
    import pyarrow

    values = pyarrow.concat_arrays(chunks)
    _, offset_buffer, data = values.buffers()
    offsets = np.frombuffer(offset_buffer, np.int64, len(values) + 1, 8 * values.offset)
    nulls = values.is_null().to_numpy(zero_copy_only=False)
    return Texts(data.to_pybytes() if data else b"", offsets[:-1].copy(), offsets[1:].copy()), nulls
