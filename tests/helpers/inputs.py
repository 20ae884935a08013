"""Input files in each format, and ways to open them without a flow."""

import csv
import io
import json

import pyarrow
import pyarrow.ipc
import pyarrow.parquet

from shardmill.storage.inputs.finding import expansion_of
from shardmill.storage.inputs.sources import open_text


def expand(pattern):
    return expansion_of(pattern, is_ours=lambda url: False).files


def open_texts(pattern, cache):
    return [open_text("utf-8", cache, file) for file in expand(str(pattern))]


def table(rows, **dialect):
    stream = io.StringIO()
    csv.writer(stream, **dialect).writerows(rows)
    return stream.getvalue().encode()


def jsonl(records):
    return "".join(f"{json.dumps(record)}\n" for record in records).encode()


def parquet(records, schema=None):
    stream = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records, schema), stream, row_group_size=3)
    return stream.getvalue()


def arrow(records, new=pyarrow.ipc.new_stream):
    stream, rows = io.BytesIO(), pyarrow.Table.from_pylist(records)
    with new(stream, rows.schema) as writer:
        writer.write_table(rows, max_chunksize=3)
    return stream.getvalue()


def saved(path, data):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(data)
    return path
