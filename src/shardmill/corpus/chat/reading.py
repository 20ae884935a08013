"""The conversations of a shard of JSONL, each rendered as one text."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from jinja2 import TemplateError

from shardmill.corpus.chat.edits import ConversationEdits, messages_as_json
from shardmill.corpus.chat.messages import (
    BrokenConversationError,
    Conversation,
    as_context,
    conversation_of,
    is_learned,
)
from shardmill.corpus.chat.quoting import Quoting
from shardmill.corpus.chat.rendering import Rendered, Renderer
from shardmill.corpus.chat.template import MARK_TURNS, ChatTemplate
from shardmill.corpus.chat.turns import Answer, TurnsNotFoundError
from shardmill.corpus.chat.unwritten import check_is_written
from shardmill.corpus.documents import Documents, joined_documents
from shardmill.datasets.edits import FILTERED
from shardmill.ragged import Array
from shardmill.storage.cache import Receipt
from shardmill.storage.inputs.broken import BrokenRecord, Faults
from shardmill.storage.inputs.fields import faults_in
from shardmill.storage.inputs.json_fields import json_record
from shardmill.storage.inputs.lines import Lines, split_lines
from shardmill.storage.inputs.shards import Shard

# The reason for a record that is dropped as the user asked, and so is not broken.
UNWANTED = "unwanted_answer"


@dataclass(frozen=True)
class Conversations:
    documents: Documents
    # For each text, the answers to learn.
    answers: list[list[Answer]]
    # For each text, whether its record spells a special token.
    spells_special: Array
    # By their place among the texts, those in which such a spelling must stay text. See `quoting`.
    with_quotes_hidden: dict[int, str]
    # The row and reason of each broken or unwanted record. `documents.broken` also has those that --filter dropped.
    broken: list[tuple[int, str]]


class _Row(NamedTuple):
    conversation: Conversation
    text: bytes
    answers: list[Answer]
    spells_special: bool
    with_quotes_hidden: str


def read_conversations(
    shard: Shard, key: str, template: ChatTemplate, skip: bool, edits: Receipt | None = None
) -> Conversations:
    texts, answers, spells_special, hidden = {}, [], [], {}
    lines = split_lines(shard)
    faults = faults_in(lines, skip)
    changes = ConversationEdits(edits)
    for place, (number, row) in enumerate(_rows(lines, key, template, faults, changes)):
        texts[number] = row.text
        answers.append(row.answers)
        spells_special.append(row.spells_special)
        if row.with_quotes_hidden:
            hidden[place] = row.with_quotes_hidden
    documents = joined_documents(list(texts.values()), list(texts), faults)
    documents = replace(documents, broken=faults.broken + [(row, FILTERED) for row in sorted(changes.dropped)])
    return Conversations(documents, answers, np.array(spells_special, bool), hidden, faults.broken)


def read_dialogue(
    shard: Shard, key: str, template: ChatTemplate, skip: bool, edits: Receipt | None = None
) -> Documents:
    """The same rows, as filters compare them. The template's words and a system prompt would make all look alike."""
    lines = split_lines(shard)
    faults = faults_in(lines, skip)
    rows = _rows(lines, key, template, faults, ConversationEdits(edits))
    texts = {number: row.conversation.dialogue() for number, row in rows}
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


def _rows(
    lines: Lines, key: str, template: ChatTemplate, faults: Faults, edits: ConversationEdits
) -> Iterator[tuple[int, _Row]]:
    quoting = Quoting(template.special_tokens)
    for number, as_read in _conversations(lines, key, faults):
        if number in edits.dropped:
            continue
        if as_read.verdict == "bad" and template.takes_chosen:
            faults.broken.append((number, UNWANTED))
            continue
        try:
            yield number, _row(_to_learn(edits.applied(number, as_read), template.takes_chosen), template, quoting)
        except BrokenRecord as fault:
            faults.add(number, fault)


def _to_learn(conversation: Conversation, takes_chosen: bool) -> Conversation:
    if conversation.verdict in ("pair", "bad") and not takes_chosen:
        fault = "has a `chosen` answer" if conversation.verdict == "pair" else "marks its answer as bad"
        cause = f"this is preference data: the record {fault}. To learn only good answers, pass --preference chosen."
        raise BrokenConversationError("preference", cause)
    messages = conversation.messages
    if conversation.verdict == "good" and takes_chosen:
        conversation = replace(conversation, messages=[*as_context(messages[:-1]), messages[-1]])
    wanted = list(filter(is_learned, conversation.answers))
    if not wanted:
        raise BrokenConversationError("no_assistant_turn", "every answer is marked as one not to learn.")
    for answer in wanted:
        if (not answer["content"] or answer["content"].isspace()) and "tool_calls" not in answer:
            cause = f"message {conversation.messages.index(answer) + 1} is an empty answer."
            raise BrokenConversationError("empty_answer", cause)
    return conversation


def _row(conversation: Conversation, template: ChatTemplate, quoting: Quoting) -> _Row:
    renderer, dialect, finder = template.compiled(bool(conversation.tools))
    conversation = dialect.with_known_roles(conversation)
    given = dialect.with_its_calls(conversation)
    rendered = _rendered(given, renderer)
    text, spells_special = rendered.text, quoting.is_in(given)
    try:
        encoded = text.encode()
    except UnicodeEncodeError as error:
        raise BrokenConversationError(
            "lone_surrogate", f"the text has a lone surrogate, {text[error.start]!a}."
        ) from None
    check_is_written(given, text, renderer, dialect, template.may_omit)
    if hides := spells_special and not template.parses_special:
        given = quoting.hidden(given)
        rendered = _rendered(given, renderer)
        if quoting.revealed(rendered.text) != text:
            cause = "it spells a special token that the chat template acts on, so that it cannot stay text."
            raise BrokenConversationError("template_error", f"{cause} --special_tokens parse makes it that token.")
    try:
        answers, ending = finder.find(rendered, given)
    except (TurnsNotFoundError, TemplateError) as error:
        cause = f"the chat template does not show where the assistant's turns are: {error}. {MARK_TURNS}"
        raise BrokenConversationError("turns_not_found", cause) from None
    if not any(start < stop for answer in answers for start, stop in answer):
        raise BrokenConversationError("no_assistant_turn", "the chat template outputs none of the assistant's text.")
    return _Row(
        conversation, encoded + ending.encode(), answers, spells_special, rendered.text + ending if hides else ""
    )


def _rendered(conversation: Conversation, renderer: Renderer) -> Rendered:
    try:
        return renderer.render(conversation)
    except MemoryError:
        raise
    except Exception as error:  # A template is a program, and may raise anything.
        cause = f"the chat template rejects the conversation: {str(error).rstrip('.')[:300]}."
        raise BrokenConversationError("template_error", cause) from None
