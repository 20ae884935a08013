"""Reading conversations: as rendered text to tokenize, as dialogue for the steps, and as messages for --filter."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal, NamedTuple, cast

from jinja2 import TemplateError

from shardmill.corpus.chat.messages import (
    BrokenConversationError,
    Conversation,
    Message,
    as_context,
    conversation_of,
    dialogue,
    is_learned,
    spoken_texts,
)
from shardmill.corpus.chat.rendering import Quoting, Rendered, Renderer, check_is_written
from shardmill.corpus.chat.shapes import Shapes
from shardmill.corpus.chat.template import GIVE_A_TEMPLATE, MARK_TURNS, ChatTemplate
from shardmill.corpus.chat.trl import standard_record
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


class _Record(NamedTuple):
    conversation: Conversation
    # Only where both answers of a pair are written.
    rejected: Conversation | None


class _Row(NamedTuple):
    messages: list[Message]
    text: bytes
    turns: Turns | None = None
    prompt: bytes = b""


@dataclass(frozen=True)
class Conversations(TextBatch):
    """Each text is as the template renders it. Without a template, it is the JSON of a record in TRL's shape."""

    turns: list[Turns] = field(default_factory=list)
    # Without a template, the text of each one's prompt.
    prompts: list[bytes] = field(default_factory=list)


@dataclass(frozen=True)
class ChatReader(Reader):
    """Wraps the reader of the file's records."""

    records: Jsonl
    shapes: Shapes
    # None where the records are written as text.
    template: ChatTemplate | None
    # The values of --preference and --train_on.
    takes_chosen: bool
    takes_last: bool
    # What the function of --filter did to the messages.
    edits: Edits | None = None
    # Steps compare the `dialogue`, since the template's words and a system prompt would make all records look alike.
    # The `messages` are JSON. They are not rendered yet, so --filter can mend a record that the template rejects.
    gives: Literal["dialogue", "messages", "rendered"] = "dialogue"

    quotes_lines = True

    def read(self, shard: Shard, faults: Faults) -> TextBatch:
        records = parsed_lines(shard, faults, self._record)
        if self.gives == "messages":
            return TextBatch.of((number, [_as_json(each.conversation)]) for number, each in records)
        rows = self._rows(records, faults)
        if self.gives == "dialogue":
            return TextBatch.of((number, [dialogue(row.messages)]) for number, row in rows)
        # The parsed messages are let go, as they take several times the memory of the text.
        rendered = [(number, row.text, row.turns, row.prompt) for number, row in rows]
        batch = TextBatch.of((number, [text]) for number, text, _, _ in rendered)
        turns, prompts = [each for _, _, each, _ in rendered if each], [each for *_, each in rendered]
        return Conversations(batch.sides, batch.rows, turns=turns, prompts=prompts)

    def fields(self, shard: Shard, rows: Array) -> list[Fields]:
        return self.records.fields(shard, rows)

    def _record(self, line: bytes) -> _Record | None:
        if (record := self.records.record(line)) is None:
            return None
        conversation = self.shapes.conversation(record)
        keeps_both = conversation.verdict == "pair" and not self.template and not self.takes_chosen
        return _Record(conversation, self.shapes.rejected(record) if keeps_both else None)

    def _rows(self, records: Iterable[tuple[int, _Record]], faults: Faults) -> Iterator[tuple[int, _Row]]:
        template = self.template
        row_of = partial(_row, template=template, quoting=Quoting(template.special_tokens)) if template else None
        dropped = set(self.edits.result["dropped"].tolist()) if self.edits else set()
        replaced = self.edits.replacements() if self.edits else {}
        for number, (each, rejected) in records:
            if number in dropped:
                continue
            if each.verdict == "bad" and self.takes_chosen:
                faults.drop(number, UNWANTED)
                continue
            if number in replaced:
                each = replace(each, messages=json.loads(replaced[number]))
            try:
                each = self._to_learn(each)
                yield number, row_of(each) if row_of else _standard_row(each, rejected)
            except BrokenRecord as fault:
                faults.add(number, fault)
        for number in sorted(dropped):
            faults.drop(number, Filtered.name)

    def _to_learn(self, conversation: Conversation) -> Conversation:
        verdict, messages = conversation.verdict, conversation.messages
        if verdict in ("pair", "bad") and self.template and not self.takes_chosen:
            fault = "has a `chosen` answer" if verdict == "pair" else "marks its answer as bad"
            remedy = "To learn only good answers, pass --preference chosen. For DPO or KTO, leave out --tokenizer."
            raise BrokenConversationError("preference", f"this is preference data: the record {fault}. {remedy}")
        if verdict == "good" and self.takes_chosen:
            conversation = replace(conversation, messages=[*as_context(messages[:-1]), messages[-1]])
        if verdict and self.takes_chosen:
            length = len(conversation.prompt_and_completion()[1])
            conversation = replace(conversation, verdict="", completion_length=length)
        # The two answers of a pair must keep one prompt.
        if self.takes_last and conversation.verdict != "pair":
            at, messages = conversation.last_answer, conversation.messages
            last_only = [*as_context(messages[:at]), *messages[at:]]
            conversation = replace(conversation, messages=last_only, completion_length=len(messages) - at)
        _check_answers(conversation)
        return conversation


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


def _check_answers(conversation: Conversation) -> None:
    wanted = list(filter(is_learned, conversation.answers))
    if not wanted:
        raise BrokenConversationError("no_assistant_turn", "every answer is marked as one not to learn.")
    for answer in wanted:
        if (not answer["content"] or answer["content"].isspace()) and "tool_calls" not in answer:
            cause = f"message {conversation.messages.index(answer) + 1} is an empty answer."
            raise BrokenConversationError("empty_answer", cause)


def _standard_row(conversation: Conversation, rejected: Conversation | None) -> _Row:
    text = _encoded(json.dumps(standard_record(conversation, rejected), ensure_ascii=False))
    messages = conversation.messages + (rejected.prompt_and_completion()[1] if rejected else [])
    return _Row(messages, text, prompt=dialogue(conversation.prompt_and_completion()[0]))


def _encoded(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        raise BrokenConversationError(
            "lone_surrogate", f"the text has a lone surrogate, {text[error.start]!a}."
        ) from None


def _row(conversation: Conversation, template: ChatTemplate, quoting: Quoting) -> _Row:
    if template.only_joins and not conversation.is_plain:
        cause = "the tokenizer has no chat template, and without one only a prompt and a completion can be joined."
        raise BrokenConversationError("template_error", f"{cause} {GIVE_A_TEMPLATE}")
    renderer, dialect, finder = template.compiled(bool(conversation.tools))
    conversation = dialect.with_known_roles(conversation)
    given = dialect.with_its_calls(conversation)
    rendered = _rendered(given, renderer)
    text, spells_special = rendered.text, quoting.is_in(given)
    encoded = _encoded(text)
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
    return _Row(conversation.messages, encoded + ending.encode(), turns)


def _rendered(conversation: Conversation, renderer: Renderer) -> Rendered:
    try:
        return renderer.render(conversation)
    except MemoryError:
        raise
    except Exception as error:  # A template is a program, and may raise anything.
        cause = f"the chat template rejects the conversation: {str(error).rstrip('.')[:300]}."
        raise BrokenConversationError("template_error", cause) from None
