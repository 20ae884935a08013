"""The conversations of a shard of JSONL, each rendered as one text."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import orjson

from shardmill.corpus.chat.messages import BrokenConversationError, Conversation, conversation_of, text_of
from shardmill.corpus.chat.rendering import Stretch
from shardmill.corpus.chat.template import MARK_TURNS, ChatTemplate
from shardmill.corpus.chat.turns import TurnsNotFoundError
from shardmill.corpus.documents import Documents
from shardmill.errors import InputError
from shardmill.ragged import Array, Texts, offsets_of
from shardmill.storage.inputs.lines import not_utf8, split_lines
from shardmill.storage.inputs.shards import Shard


@dataclass(frozen=True)
class Conversations:
    documents: Documents
    # For each text, where the assistant speaks.
    answers: list[list[Stretch]]
    # For each text, whether a message spells a special token itself.
    spells_special: Array


class _Row(NamedTuple):
    number: int
    conversation: Conversation
    text: bytes
    answers: list[Stretch]


def read_conversations(shard: Shard, key: str, template: ChatTemplate, skip: bool) -> Conversations:
    special = re.compile("|".join(map(re.escape, template.special_tokens)) or "(?!)")
    texts, answers, spells_special = {}, [], []
    broken: list[tuple[int, str]] = []
    for row in _rows(shard, key, template, skip, broken):
        texts[row.number] = row.text
        answers.append(row.answers)
        spells_special.append(any(special.search(text_of(message)) for message in row.conversation.messages))
    return Conversations(_documents(texts, broken), answers, np.array(spells_special, bool))


def read_dialogue(shard: Shard, key: str, template: ChatTemplate, skip: bool) -> Documents:
    """The same rows, as filters compare them. The template's words and a system prompt would make all look alike."""
    broken: list[tuple[int, str]] = []
    texts = {row.number: row.conversation.dialogue() for row in _rows(shard, key, template, skip, broken)}
    return _documents(texts, broken)


def _rows(shard: Shard, key: str, template: ChatTemplate, skip: bool, broken: list[tuple[int, str]]) -> Iterator[_Row]:
    """The number and reason of each row that is skipped go to `broken`."""
    lines = split_lines(shard)
    for number, line in enumerate(lines.texts.as_bytes()):
        try:
            if (record := _record(line)) is not None:
                conversation = conversation_of(record, key)
                yield _Row(number, conversation, *_rendered(conversation, template))
        except BrokenConversationError as fault:
            if not skip:
                raise InputError(f"{lines.where(number)}: {fault} Mend it, or pass --on_error skip.") from None
            broken.append((number, fault.reason))


def _documents(by_row: dict[int, bytes], broken: list[tuple[int, str]]) -> Documents:
    offsets = offsets_of([len(text) for text in by_row.values()])
    texts = Texts(b"".join(by_row.values()), offsets[:-1], offsets[1:])
    return Documents(texts, np.array(list(by_row), np.int64), broken)


def _record(line: bytes) -> dict[str, Any] | None:
    """None for a blank line. The slower parser also takes NaN and raw control characters."""
    try:
        record = orjson.loads(line)
    except ValueError:
        try:
            if not (decoded := line.decode().removeprefix("\ufeff").strip()):
                return None
            record = json.loads(decoded, strict=False)
        except UnicodeDecodeError as error:
            raise BrokenConversationError("not_utf8", not_utf8(line[error.start])) from None
        except (ValueError, RecursionError) as error:
            cause = f"{error.msg} at column {error.colno}" if isinstance(error, json.JSONDecodeError) else error
            raise BrokenConversationError("malformed", f"not valid JSON: {cause}.") from None
    if not isinstance(record, dict):
        raise BrokenConversationError("malformed", "not a JSON object.")
    return record


def _rendered(conversation: Conversation, template: ChatTemplate) -> tuple[bytes, list[Stretch]]:
    renderer, finder = template.compiled_for(conversation)
    try:
        rendered = renderer.render(conversation)
    except MemoryError:
        raise
    except Exception as error:  # A template is a program, and may raise anything.
        cause = f"the chat template refuses the conversation: {str(error).rstrip('.')[:300]}."
        raise BrokenConversationError("template_error", cause) from None
    _check_is_written(conversation, rendered.text)
    try:
        stretches = finder.find(rendered, conversation.answers)
    except TurnsNotFoundError as error:
        cause = f"the chat template does not show where the assistant's turns are: {error}. {MARK_TURNS}"
        raise BrokenConversationError("turns_not_found", cause) from None
    if not any(start < stop for start, stop in stretches):
        raise BrokenConversationError("no_assistant_turn", "the chat template writes nothing that the assistant says.")
    try:
        return rendered.text.encode(), stretches
    except UnicodeEncodeError as error:
        cause = f"the text has a lone surrogate, {rendered.text[error.start]!a}."
        raise BrokenConversationError("lone_surrogate", cause) from None


def _check_is_written(conversation: Conversation, text: str) -> None:
    """A template that knows only plain messages garbles or omits the others, and does not say so."""
    for number, message in enumerate(conversation.messages, 1):
        if isinstance(content := message.get("content"), list) and message["role"] != "tool" and str(content) in text:
            cause = f"message {number} is a list of parts, but the chat template takes only text."
            raise BrokenConversationError("template_error", cause)
        calls = message.get("tool_calls")
        for call in calls if isinstance(calls, list) else ():
            function = call.get("function", call) if isinstance(call, dict) else None
            if isinstance(function, dict) and str(function.get("name", "")) not in text:
                cause = f"message {number} calls a tool, but the chat template does not write tool calls."
                raise BrokenConversationError("template_error", cause)
