"""Arrow files, as `save_to_disk` of datasets writes them. Each is read through a Parquet copy in the cache."""

import io
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import IO, Any

from shardmill.errors import arrow_errors_as_bad_input, require_pyarrow
from shardmill.readers.text.parquet import Parquet
from shardmill.readers.text.row_groups import COPY_SETTINGS, damaged, opened
from shardmill.storage import files
from shardmill.storage.cache import Cache
from shardmill.storage.inputs.shards import Piece
from shardmill.storage.inputs.sources import Source, converted
from shardmill.storage.inputs.unpacking import ARROW_MAGICS

_VERSION = 2
_GROUP_BYTES = 4 << 20
_END_MARK = b"\xff\xff\xff\xff\0\0\0\0"


class Arrow(Parquet):
    """Arrow's file and stream formats, as `datasets` saves them. Needs the `parquet` extra."""

    def recognises(self, source: Source) -> bool:
        return source.head().startswith(ARROW_MAGICS)

    def prepared(self, source: Source, cache: Cache) -> Source:
        require_pyarrow(f"{source.name} is Arrow.")
        return converted(source, cache, f"arrow {_VERSION}", partial(_copy, source))

    def row_name(self, piece: Piece, row: int) -> str:
        """The row groups of the copy mean nothing to the user."""
        with opened(piece.source) as file:
            return f"row {row + sum(file.metadata.row_group(group).num_rows for group in range(piece.row_group))}"


def _copy(source: Source, target: Path) -> None:
    import pyarrow.parquet

    is_stream = not source.head().startswith(b"ARROW1")
    with arrow_errors_as_bad_input(partial(damaged, source, "Arrow")), files.open_stream(source.url) as stream:
        whole_schema, batches = _batches(stream, is_stream)
        kept = [number for number, field in enumerate(whole_schema) if _fits_parquet(field)]
        schema = pyarrow.schema([whole_schema.field(number) for number in kept])
        with pyarrow.parquet.ParquetWriter(target, schema, **COPY_SETTINGS) as writer:
            for group in _groups(batch.select(kept) for batch in batches):
                writer.write_table(pyarrow.Table.from_batches(group, schema))
        # Arrow stops silently after the last whole batch of an unfinished stream, and at the first end mark.
        if is_stream and (stream.read(1) or source.read(source.size - len(_END_MARK), source.size) != _END_MARK):
            raise OSError("its end-of-stream marker is missing or misplaced")


def _batches(stream: IO[bytes], is_stream: bool) -> tuple[Any, Iterator[Any]]:
    import pyarrow.ipc

    if is_stream:
        reader = pyarrow.ipc.open_stream(stream)
        return reader.schema, iter(reader)
    file = pyarrow.ipc.open_file(stream)
    return file.schema, map(file.get_batch, range(file.num_record_batches))


def _fits_parquet(field: Any) -> bool:
    """A union or an empty struct does not. Neither is text, so it must not keep the other columns from being read."""
    import pyarrow.parquet

    try:
        pyarrow.parquet.ParquetWriter(io.BytesIO(), pyarrow.schema([field])).close()
    except pyarrow.ArrowNotImplementedError:
        return False
    return True


def _groups(batches: Iterator[Any]) -> Iterator[list[Any]]:
    """Small batches are joined, and large ones are split."""
    group, size = [], 0
    for batch in batches:
        # The format has no checksums, and Arrow would follow a damaged offset out of its buffer.
        batch.validate(full=True)
        step = max(1, _GROUP_BYTES * len(batch) // (batch.nbytes + 1))
        for start in range(0, len(batch), step):
            group.append(batch.slice(start, step))
            size += group[-1].nbytes
            if size >= _GROUP_BYTES // 2:
                yield group
                group, size = [], 0
    if group:
        yield group
