"""The documents of a shard of JSONL, plain text or Parquet."""

import json
from codecs import BOM_UTF8
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import orjson

from shardmill.errors import InputError
from shardmill.ragged import Array, Texts, offsets_of
from shardmill.storage.inputs.compression import plain_name
from shardmill.storage.inputs.lines import Lines, not_utf8, split_lines, stripped
from shardmill.storage.inputs.parquet import read_column
from shardmill.storage.inputs.shards import Shard
from shardmill.storage.inputs.sources import Source

Kind = Literal["jsonl", "text", "parquet"]
_SKIP = "Mend it, or pass --on_error skip."


@dataclass(frozen=True)
class Documents:
    texts: Texts
    rows: Array  # of each text in the shard
    broken: list[tuple[int, str]]  # the row and reason of each record that was skipped


class _Broken(Exception):
    def __init__(self, reason: str, cause: str) -> None:
        super().__init__(cause)
        self.reason = reason


@dataclass
class _Faults:
    where: Callable[[int], str]
    skip: bool
    broken: list[tuple[int, str]] = field(default_factory=list)

    def add(self, row: int, fault: _Broken) -> None:
        if not self.skip:
            raise InputError(f"{self.where(row)}: {fault}") from None
        self.broken.append((row, fault.reason))


def kind_of(source: Source, chosen: str) -> Kind:
    """For a file of text. A mistaken kind would be tokenized in silence, so a doubtful one is refused."""
    suffix = plain_name(source.name).rpartition(".")[2].lower()
    head = source.head().lstrip()
    opens_record = head.startswith(b"{") and head[1:].lstrip().startswith(b'"')
    opens_array = head.startswith(b"[") and head[1:].lstrip().startswith(b"{")
    if chosen == "text":
        return "text"
    if chosen == "jsonl" or suffix in ("jsonl", "ndjson", "json") or opens_record or opens_array:
        if opens_array or (head.startswith(b"[") and suffix == "json"):
            raise InputError(
                f"{source.name} is a JSON array, not JSONL. Write one object a line, as `jq -c '.[]'` does."
            )
        return "jsonl"
    if suffix in ("csv", "tsv", "arrow", "parquet"):
        raise InputError(
            f"{source.name} is not JSONL, valid Parquet or plain text. To take each line as a document, "
            "pass --input_format text."
        )
    return "text"


def read_documents(shard: Shard, kind: Kind, text_key: str, skip: bool) -> Documents:
    if kind == "parquet":
        return _from_parquet(shard, text_key, skip)
    lines = split_lines(shard)
    faults = _Faults(lines.where, skip)
    return _from_jsonl(lines, text_key, faults) if kind == "jsonl" else _from_text(lines, faults)


def _from_jsonl(lines: Lines, key: str, faults: _Faults) -> Documents:
    data, texts, rows = memoryview(lines.texts.data), [], []
    for row, (start, stop) in enumerate(zip(lines.texts.starts.tolist(), lines.texts.stops.tolist(), strict=True)):
        try:
            text = orjson.loads(data[start:stop])[key].encode()
        except (ValueError, LookupError, TypeError, AttributeError):
            try:
                text = _text_of(bytes(data[start:stop]), key)
            except _Broken as fault:
                faults.add(row, fault)
                continue
        if text is not None:
            texts.append(text)
            rows.append(row)
    offsets = offsets_of([len(text) for text in texts])
    return Documents(Texts(b"".join(texts), offsets[:-1], offsets[1:]), np.array(rows, np.int64), faults.broken)


def _text_of(line: bytes, key: str) -> bytes | None:
    """The slow way, which also takes NaN and raw control characters, and explains a fault. None for a blank line."""
    decoded = _decoded(line).removeprefix("\ufeff").strip()
    if not decoded:
        return None
    try:
        record = json.loads(decoded, parse_int=float, strict=False)
    except json.JSONDecodeError as error:
        hint = "JSONL has one whole object a line. " if decoded == "{" else ""
        raise _Broken("malformed", f"not valid JSON at column {error.colno}: {error.msg}. {hint}{_SKIP}") from None
    except RecursionError:
        raise _Broken("malformed", f"the JSON is nested too deeply. {_SKIP}") from None
    if not isinstance(record, dict):
        raise _Broken("malformed", f"not a JSON object. {_SKIP}")
    if not isinstance(text := record.get(key), str):
        fault = "missing" if key not in record else "null" if text is None else "not a string"
        fields = ", ".join(name[:40] for name in list(record)[:30])
        raise _Broken("no_text", f"`{key}` is {fault}. The fields are: {fields}. Use --text_key, or --on_error skip.")
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        raise _Broken("lone_surrogate", f"the text has a lone surrogate, {text[error.start]!a}. {_SKIP}") from None


def _decoded(data: bytes, explain: Callable[[int], str] = not_utf8) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        raise _Broken("not_utf8", explain(data[error.start])) from None


def _valid_rows(
    texts: Texts, faults: _Faults, nulls: Array | None = None, explain: Callable[[int], str] = not_utf8
) -> Array:
    keep = np.ones(len(texts), bool)
    for row, (start, stop) in enumerate(zip(texts.starts.tolist(), texts.stops.tolist(), strict=True)):
        try:
            if nulls is not None and nulls[row]:
                raise _Broken("no_text", f"the text is null. {_SKIP}")
            _decoded(texts.data[start:stop], explain)
        except _Broken as fault:
            faults.add(row, fault)
            keep[row] = False
    return np.flatnonzero(keep)


def _from_text(lines: Lines, faults: _Faults) -> Documents:
    """A line is a document as it stands, less its line end and any byte-order mark. Whitespace alone is empty."""
    rows = np.arange(len(lines.texts)) if lines.first_bad_byte() is None else _valid_rows(lines.texts, faults)
    texts = lines.texts.take(rows)
    view = np.frombuffer(texts.data, np.uint8)
    # Files that were joined end to end leave their marks at the starts of lines.
    marked = np.all([view.take(texts.starts + at, mode="clip") == byte for at, byte in enumerate(BOM_UTF8)], axis=0)
    starts = texts.starts + len(BOM_UTF8) * marked
    stops = texts.stops - (view[texts.stops - 1] == ord("\r"))
    stops = np.where(stripped(Texts(texts.data, starts, stops)).lengths > 0, stops, starts)
    return Documents(Texts(texts.data, starts, stops), rows, faults.broken)


def _from_parquet(shard: Shard, column: str, skip: bool) -> Documents:
    def where(row: int) -> str:
        firsts = offsets_of([piece.rows for piece in shard.pieces])
        number = int(np.searchsorted(firsts, row, side="right")) - 1
        piece = shard.pieces[number]
        group, rows_before = piece.copied_from or (piece.row_group, 0)
        return f"{piece.source.name}, row {rows_before + row - firsts[number] + 1} of row group {group + 1}"

    texts, nulls = read_column(shard, column)
    faults = _Faults(where, skip)
    # --encoding does not apply to Parquet.
    rows = _valid_rows(texts, faults, nulls, explain=lambda byte: f"byte 0x{byte:02x} is not UTF-8. {_SKIP}")
    return Documents(texts.take(rows), rows, faults.broken)
