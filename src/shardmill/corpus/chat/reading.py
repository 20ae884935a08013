"""The conversations of a shard of JSONL, each rendered as one text."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from shardmill.corpus.chat.edits import ConversationEdits, messages_as_json
from shardmill.corpus.chat.messages import BrokenConversationError, Conversation, conversation_of, text_of
from shardmill.corpus.chat.rendering import Stretch
from shardmill.corpus.chat.template import MARK_TURNS, ChatTemplate
from shardmill.corpus.chat.turns import TurnsNotFoundError
from shardmill.corpus.documents import Documents, joined_documents
from shardmill.datasets.edits import FILTERED
from shardmill.ragged import Array
from shardmill.storage.cache.receipts import Receipt
from shardmill.storage.inputs.broken import BrokenRecord, Faults
from shardmill.storage.inputs.fields import faults_in
from shardmill.storage.inputs.json_fields import json_record
from shardmill.storage.inputs.lines import Lines, split_lines
from shardmill.storage.inputs.shards import Shard


@dataclass(frozen=True)
class Conversations:
    documents: Documents
    # For each text, where the assistant speaks.
    answers: list[list[Stretch]]
    # For each text, whether a message contains the literal text of a special token.
    spells_special: Array
    # The row and reason of each broken record. `documents.broken` also has those that --filter dropped.
    broken: list[tuple[int, str]]


class _Row(NamedTuple):
    number: int
    conversation: Conversation
    text: bytes
    answers: list[Stretch]


def read_conversations(
    shard: Shard, key: str, template: ChatTemplate, skip: bool, edits: Receipt | None = None
) -> Conversations:
    special = re.compile("|".join(map(re.escape, template.special_tokens)) or "(?!)")
    texts, answers, spells_special = {}, [], []
    lines = split_lines(shard)
    faults = faults_in(lines, skip)
    changes = ConversationEdits(edits)
    for row in _rows(lines, key, template, faults, changes):
        texts[row.number] = row.text
        answers.append(row.answers)
        spells_special.append(any(special.search(text_of(message)) for message in row.conversation.messages))
    documents = joined_documents(list(texts.values()), list(texts), faults)
    documents = replace(documents, broken=faults.broken + [(row, FILTERED) for row in sorted(changes.dropped)])
    return Conversations(documents, answers, np.array(spells_special, bool), faults.broken)


def read_dialogue(
    shard: Shard, key: str, template: ChatTemplate, skip: bool, edits: Receipt | None = None
) -> Documents:
    """The same rows, as filters compare them. The template's words and a system prompt would make all look alike."""
    lines = split_lines(shard)
    faults = faults_in(lines, skip)
    rows = _rows(lines, key, template, faults, ConversationEdits(edits))
    texts = {row.number: row.conversation.dialogue() for row in rows}
    return joined_documents(list(texts.values()), list(texts), faults)


def read_messages(shard: Shard, key: str, skip: bool) -> Documents:
    """Each conversation as JSON, for --filter. None is rendered yet, so it can fix one that the template rejects."""
    lines = split_lines(shard)
    faults = faults_in(lines, skip)
    texts = {number: messages_as_json(conversation) for number, conversation in _conversations(lines, key, faults)}
    return joined_documents(list(texts.values()), list(texts), faults)


def _conversations(lines: Lines, key: str, faults: Faults) -> Iterator[tuple[int, Conversation]]:
    for number, line in enumerate(lines.texts.as_bytes()):
        try:
            if (record := json_record(line)) is not None:
                yield number, conversation_of(record, key)
        except BrokenRecord as fault:
            faults.add(number, fault)


def _rows(lines: Lines, key: str, template: ChatTemplate, faults: Faults, edits: ConversationEdits) -> Iterator[_Row]:
    for number, as_read in _conversations(lines, key, faults):
        if number in edits.dropped:
            continue
        conversation = edits.applied(number, as_read)
        try:
            yield _Row(number, conversation, *_rendered(conversation, template))
        except BrokenRecord as fault:
            faults.add(number, fault)


def _rendered(conversation: Conversation, template: ChatTemplate) -> tuple[bytes, list[Stretch]]:
    renderer, finder = template.compiled_for(conversation)
    try:
        rendered = renderer.render(conversation)
    except MemoryError:
        raise
    except Exception as error:  # A template is a program, and may raise anything.
        cause = f"the chat template rejects the conversation: {str(error).rstrip('.')[:300]}."
        raise BrokenConversationError("template_error", cause) from None
    _check_is_written(conversation, rendered.text)
    try:
        stretches = finder.find(rendered, conversation.answers)
    except TurnsNotFoundError as error:
        cause = f"the chat template does not show where the assistant's turns are: {error}. {MARK_TURNS}"
        raise BrokenConversationError("turns_not_found", cause) from None
    if not any(start < stop for start, stop in stretches):
        raise BrokenConversationError("no_assistant_turn", "the chat template outputs none of the assistant's text.")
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
