"""The published shapes of fine-tuning records. Each is known by its fields, and is read as a conversation."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from os.path import commonprefix
from typing import Any

from shardmill.corpus.chat.messages import (
    ASSISTANT,
    OTHER_FIELDS,
    RATINGS,
    BrokenConversationError,
    Conversation,
    Message,
    as_context,
    conversation_of,
    messages_in,
    parsed,
)
from shardmill.readers.text.base import Fields, Keys, Reader, column_index, field_at, some_names, splits
from shardmill.readers.text.jsonl import field_names
from shardmill.storage.inputs.sources import Source

USUAL_CHAT_KEYS = ("messages", "conversations")
_ALPACA, _COMPLETION = ("instruction", "output"), ("prompt", "completion")
_PAIRS = (("chosen", "rejected"), ("chosen_messages", "rejected_messages"))
# Each shape is the fields that a record must have.
_SHAPES = (*((key,) for key in USUAL_CHAT_KEYS), _ALPACA, _COMPLETION, *_PAIRS)
_MEDIA = ("images", "videos", "audios")
_FIELDS = (*(name for shape in _SHAPES for name in shape), "input", "history", *_MEDIA, *OTHER_FIELDS)
_SETTINGS = ("system", "tools", "documents", "chat_template_kwargs")
# A CSV file has only strings.
_RATED = {"true": True, "1": True, "false": False, "0": False}
# As in Anthropic's hh-rlhf.
_SPEAKER = re.compile(r"\n\n(Human|Assistant): ?")


@dataclass(frozen=True)
class Shapes:
    """How a source's records are read: by `chat_key`, else by `columns`, else by the fields that each has."""

    chat_key: str = ""
    columns: tuple[str, ...] = ()
    text_key: str = "text"

    def keys_of(self, as_documents: Keys, reader: Reader, source: Source) -> Keys:
        """The first record, or the header, shows whether a file holds documents or fine-tuning records."""
        names = reader.top_fields(source)
        of_text = {name.casefold() for name in (self.text_key, *(outer for outer, _ in splits(self.text_key)))}
        has_text = column_index(self.text_key) is not None or any(name.casefold() in of_text for name in names)
        if has_text or not (shapes := _fitting(names)):
            return as_documents
        return Keys(tuple(dict.fromkeys([*shapes[0], *_FIELDS])), "--columns", "conversation")

    @property
    def named_keys(self) -> Keys:
        if self.chat_key:
            return Keys((self.chat_key, *OTHER_FIELDS), "--chat_key", "conversation")
        return Keys(tuple(dict.fromkeys([*self.columns, *_SETTINGS, *RATINGS])), "--columns", "conversation")

    def conversation(self, record: Fields) -> Conversation:
        if self.chat_key:
            return conversation_of(record, self.chat_key)
        fields = {name: value for name, value in record.items() if value is not None}
        fields |= {name: _RATED.get(str(fields[name]).lower()) for name in RATINGS if name in fields}
        if self.columns:
            *asked, answer = (_column(record, name) for name in self.columns)
            return _completed(fields, asked[0] if len(asked) == 1 else _joined(asked), answer)
        shape = self._shape(fields)
        if shape in _PAIRS:
            return _pair(fields, *(fields[name] for name in shape))
        if shape == _COMPLETION:
            return _completed(fields, fields["prompt"], fields["completion"])
        if shape == _ALPACA:
            return _with_settings(fields, [*_instructed(fields), *_said(fields["output"], ASSISTANT)])
        return conversation_of(fields, shape[0])

    def rejected(self, record: Fields) -> Conversation:
        """Of a pair of answers: the conversation that ends in the other one."""
        chosen, rejected = next((pair for pair in _PAIRS if record.get(pair[0]) is not None), _PAIRS[0])
        if record.get(rejected) is None:
            raise BrokenConversationError("no_messages", f"the record has `{chosen}`, but no `{rejected}`.")
        return self.conversation(record | {chosen: record[rejected], rejected: record[chosen]})

    def _shape(self, fields: Fields) -> tuple[str, ...]:
        if field_at(fields, self.text_key):
            cause = f"the record has `{self.text_key}`, so it is a plain document among fine-tuning records."
            raise BrokenConversationError("wrong_shape", cause)
        # Otherwise a model would learn to describe what it was never shown.
        if media := next((name for name in _MEDIA if parsed(fields.get(name))), None):
            raise BrokenConversationError("bad_message", f"the record has `{media}`, and only text can be read.")
        if not (shapes := _fitting(fields)):
            cause = f"the record has no known fine-tuning shape. Its fields are: {some_names(field_names(fields))}."
            raise BrokenConversationError("wrong_shape", cause)
        if len(shapes) > 1:
            first, second = (" with ".join(f"`{name}`" for name in shape) for shape in shapes[:2])
            cause = f"the record fits two shapes: {first}, and {second}. Choose one with --chat_key or --columns."
            raise BrokenConversationError("wrong_shape", cause)
        return shapes[0]


def _fitting(names: Collection[str]) -> list[tuple[str, ...]]:
    shapes = [shape for shape in _SHAPES if all(name in names for name in shape)]
    # Beside a pair of answers, a list of messages is its prompt.
    return [shape for shape in shapes if len(shape) > 1] if any(pair in shapes for pair in _PAIRS) else shapes


def _column(record: Fields, key: str) -> Any:
    if not (found := field_at(record, key)):
        cause = f"`{key}` is missing. The fields are: {some_names(field_names(record))}. Check --columns."
        raise BrokenConversationError("no_messages", cause)
    return found[0][found[1]]


def _joined(parts: list[Any]) -> str:
    if not all(part is None or isinstance(part, str) for part in parts):
        raise BrokenConversationError("bad_message", "a part of the prompt is not a string.")
    return "\n".join(filter(None, parts))


def _structured(value: Any) -> Any:
    """A string is text, even if it is JSON, unless it spells messages, as a table's cell may."""
    if not (isinstance(value, str) and value.startswith(("[", "{"))):
        return value
    found = parsed(value)
    first = found[0] if isinstance(found, list) and found else found
    is_message = isinstance(first, dict) and ({"role", "content"} <= first.keys() or {"from", "value"} <= first.keys())
    return found if is_message else value


def _said(value: Any, role: str) -> list[Message]:
    value = _structured(value)
    if isinstance(value, list | dict):
        return messages_in(value)
    # The answer to a sum is often stored as a number.
    return messages_in([{"role": role, "content": str(value) if type(value) in (int, float) else value}])


def _instructed(fields: Fields) -> list[Message]:
    """Alpaca's prompt, as LLaMA-Factory builds it."""
    history = parsed(fields.get("history")) or []
    if not (isinstance(history, list) and all(isinstance(turn, list) and len(turn) == 2 for turn in history)):
        raise BrokenConversationError("bad_message", "`history` is not a list of [question, answer] pairs.")
    earlier = [each for asked, answer in history for each in (*_said(asked, "user"), *_said(answer, ASSISTANT))]
    return [*earlier, {"role": "user", "content": _joined([fields.get("instruction"), fields.get("input")])}]


def _with_settings(fields: Fields, messages: list[Message]) -> Conversation:
    kept = {name: fields[name] for name in (*_SETTINGS, *RATINGS) if name in fields}
    if not any(each["role"] != ASSISTANT and each["content"].strip() for each in messages):
        raise BrokenConversationError("no_messages", "the record's prompt is missing or empty.")
    return conversation_of(kept | {"messages": messages}, "messages")


def _completed(fields: Fields, prompt: Any, answer: Any) -> Conversation:
    answers = _said(answer, ASSISTANT)
    conversation = _with_settings(fields, [*as_context(_said(prompt, "user")), *answers])
    are_strings = not any(isinstance(_structured(each), list | dict) for each in (prompt, answer))
    is_plain = are_strings and len(conversation.messages) == 2 and not conversation.tools
    return replace(conversation, completion_length=len(answers), is_plain=is_plain)


def _pair(fields: Fields, chosen: Any, rejected: Any) -> Conversation:
    chosen, rejected = _structured(chosen), _structured(rejected)
    prompt = next((fields[name] for name in (*USUAL_CHAT_KEYS, "prompt", "question") if fields.get(name)), None)
    if prompt is None and (fields.get("instruction") or fields.get("input")):
        prompt = _instructed(fields)
    if prompt is None and isinstance(chosen, str) and isinstance(rejected, str):
        if _SPEAKER.match(chosen):
            chosen, rejected = _transcript(chosen), _transcript(rejected)
        else:
            # Both begin with the prompt. It ends with the last whole word that they share.
            shared = commonprefix([chosen, rejected])  # noqa: RUF071 (these are texts, not paths)
            prompt = shared[: max(0, *map(shared.rfind, " \n"))]
            chosen = chosen[len(prompt) :]
    answers = _said(chosen, ASSISTANT)
    if len(answers) > 1 and answers[0]["role"] != ASSISTANT:
        # Each is a whole conversation, and the answers begin where the two part.
        pairs = zip(answers[:-1], _said(rejected, ASSISTANT)[:-1], strict=False)
        alike = [(one["role"], one["content"]) == (other["role"], other["content"]) for one, other in pairs]
        at = [*alike, False].index(False)
        prompt, chosen = answers[:at], answers[at:]
    elif isinstance(_structured(prompt), list) and (asked := _said(prompt, "user"))[-1:]:
        # The list may end in one of the two answers.
        prompt = asked[:-1] if asked[-1]["role"] == ASSISTANT else asked
    return replace(_completed(fields, prompt or "", chosen), verdict="pair")


def _transcript(text: str) -> list[Message]:
    _, *parts = _SPEAKER.split(text)
    return [{"role": role, "content": said} for role, said in zip(parts[::2], parts[1::2], strict=True)]
