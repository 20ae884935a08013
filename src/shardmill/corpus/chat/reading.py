"""Reading conversations: as rendered text to tokenize, as dialogue for the steps, and as messages for --filter."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, cast

from jinja2 import TemplateError

from shardmill.corpus.chat.messages import (
    BrokenConversationError,
    Conversation,
    as_context,
    conversation_of,
    is_learned,
    spoken_texts,
)
from shardmill.corpus.chat.rendering import Quoting, Rendered, Renderer, check_is_written
from shardmill.corpus.chat.template import MARK_TURNS, ChatTemplate
from shardmill.corpus.chat.turns import Answer, TurnsNotFoundError
from shardmill.ragged import Array
from shardmill.readers.text.base import BrokenRecord, Faults, Fields, Reader, TextBatch, TextShard, parsed_lines
from shardmill.readers.text.jsonl import Jsonl
from shardmill.steps.filtered import Filtered
from shardmill.steps.results import Edits
from shardmill.storage.inputs.shards import Shard

# The reason for a record that is dropped as the user asked, and so is not broken.
UNWANTED = "unwanted_answer"


class Turns(NamedTuple):
    # The answers to learn.
    answers: list[Answer]
    spells_special: bool
    # The text once more, if such a spelling must stay text. See `Quoting`.
    with_quotes_hidden: str


class _Row(NamedTuple):
    conversation: Conversation
    text: bytes
    turns: Turns


@dataclass(frozen=True)
class Conversations(TextBatch):
    """Each text is as the template renders it."""

    turns: list[Turns] = field(default_factory=list)


@dataclass(frozen=True)
class ChatReader(Reader):
    """Wraps the reader of the file's records."""

    records: Jsonl
    template: ChatTemplate
    # What the function of --filter did to the messages.
    edits: Edits | None = None
    # Steps compare the `dialogue`, since the template's words and a system prompt would make all records look alike.
    # The `messages` are JSON. They are not rendered yet, so --filter can mend a record that the template rejects.
    gives: Literal["dialogue", "messages", "rendered"] = "dialogue"

    quotes_lines = True

    def read(self, shard: Shard, faults: Faults) -> TextBatch:
        conversations = parsed_lines(shard, faults, self._conversation)
        if self.gives == "messages":
            return TextBatch.of((number, [_as_json(each)]) for number, each in conversations)
        rows = self._rows(conversations, faults)
        if self.gives == "dialogue":
            return TextBatch.of((number, [row.conversation.dialogue()]) for number, row in rows)
        # The parsed messages are let go, as they take several times the memory of the text.
        rendered = [(number, row.text, row.turns) for number, row in rows]
        batch = TextBatch.of((number, [text]) for number, text, _ in rendered)
        return Conversations(batch.sides, batch.rows, turns=[turns for _, _, turns in rendered])

    def fields(self, shard: Shard, rows: Array) -> list[Fields]:
        return self.records.fields(shard, rows)

    def _conversation(self, line: bytes) -> Conversation | None:
        return None if (record := self.records.record(line)) is None else conversation_of(record, self.keys.names[0])

    def _rows(self, conversations: Iterable[tuple[int, Conversation]], faults: Faults) -> Iterator[tuple[int, _Row]]:
        template, quoting = self.template, Quoting(self.template.special_tokens)
        dropped = set(self.edits.result["dropped"].tolist()) if self.edits else set()
        replaced = self.edits.replacements() if self.edits else {}
        for number, each in conversations:
            if number in dropped:
                continue
            if each.verdict == "bad" and template.takes_chosen:
                faults.drop(number, UNWANTED)
                continue
            if number in replaced:
                each = replace(each, messages=json.loads(replaced[number]))
            try:
                yield number, _row(_to_learn(each, template.takes_chosen), template, quoting)
            except BrokenRecord as fault:
                faults.add(number, fault)
        for number in sorted(dropped):
            faults.drop(number, Filtered.name)


def with_chat(shard: TextShard, **changes: Any) -> TextShard:
    """A shard of conversations, with other settings of its `ChatReader`."""
    return shard._replace(reader=replace(shard.reader, **changes))


def read_rendered(shard: TextShard) -> Conversations:
    return cast(Conversations, with_chat(shard, gives="rendered").read())


@dataclass(frozen=True)
class SpokenTexts(Reader):
    """For an evaluation set: each message but the system's is a text, under the row of its conversation."""

    records: Jsonl

    def read(self, shard: Shard, faults: Faults) -> TextBatch:
        return TextBatch.of((row, [text]) for row, texts in parsed_lines(shard, faults, self._texts) for text in texts)

    def _texts(self, line: bytes) -> list[bytes] | None:
        return None if (record := self.records.record(line)) is None else spoken_texts(record, self.keys)


def _as_json(conversation: Conversation) -> bytes:
    return json.dumps(conversation.messages).encode()


class FilteredMessages(Filtered):
    parameters = ("messages",)
    wanted = "a list of {role, content} messages with an assistant turn"

    def argument(self, side: bytes) -> object:
        return json.loads(side)

    def replacement(self, answer: object) -> list[bytes] | None:
        if not isinstance(answer, list):
            return None
        try:
            return [_as_json(conversation_of({"messages": answer}, "messages"))]
        except (BrokenConversationError, TypeError, ValueError):
            return None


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
    turns = Turns(answers, spells_special, rendered.text + ending if hides else "")
    return _Row(conversation, encoded + ending.encode(), turns)


def _rendered(conversation: Conversation, renderer: Renderer) -> Rendered:
    try:
        return renderer.render(conversation)
    except MemoryError:
        raise
    except Exception as error:  # A template is a program, and may raise anything.
        cause = f"the chat template rejects the conversation: {str(error).rstrip('.')[:300]}."
        raise BrokenConversationError("template_error", cause) from None
