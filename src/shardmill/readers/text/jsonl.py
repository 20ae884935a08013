"""JSONL, which is read where it lies."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import orjson

from shardmill.ragged import Array, Texts
from shardmill.readers.text.base import (
    SENTENCE_SEPARATOR,
    SKIP,
    BrokenRecord,
    Faults,
    Fields,
    Keys,
    Opened,
    Reader,
    TextBatch,
    decoded,
    field_at,
    some_names,
)
from shardmill.storage.cache import Cache
from shardmill.storage.inputs.lines import split_lines
from shardmill.storage.inputs.shards import Shard
from shardmill.storage.inputs.sources import Source
from shardmill.storage.inputs.unpacking import suffix_of

_SAMPLE_BYTES = 1 << 16
_SAMPLE_LINES = 100
# An object with a key, or an array of strings or such objects. `{}` and `[1, 2]` could well be text.
_JSON_OPENING = re.compile(rb'[\[\s]*[\[{]\s*"')
_RECORD_OPENING = re.compile(rb'\s*(\{\s*"|\[\s*\{)')
_LISTED_DEPTH = 3
_BREAKS = re.compile(rb"[\t\r\n]+")
# The field that holds the languages in the Hugging Face Hub's parallel corpora.
TRANSLATION = "translation."


class Jsonl(Reader):
    """One JSON object per line."""

    suffixes = ("jsonl", "ndjson", "json")
    quotes_lines = True

    def recognises(self, source: Source) -> bool:
        """A sentence may begin with a brace, so among sentences it takes more than that."""
        if self.keys.holds == "document":
            return super().recognises(source) or bool(_RECORD_OPENING.match(source.head()))
        if self.keys.holds == "conversation":
            return suffix_of(source.name) not in ("csv", "tsv") or bool(_RECORD_OPENING.match(source.head()))
        if self.keys.holds == "pair" and super().recognises(source):
            return True
        return bool(_evident_format(source))

    def format_of(self, source: Source) -> str:
        return _evident_format(source) or "JSONL"

    def first_record(self, source: Source) -> dict[str, Any]:
        start = source.start + len(head := source.head()) - len(head.lstrip())
        try:
            return self.record(source.read(start, source.line_end(start))) or {}
        except BrokenRecord:
            return {}

    def languages(self, source: Source) -> list[str]:
        return [name for name in field_names(self.first_record(source)) if name.startswith(TRANSLATION)]

    def open(self, source: Source, cache: Cache) -> Opened:
        # The fields are there in any case, so a step that wants them leaves the cached tokens valid.
        return Opened(source, replace(self, keys=replace(self.keys, with_fields=False)))

    def fields(self, shard: Shard, rows: Array) -> list[Fields]:
        records = [self.record(line) or {} for line in split_lines(shard).texts.take(rows).as_bytes()]
        for record in records:
            if found := field_at(record, self.keys.names[0]):
                del found[0][found[1]]
        return records

    def read(self, shard: Shard, faults: Faults) -> TextBatch:
        """Top-level strings are taken at once. Any other line goes the general way, which also explains a fault."""
        lines, names, texts, rows = split_lines(shard).texts, self.keys.names, list[bytes](), []
        data, filled = memoryview(lines.data), faults.among(np.flatnonzero(lines.lengths))
        # A dotted name is seldom at the top, and trying would parse each line twice.
        is_flat = not any("." in name for name in names)
        for row, start, stop in zip(
            *(each.tolist() for each in (filled, lines.starts[filled], lines.stops[filled])), strict=True
        ):
            try:
                found = is_flat and list(map(str.encode, map(orjson.loads(data[start:stop]).__getitem__, names)))
            except (ValueError, LookupError, TypeError, AttributeError):
                found = None
            try:
                found = found or self.texts(bytes(data[start:stop]))
            except BrokenRecord as fault:
                faults.add(row, fault)
            if found:
                texts += found
                rows.append(row)
        sides = [Texts.from_bytes(texts[side :: len(names)]) for side in range(len(names))]
        batch = TextBatch(tuple(sides), np.array(rows, np.int64))
        return batch.with_texts(*map(_on_one_line, sides)) if self.keys.holds == "pair" else batch

    def texts(self, line: bytes) -> list[bytes] | None:
        """None for a blank line."""
        record = self.record(line)
        return None if record is None else [_text_at(record, name, self.keys) for name in self.keys.names]

    def record(self, line: bytes) -> dict[str, Any] | None:
        """None for a blank line."""
        try:
            record = orjson.loads(line)
        except ValueError:
            if not (text := decoded(line).removeprefix("\ufeff").strip()):
                return None
            record = _parsed_leniently(text)
        if not isinstance(record, dict):
            raise BrokenRecord("malformed", f"not a JSON object. {SKIP}")
        return record


def _evident_format(source: Source) -> str:
    """`JSONL` if most of the first lines are records, `JSON` if all of the start is one value, or else nothing."""
    stop = min(source.stop, source.start + _SAMPLE_BYTES)
    sample, is_cut = source.read(source.start, stop).strip(), stop < source.stop
    lines = [line for line in sample.split(b"\n") if line.strip()][:_SAMPLE_LINES]
    if sum(_is_json(line, is_cut and line is lines[-1]) for line in lines) > len(lines) / 2:
        return "JSONL"
    return "JSON" if _is_json(sample, is_cut) else ""


def _is_json(data: bytes, is_cut: bool) -> bool:
    """With `is_cut`, whether it is JSON as far as it goes."""
    if not _JSON_OPENING.match(data):
        return False
    text = data.decode(errors="replace")
    try:
        json.loads(text, parse_int=float)
    except json.JSONDecodeError as error:
        # The cut may fall in a string, or in a word or escape such as `false` or `\u00e9`.
        return is_cut and (error.msg.startswith("Unterminated string") or error.pos >= len(text) - len(r"\u00e9"))
    except RecursionError:
        return False
    return True


def _on_one_line(sentences: Texts) -> Texts:
    """A sentence is to be the same as in a file of lines, where it could hold neither a line break nor a tab."""
    if not any(byte in sentences.data for byte in b"\t\r\n"):
        return sentences
    return Texts.from_bytes([_BREAKS.sub(b" ", sentence) for sentence in sentences.as_bytes()])


def _parsed_leniently(text: str) -> object:
    """The slow way, which also takes NaN and raw control characters, and explains a fault."""
    try:
        return json.loads(text, parse_int=_integer, strict=False)
    except json.JSONDecodeError as error:
        hint = "JSONL has one complete object per line. " if text == "{" else ""
        cause = error.msg.replace("starting at", "starting there")
        raise BrokenRecord("malformed", f"not valid JSON at column {error.colno}: {cause}. {hint}{SKIP}") from None
    except RecursionError:
        raise BrokenRecord("malformed", f"the JSON is nested too deeply. {SKIP}") from None


def _integer(digits: str) -> int | float:
    """Python refuses to convert thousands of digits."""
    return int(digits) if len(digits) < 100 else float(digits)


def _text_at(record: dict[str, Any], name: str, keys: Keys) -> bytes:
    holder, own_name = (record, name) if name in record else field_at(record, name) or ({}, name)
    text = holder.get(own_name)
    if isinstance(text, list) and keys.holds == "document" and all(isinstance(sentence, str) for sentence in text):
        text = SENTENCE_SEPARATOR.join(text)
    if not isinstance(text, str):
        fault = "missing" if not holder else "null" if text is None else "not a string"
        fields = some_names(field_names(record))
        remedy = f"Choose a field with {keys.flag}, or pass --on_error skip."
        if keys.holds == "document" and (chat_key := _conversation_field(record)):
            flag = "--chat_key" if keys.flag == "--text_key" else keys.flag
            remedy += f" `{chat_key}` holds a conversation, so pass {flag} {chat_key} to train on that."
        raise BrokenRecord("no_text", f"`{name}` is {fault}. The fields are: {fields}. {remedy}")
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        raise BrokenRecord("lone_surrogate", f"the text has a lone surrogate, {text[error.start]!a}. {SKIP}") from None


def _conversation_field(record: dict[str, Any]) -> str | None:
    """The first field that is a list of messages, in the usual style or ShareGPT's."""
    for name, value in record.items():
        first = value[0] if isinstance(value, list) and value else None
        if isinstance(first, dict) and ({"role", "content"} <= first.keys() or {"from", "value"} <= first.keys()):
            return name
    return None


def field_names(record: dict[str, Any], depth: int = _LISTED_DEPTH) -> Iterator[str]:
    for name, value in record.items():
        if isinstance(value, dict) and value and depth > 1:
            yield from (f"{name}.{inner}" for inner in field_names(value, depth - 1))
        else:
            yield name


def without_nulls(value: Any) -> Any:
    """A column gives each object every field that any has. Templates would write the absent ones as null."""
    if isinstance(value, dict):
        return {name: without_nulls(inner) for name, inner in value.items() if inner is not None}
    # Arrow gives a map as a list of tuples.
    if isinstance(value, list) and value and isinstance(value[0], tuple):
        return without_nulls({str(name): inner for name, inner in value})
    return list(map(without_nulls, value)) if isinstance(value, list) else value
