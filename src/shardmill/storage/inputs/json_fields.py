"""The text fields of a line of JSONL."""

import json
from collections.abc import Iterator
from typing import Any

import orjson

from shardmill.errors import InputError
from shardmill.storage.inputs.broken import SKIP, BrokenRecord, decoded
from shardmill.storage.inputs.keys import SENTENCE_SEPARATOR, Keys, some_names, splits
from shardmill.storage.inputs.sources import Source
from shardmill.storage.inputs.unpacking import suffix_of

SUFFIXES = ("jsonl", "ndjson", "json")
_LISTED_DEPTH = 3


def refuse_array(source: Source) -> None:
    head = source.head().lstrip()
    if head.startswith(b"[") and (head[1:].lstrip().startswith(b"{") or suffix_of(source.name) == "json"):
        raise InputError(f"{source.name} is a JSON array, not JSONL. Write one object per line, as `jq -c '.[]'` does.")


def json_texts(keys: Keys, line: bytes) -> list[bytes] | None:
    """None for a blank line."""
    record = json_record(line)
    return None if record is None else [_text_at(record, name, keys) for name in keys.names]


def json_record(line: bytes) -> dict[str, Any] | None:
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


def _parsed_leniently(text: str) -> object:
    """The slow way, which also takes NaN and raw control characters, and explains a fault."""
    try:
        return json.loads(text, parse_int=_integer, strict=False)
    except json.JSONDecodeError as error:
        hint = "JSONL has one complete object per line. " if text == "{" else ""
        raise BrokenRecord("malformed", f"not valid JSON at column {error.colno}: {error.msg}. {hint}{SKIP}") from None
    except RecursionError:
        raise BrokenRecord("malformed", f"the JSON is nested too deeply. {SKIP}") from None


def _integer(digits: str) -> int | float:
    """Python refuses to convert thousands of digits."""
    return int(digits) if len(digits) < 100 else float(digits)


def _text_at(record: dict[str, Any], name: str, keys: Keys) -> bytes:
    holder, own_name = field_at(record, name) or ({}, name)
    text = holder.get(own_name)
    if keys.joins_lists and isinstance(text, list) and all(isinstance(sentence, str) for sentence in text):
        text = SENTENCE_SEPARATOR.join(text)
    if not isinstance(text, str):
        fault = "missing" if not holder else "null" if text is None else "not a string"
        fields = some_names(field_names(record))
        remedy = f"Choose a field with {keys.flag}, or pass --on_error skip."
        if keys.flag == "--text_key" and (chat_key := _conversation_field(record)):
            remedy += f" `{chat_key}` holds a conversation, so pass --chat_key {chat_key} to train on that."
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


def field_at(record: object, key: str) -> tuple[dict[str, Any], str] | None:
    """The object that holds the field of a dotted key, and the field's name there."""
    if not isinstance(record, dict):
        return None
    if key in record:
        return record, key
    return next(filter(None, (field_at(record.get(outer), inner) for outer, inner in splits(key))), None)


def field_names(record: dict[str, Any], depth: int = _LISTED_DEPTH) -> Iterator[str]:
    for name, value in record.items():
        if isinstance(value, dict) and value and depth > 1:
            yield from (f"{name}.{inner}" for inner in field_names(value, depth - 1))
        else:
            yield name
