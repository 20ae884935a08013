"""A record's conversation, in the form in which transformers hands it to a chat template."""

import json
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, Literal

from shardmill.readers.text.base import SKIP, BrokenRecord, Keys, field_at, some_names
from shardmill.readers.text.jsonl import field_names, without_nulls

Message = dict[str, Any]
# `pair` is for a chosen and a rejected answer. The others are a rating of the last answer.
Verdict = Literal["", "pair", "good", "bad"]

ASSISTANT = "assistant"
RATINGS = ("label", "kto_tag")
_PROMPTS = ("prompt", "question")
_ANSWERS = ("chosen", "rejected", "completion")
# The fields of a record that are read, besides its messages.
OTHER_FIELDS = ("system", "tools", "documents", "chat_template_kwargs", *_PROMPTS, *_ANSWERS, *RATINGS)
_SPEAKERS = {
    **dict.fromkeys([ASSISTANT, "gpt", "chatgpt", "ai", "bot", "chatbot", "model", "bing", "bard"], ASSISTANT),
    **dict.fromkeys(["user", "human", "prompter"], "user"),
    "system": "system",
    "tool": "tool",
}
_CALL = "function_call"
_REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")
WEIGHT_KEYS = ("weight", "loss_weight", "loss", "train", "training")
_TEXT_PARTS = ("text", "input_text", "output_text")
_OTHER_PARTS = ("reasoning", "tool_call")


class BrokenConversationError(BrokenRecord):
    def __init__(self, reason: str, cause: str) -> None:
        super().__init__(reason, f"{cause} {SKIP}")


@dataclass(frozen=True)
class Conversation:
    # The `content` of each is a string.
    messages: list[Message]
    tools: list[dict[str, Any]] | None = None
    # What else the record gives the template, such as `documents`.
    variables: dict[str, Any] = field(default_factory=dict)
    verdict: Verdict = ""
    # How many of the last messages the record gave as its completion. 0 if it gave one list.
    completion_length: int = 0
    # Whether the record is just two strings, which need no chat template.
    is_plain: bool = False

    @property
    def answers(self) -> list[Message]:
        return [message for message in self.messages if message["role"] == ASSISTANT]

    @property
    def last_answer(self) -> int:
        return max(at for at, message in enumerate(self.messages) if message["role"] == ASSISTANT)

    def prompt_and_completion(self) -> tuple[list[Message], list[Message]]:
        at = -self.completion_length or self.last_answer
        return self.messages[:at], self.messages[at:]


def dialogue(messages: list[Message]) -> bytes:
    """The text of every message but the system's."""
    return "\n".join(each["content"] for each in messages if each["role"] != "system").encode(errors="replace")


def has_calls(messages: list[Message]) -> bool:
    return "tool_calls" in chain.from_iterable(messages)


def is_learned(answer: Message) -> bool:
    if len(answer) == 2:
        return True
    weights = (parsed(answer[key]) for key in WEIGHT_KEYS if key in answer)
    return parsed(answer.get("masked")) is not True and not any(isinstance(w, int | float) and w <= 0 for w in weights)


def as_context(messages: list[Message]) -> list[Message]:
    return [message | {"weight": 0} if message["role"] == ASSISTANT else message for message in messages]


def conversation_keys(key: str, flag: str) -> Keys:
    return Keys((key, *OTHER_FIELDS), flag, "conversation")


def conversation_of(record: dict[str, Any], key: str) -> Conversation:
    """Of a pair of answers it takes the chosen one. The `verdict` says so."""
    holder, name, turns = _turns_at(record, key)
    # Under a nested key, these stand beside the turns or at the top of the record.
    fields = {each: value for each, value in (record | holder).items() if each in OTHER_FIELDS and value is not None}
    messages = _with_answer(_with_prompt(_messages(turns), fields, name), fields, name)
    if ASSISTANT not in {message["role"] for message in messages}:
        roles = ", ".join(dict.fromkeys(message["role"][:40] for message in messages)) or "none"
        raise BrokenConversationError(
            "no_assistant_turn", f"the conversation has no assistant turn to learn from. Its roles are: {roles}."
        )
    if not fields:
        return Conversation(messages)
    if fields.get("system"):
        system = _message({"role": "system", "content": fields["system"]}, 0)
        if messages[0]["content"].strip() != system["content"].strip() or messages[0]["role"] != "system":
            messages.insert(0, system)
    return Conversation(messages, _tools(fields.get("tools"), turns), _variables(fields), _verdict(fields, name))


def spoken_texts(record: dict[str, Any], keys: Keys) -> list[bytes]:
    """The text of every message but the system's. There need be no answer."""
    messages = _messages(_turns_at(record, keys.names[0], keys.flag)[2])
    return [each["content"].encode(errors="replace") for each in messages if each["role"] != "system"]


def _turns_at(record: dict[str, Any], key: str, flag: str = "--chat_key") -> tuple[dict[str, Any], str, list[Any]]:
    """The object that holds the turns, their name there, and the turns."""
    holder, name = field_at(record, key) or ({}, key)
    if (turns := _turns(value := holder.get(name))) is None:
        if isinstance(value, str) and name in (*_PROMPTS, *_ANSWERS):
            return holder, name, [{"role": "user" if name in _PROMPTS else ASSISTANT, "content": value}]
        fault = "missing or null" if holder.get(name) is None else "not a list of messages"
        cause = f"`{key}` is {fault}. The fields are: {some_names(field_names(record))}. Check {flag}."
        raise BrokenConversationError("no_messages", cause)
    return holder, name, turns


def _verdict(fields: dict[str, Any], name: str) -> Verdict:
    if name == "rejected" or any(fields.get(rating) is False for rating in RATINGS):
        return "bad"
    if "chosen" in fields and name != "chosen":
        return "pair"
    return "good" if any(fields.get(rating) is True for rating in RATINGS) else ""


def _with_prompt(messages: list[Message], fields: dict[str, Any], name: str) -> list[Message]:
    """Where the key names only the answer, what it answers has a field of its own."""
    if name not in _ANSWERS or any(message["role"] == "user" for message in messages):
        return messages
    if not (prompt := next((each for each in _PROMPTS if fields.get(each)), None)):
        raise BrokenConversationError("no_messages", f"`{name}` has no user turn, and the record has no `prompt`.")
    return [*as_context(_messages(_turns_at(fields, prompt)[2])), *messages]


def _with_answer(prompt: list[Message], fields: dict[str, Any], name: str) -> list[Message]:
    """Where the answer has a field of its own, what comes before it is only its context."""
    is_open = not prompt or prompt[-1]["role"] != ASSISTANT
    if "chosen" in fields and name not in ("chosen", "rejected"):
        given = fields["chosen"]
    elif "completion" in fields and is_open:
        given = fields["completion"]
    else:
        return prompt
    turns = _turns(given) if not isinstance(given, str) else None
    answer = _messages(turns or [given if isinstance(given, dict) else {"role": ASSISTANT, "content": given}])
    # The field may repeat the prompt, or the prompt may end in one of the two answers.
    if answer[0]["role"] != ASSISTANT:
        return [*as_context(answer[:-1]), answer[-1]]
    return [*as_context(prompt if is_open else prompt[:-1]), *answer]


def _turns(value: Any) -> list[Any] | None:
    turns = parsed(value)
    if isinstance(turns, list):
        return list(map(parsed, turns))
    # For a `Sequence` of messages, datasets stores a list of each field.
    if isinstance(turns, dict) and all(isinstance(column, list) for column in turns.values()):
        with suppress(ValueError):
            return [dict(zip(turns, turn, strict=True)) for turn in zip(*turns.values(), strict=True)]
    return None


def messages_in(value: list[Any] | dict[str, Any]) -> list[Message]:
    """Of a list of messages, or of a single one."""
    turns = _turns(value)
    return _messages([value] if turns is None else turns)


def _messages(turns: list[Any]) -> list[Message]:
    messages = [_message(turn, number) for number, turn in enumerate(turns, 1)]
    return without_nulls(messages) if has_calls(messages) and _is_from_a_table(turns) else messages


def _is_from_a_table(turns: list[Any]) -> bool:
    """A column gives each object every field that any has. Elsewhere, a null argument is meant."""
    return any(turn.get("tool_calls", ...) is None for turn in turns)


def _message(turn: Any, number: int) -> Message:
    if not isinstance(turn, dict):
        raise bad_message(number, "is not an object")
    if len(turn) == 2 and turn.get("role") in ("user", ASSISTANT) and isinstance(turn.get("content"), str):
        return turn
    message = {name: value for name, value in turn.items() if value is not None}
    if "role" not in message and "from" in message:
        message = _from_sharegpt(message, number)
    if not isinstance(role := message.get("role"), str):
        raise bad_message(number, "has neither `role` and `content`, nor `from` and `value`")
    message["role"] = _SPEAKERS.get(role.strip().lower(), role)
    for key in WEIGHT_KEYS if message["role"] == ASSISTANT else ():
        if parsed(message.get(key, 1)) not in (0, 1):
            raise bad_message(
                number, f"has the `{key}` {str(message[key])[:20]}, but an answer can only be learned (1) or not (0)"
            )
    if isinstance(message.get("content"), list):
        message |= _from_valued_parts(message["content"], number)
    calls = parsed(message.pop("tool_calls", None)) or _calls_in(message.pop(_CALL, None) or [], number)
    if calls:
        message["tool_calls"] = calls
    message["content"] = _text(message.get("content", "" if calls else None), message["role"], number)
    # Templates know the reasoning under either name.
    if name := next((name for name in _REASONING_KEYS if name in message), None):
        return {"thinking": message[name], **message, "reasoning_content": message[name]}
    return message


def _from_valued_parts(parts: list[Any], number: int) -> Message:
    """In LLaMA-Factory's newer files, each part has a `value`, and may be reasoning or a tool call."""
    if not all(isinstance(part, dict) and isinstance(part.get("value"), str) for part in parts):
        return {}
    thoughts, calls = ([part["value"] for part in parts if part.get("type") == kind] for kind in _OTHER_PARTS)
    found: Message = {
        "content": [part | {"text": part["value"]} for part in parts if part.get("type") not in _OTHER_PARTS]
    }
    if thoughts:
        found["reasoning_content"] = "".join(thoughts)
    if calls:
        found["tool_calls"] = [call for value in calls for call in _calls_in(value, number)]
    return found if parts else {}


def _text(content: Any, role: str, number: int) -> str:
    if isinstance(content, str):
        return content
    if not isinstance(content, list):
        raise bad_message(number, "has no text and no tool calls")
    # A tool may answer with a list of its own.
    if role == "tool" and not any(isinstance(part, dict) and "type" in part for part in content):
        return json.dumps(content, ensure_ascii=False)
    texts = []
    for part in content:
        kind, text = (part.get("type") or "text", part.get("text")) if isinstance(part, dict) else ("text", part)
        if kind not in _TEXT_PARTS or not isinstance(text, str):
            fault = "without text" if kind in _TEXT_PARTS else f"of type `{str(kind)[:40]}`, and only text can be read"
            raise bad_message(number, f"has a part {fault}")
        texts.append(text)
    return "".join(texts)


def _from_sharegpt(turn: Message, number: int) -> Message:
    speaker, value = str(turn.pop("from")), turn.pop("value", None)
    if speaker == _CALL:
        return {"role": ASSISTANT, "content": "", "tool_calls": _calls_in(value or [None], number), **turn}
    return {"role": "tool" if speaker == "observation" else speaker, "content": value, **turn}


def _calls_in(value: Any, number: int) -> list[dict[str, Any]]:
    calls = found if isinstance(found := parsed(value), list) else [found]
    if not all(isinstance(call, dict) and "name" in call for call in calls):
        raise bad_message(number, "is a function call, but not JSON with a `name` and `arguments`")
    return [{"type": "function", "function": call} for call in calls]


def _tools(value: Any, turns: list[Any]) -> list[dict[str, Any]] | None:
    if not (tools := parsed(value)):
        return None
    if not isinstance(tools, list) or not all(isinstance(schema, dict) for schema in map(parsed, tools)):
        raise BrokenConversationError("bad_message", "`tools` is not a list of JSON schemas.")
    if isinstance(value, list) and (_is_from_a_table(turns) or any(map(_has_a_null_property, tools))):
        tools = without_nulls(tools)
    return list(map(parsed, tools))


def _has_a_null_property(schema: Any) -> bool:
    for name in "function", "parameters", "properties":
        schema = schema.get(name, schema) if isinstance(schema, dict) else None
    return isinstance(schema, dict) and None in schema.values()


def _variables(fields: dict[str, Any]) -> dict[str, Any]:
    given = parsed(fields.get("chat_template_kwargs"))
    variables = without_nulls(given) if isinstance(given, dict) else {}
    documents = parsed(fields.get("documents"))
    return variables | {"documents": documents} if documents and isinstance(documents, list) else variables


def parsed(value: Any) -> Any:
    """Tables often hold a nested value as a string of JSON."""
    try:
        return json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        return value


def bad_message(number: int, fault: str) -> BrokenConversationError:
    return BrokenConversationError("bad_message", f"message {number} {fault}.")
