"""A record's conversation, in the form in which transformers hands it to a chat template."""

import json
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from shardmill.storage.inputs.broken import SKIP, BrokenRecord
from shardmill.storage.inputs.json_fields import field_at, field_names
from shardmill.storage.inputs.keys import some_names

Message = dict[str, Any]

ASSISTANT = "assistant"
TOOLS_KEY = "tools"
SYSTEM_KEY = "system"
_SHAREGPT_ROLES = {"human": "user", "gpt": ASSISTANT, "chatgpt": ASSISTANT, "observation": "tool"} | {
    role: role for role in ("system", "user", ASSISTANT, "tool")
}
_SHAREGPT_CALL = "function_call"
_OTHER_NAMES_OF_THE_ASSISTANT = {ASSISTANT, "gpt", "model", "bot"}
_REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")


class BrokenConversationError(BrokenRecord):
    def __init__(self, reason: str, cause: str) -> None:
        super().__init__(reason, f"{cause} {SKIP}")


@dataclass(frozen=True)
class Conversation:
    messages: list[Message]
    tools: list[dict[str, Any]] | None = None

    @property
    def answers(self) -> int:
        return sum(message["role"] == ASSISTANT for message in self.messages)

    def dialogue(self) -> bytes:
        """The text of every message but the system's."""
        return "\n".join(text_of(each) for each in self.messages if each["role"] != "system").encode(errors="replace")


def text_of(message: Message) -> str:
    if isinstance(content := message.get("content", ""), str):
        return content
    return "\n".join(str(part.get("text", "") if isinstance(part, dict) else part) for part in content)


def conversation_of(record: dict[str, Any], key: str) -> Conversation:
    holder, name = field_at(record, key) or ({}, key)
    if (turns := _turns(holder.get(name))) is None:
        fault = "missing or null" if holder.get(name) is None else "not a list of messages"
        cause = f"`{key}` is {fault}. The fields are: {some_names(field_names(record))}. Check --chat_key."
        raise BrokenConversationError("no_messages", cause)
    messages = [_message(turn, number) for number, turn in enumerate(turns, 1)]
    if not any(message["role"] == ASSISTANT for message in messages):
        roles = ", ".join(dict.fromkeys(message["role"][:40] for message in messages)) or "none"
        raise BrokenConversationError(
            "no_assistant_turn", f"the conversation has no assistant turn to learn from. Its roles are: {roles}."
        )
    # Under a nested key, these stand beside the turns or at the top of the record.
    system, tools = (holder.get(name) or record.get(name) for name in (SYSTEM_KEY, TOOLS_KEY))
    # ShareGPT files often keep the system prompt apart from the turns.
    if "role" not in turns[0] and messages[0]["role"] != "system" and system:
        messages.insert(0, {"role": "system", "content": system})
    return Conversation(messages, _tools(tools))


def _turns(value: Any) -> list[Any] | None:
    turns = _parsed(value)
    if isinstance(turns, list):
        return list(map(_parsed, turns))
    # For a `Sequence` of messages, datasets stores a list of each field.
    if isinstance(turns, dict) and all(isinstance(column, list) for column in turns.values()):
        with suppress(ValueError):
            return [dict(zip(turns, turn, strict=True)) for turn in zip(*turns.values(), strict=True)]
    return None


def _message(turn: Any, number: int) -> Message:
    if not isinstance(turn, dict):
        raise _bad_message(number, "is not an object")
    message = {name: value for name, value in turn.items() if value is not None}
    if "role" not in message and "from" in message:
        message = _from_sharegpt(message, number)
    if not isinstance(message.get("role"), str):
        raise _bad_message(number, "has neither `role` and `content`, nor `from` and `value`")
    if message["role"] != ASSISTANT and message["role"].strip().lower() in _OTHER_NAMES_OF_THE_ASSISTANT:
        raise _bad_message(number, f"has the role {message['role']!r}, and only {ASSISTANT!r} gets labels")
    if not isinstance(message.get("content", "" if message.get("tool_calls") else None), str | list):
        raise _bad_message(number, "has no text and no tool calls")
    # Templates know the reasoning under either name.
    if name := next((name for name in _REASONING_KEYS if name in message), None):
        return {"thinking": message[name], **message, "reasoning_content": message[name]}
    return message


def _from_sharegpt(turn: Message, number: int) -> Message:
    speaker, value = str(turn.pop("from")), turn.pop("value", None)
    if speaker == _SHAREGPT_CALL:
        calls = parsed if isinstance(parsed := _parsed(value), list) else [parsed]
        if not calls or not all(isinstance(call, dict) and "name" in call for call in calls):
            raise _bad_message(number, "is a function call, but not JSON with a `name` and `arguments`")
        tool_calls = [{"type": "function", "function": call} for call in calls]
        return {"role": ASSISTANT, "content": "", "tool_calls": tool_calls}
    if speaker not in _SHAREGPT_ROLES:
        known = ", ".join([*_SHAREGPT_ROLES, _SHAREGPT_CALL])
        raise _bad_message(number, f"is from `{speaker[:40]}`, which is not one of {known}")
    return {"role": _SHAREGPT_ROLES[speaker], **({} if value is None else {"content": value}), **turn}


def _tools(value: Any) -> list[dict[str, Any]] | None:
    if not (tools := _parsed(value)):
        return None
    if isinstance(tools, list) and all(isinstance(schema, dict) for schema in map(_parsed, tools)):
        return list(map(_parsed, tools))
    raise BrokenConversationError("bad_message", f"`{TOOLS_KEY}` is not a list of JSON schemas.")


def _parsed(value: Any) -> Any:
    """Tables often hold a nested value as a string of JSON."""
    try:
        return json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        return value


def _bad_message(number: int, fault: str) -> BrokenConversationError:
    return BrokenConversationError("bad_message", f"message {number} {fault}.")
