"""The documents of a shard of JSONL, plain text, Parquet or a table."""

from codecs import BOM_UTF8
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np
import orjson

from shardmill.corpus.scripts import Script
from shardmill.ragged import Array, Texts, offsets_of
from shardmill.storage.inputs.broken import SKIP, BrokenRecord, Faults, decoded, not_utf8_in_binary
from shardmill.storage.inputs.fields import Fields, faults_in
from shardmill.storage.inputs.json_fields import json_texts
from shardmill.storage.inputs.keys import Keys
from shardmill.storage.inputs.lines import Lines, not_utf8, split_lines, stripped
from shardmill.storage.inputs.parquet import read_column, where_in
from shardmill.storage.inputs.shards import Shard

Kind = Literal["jsonl", "text", "parquet"] | Fields | Script


@dataclass(frozen=True)
class Documents:
    texts: Texts
    rows: Array  # of each text in the shard
    broken: list[tuple[int, str]]  # the row and reason of each record that was skipped
    # For a `Script`: the texts to tokenize one by one, and where each document's begin and end among them.
    sentences: tuple[Texts, Array] | None = None


def text_keys(text_key: str) -> Keys:
    return Keys((text_key,), "--text_key", joins_lists=True)


def read_documents(shard: Shard, kind: Kind, text_key: str, skip: bool) -> Documents:
    if kind == "parquet":
        return _from_parquet(shard, text_key, skip)
    lines = split_lines(shard)
    faults = faults_in(lines, skip)
    if kind == "text":
        return _from_text(lines, faults)
    if isinstance(kind, Script):
        return _as_script_reads(lines, text_keys(text_key), kind, faults)
    if kind == "jsonl" and "." not in text_key:
        return _from_jsonl(lines, text_key, faults)
    fields = kind if isinstance(kind, Fields) else Fields(text_keys(text_key))
    texts = {row: text for row, (text,) in fields.read(lines, faults)}
    return joined_documents(list(texts.values()), list(texts), faults)


def _from_jsonl(lines: Lines, key: str, faults: Faults) -> Documents:
    """A top-level string is taken at once. Any other line goes the general way, which also explains a fault."""
    data, texts, rows, keys = memoryview(lines.texts.data), [], [], text_keys(key)
    for row, (start, stop) in enumerate(zip(lines.texts.starts.tolist(), lines.texts.stops.tolist(), strict=True)):
        try:
            texts.append(orjson.loads(data[start:stop])[key].encode())
        except (ValueError, LookupError, TypeError, AttributeError):
            try:
                if not (found := json_texts(keys, bytes(data[start:stop]))):
                    continue
            except BrokenRecord as fault:
                faults.add(row, fault)
                continue
            texts += found
        rows.append(row)
    return joined_documents(texts, rows, faults)


def _as_script_reads(lines: Lines, keys: Keys, script: Script, faults: Faults) -> Documents:
    texts, rows, edges = [], [], [0]
    for row, line in enumerate(lines.texts.as_bytes()):
        try:
            if (found := script.sentences(keys, line)) is not None:
                texts += found
                rows.append(row)
                edges.append(len(texts))
        except BrokenRecord as fault:
            faults.add(row, fault)
    sentences = Texts.from_bytes(texts)
    bounds = offsets_of(sentences.lengths)[edges]
    whole = Texts(sentences.data, bounds[:-1], bounds[1:])
    return Documents(whole, np.array(rows, np.int64), faults.broken, (sentences, np.array(edges, np.int64)))


def joined_documents(texts: list[bytes], rows: list[int], faults: Faults) -> Documents:
    return Documents(Texts.from_bytes(texts), np.array(rows, np.int64), faults.broken)


def _valid_rows(
    texts: Texts, faults: Faults, nulls: Array | None = None, explain: Callable[[int], str] = not_utf8
) -> Array:
    keep = np.ones(len(texts), bool)
    for row, (start, stop) in enumerate(zip(texts.starts.tolist(), texts.stops.tolist(), strict=True)):
        try:
            if nulls is not None and nulls[row]:
                raise BrokenRecord("no_text", f"the text is null. {SKIP}")
            decoded(texts.data[start:stop], explain)
        except BrokenRecord as fault:
            faults.add(row, fault)
            keep[row] = False
    return np.flatnonzero(keep)


def _from_text(lines: Lines, faults: Faults) -> Documents:
    """Each line is a document, without its line end and any byte-order mark. A blank line is an empty one."""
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
    texts, nulls = read_column(shard, column)
    faults = Faults(partial(where_in, shard), skip)
    rows = _valid_rows(texts, faults, nulls, explain=not_utf8_in_binary)
    return Documents(texts.take(rows), rows, faults.broken)
