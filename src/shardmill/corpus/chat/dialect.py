"""What a chat template makes of a record: the roles and tool calls that it knows, and what it leaves out."""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any

from shardmill.corpus.chat.messages import (
    ASSISTANT,
    BrokenConversationError,
    Conversation,
    Message,
    bad_message,
    has_calls,
    parsed,
)
from shardmill.corpus.chat.rendering import Renderer

_USUAL_ROLES = ("system", "user", ASSISTANT, "tool")
# Each is used unless the template knows the role by this name.
_OTHER_ROLES = {"developer": "system"} | dict.fromkeys(
    ["function", "function_response", "tool_response", "observation", "ipython"], "tool"
)
_NAME, _VALUE, _THOUGHT = "sample_tool", "Samplevalue", "Samplethought"
_QUESTION = {"role": "user", "content": "Question"}
_ANSWER = {"role": ASSISTANT, "content": "Answer"}
_PARAMETERS = {"type": "object", "properties": {"key": {"type": "string", "description": "Key"}}, "required": ["key"]}
_TOOLS = [{"type": "function", "function": {"name": _NAME, "description": "Tool", "parameters": _PARAMETERS}}]
_CALL = {"id": "call12345", "type": "function", "function": {"name": _NAME, "arguments": {"key": _VALUE}}}
_WITH_A_CALL: list[Message] = [
    _QUESTION,
    {"role": ASSISTANT, "content": "", "tool_calls": [_CALL]},
    {"role": "tool", "content": "Sampleresult", "tool_call_id": _CALL["id"]},
]

_THOUGHT_END = "</think>"
_MARKER = "Markerword"


@dataclass(frozen=True)
class _CallForm:
    arguments_as_text: bool = False
    # The `content` of a message that only calls.
    no_text: str | None = ""


class Dialect:
    """Templates differ in the roles that they know, and in the form in which they take a tool call.

    Given another form, most write garbage and raise nothing. So each is tried on samples.
    """

    def __init__(self, renderer: Renderer, source: str) -> None:
        self._renderer = renderer
        # These two are fields of a tool call as well.
        self._roles = {*_USUAL_ROLES, *re.findall(r"""['"](\w+)['"]""", source)} - {"function", "content"}

    def with_known_roles(self, conversation: Conversation) -> Conversation:
        if {message["role"] for message in conversation.messages} <= self._roles:
            return conversation
        messages = []
        for number, message in enumerate(conversation.messages, 1):
            if (role := message["role"]) not in self._roles and not (role := _OTHER_ROLES.get(role.lower())):
                known = ", ".join(_USUAL_ROLES)
                raise bad_message(number, f"has the role {message['role'][:40]!r}, which is not one of {known}")
            messages.append(message | {"role": role})
        return replace(conversation, messages=messages)

    def with_its_calls(self, conversation: Conversation) -> Conversation:
        if not has_calls(conversation.messages):
            return conversation
        return _with_calls(conversation, self._call_form or _CallForm())

    @cached_property
    def sample_call(self) -> Conversation:
        """A question, a call and its result."""
        return self.with_its_calls(Conversation(_WITH_A_CALL, _TOOLS))

    @cached_property
    def omits_tools(self) -> bool:
        return self._omits(_NAME, Conversation([_QUESTION, _ANSWER], _TOOLS))

    @cached_property
    def omits_calls(self) -> bool:
        return not self._call_form and self._omits(_VALUE, self.sample_call)

    @cached_property
    def omits_reasoning(self) -> bool:
        thoughtful = _ANSWER | dict.fromkeys(["reasoning_content", "thinking"], _THOUGHT)
        return self._omits(_THOUGHT, Conversation([_QUESTION, thoughtful]))

    def _omits(self, word: str, sample: Conversation) -> bool:
        """A template that rejects the sample will say for itself what it makes of a record."""
        text = self._tried(sample)
        return text is not None and word not in text

    @cached_property
    def _call_form(self) -> _CallForm | None:
        sizes = {}
        for form in (_CallForm(*each) for each in product([False, True], ["", None])):
            text = self._tried(_with_calls(Conversation(_WITH_A_CALL, _TOOLS), form)) or ""
            # The first is how Python prints a dict, and the second is JSON inside JSON.
            if _VALUE in text and f"'key': '{_VALUE}'" not in text and f'\\"{_VALUE}' not in text:
                sizes[form] = len(text)
        # A longer text has "None" in it, or an empty message before the call.
        return min(sizes, key=lambda form: (form.arguments_as_text, sizes[form]), default=None)

    def _tried(self, sample: Conversation) -> str | None:
        with suppress(Exception):  # A template is a program, and may raise anything.
            return self._renderer.render(sample).text
        return None


def function_of(call: dict[str, Any]) -> Any:
    return call.get("function", call)


def _with_calls(conversation: Conversation, form: _CallForm) -> Conversation:
    def converted(message: Message, number: int) -> Message:
        calls = message["tool_calls"] if isinstance(message["tool_calls"], list) else [message["tool_calls"]]
        return message | {
            "content": message["content"] or form.no_text,
            "tool_calls": [_call(parsed(call), form, number) for call in calls],
        }

    numbered = enumerate(conversation.messages, 1)
    return replace(
        conversation, messages=[converted(each, at) if "tool_calls" in each else each for at, each in numbered]
    )


def _call(call: Any, form: _CallForm, number: int) -> dict[str, Any]:
    function = function_of(call) if isinstance(call, dict) else None
    if not isinstance(function, dict) or not isinstance(function.get("name"), str):
        raise bad_message(number, "has a tool call without a `name`")
    given = function.get("arguments") or {}
    if not isinstance(arguments := parsed(given), dict):
        raise bad_message(number, f"calls `{function['name'][:40]}` with arguments that are not a JSON object")
    if form.arguments_as_text:
        arguments = given if isinstance(given, str) else json.dumps(arguments, ensure_ascii=False)
    around = {} if function is call else call
    return around | {"type": call.get("type", "function"), "function": function | {"arguments": arguments}}


def check_is_written(
    conversation: Conversation, text: str, renderer: Renderer, dialect: Dialect, allowed: Collection[str]
) -> None:
    """A template leaves out in silence whatever it does not know, so the text is compared with the record."""
    _check_calls(conversation, text, dialect)
    for kind, what in _unwritten(conversation, text, renderer, dialect):
        if kind not in allowed:
            raise BrokenConversationError(
                "unwritten",
                f"the chat template leaves out {what}. "
                f"Give another with --chat_template, or train without it: --allow_unwritten {kind}.",
            )


def _check_calls(conversation: Conversation, text: str, dialect: Dialect) -> None:
    """There is no allowing this: the model would learn an empty answer."""
    for number, message in enumerate(conversation.messages, 1):
        if "tool_calls" in message:
            names = Counter(function_of(call)["name"] for call in message["tool_calls"])
            if dialect.omits_calls or any(text.count(name) < count for name, count in names.items()):
                cause = f"message {number} calls a tool, but the chat template does not write tool calls."
                raise BrokenConversationError("template_error", cause)


def _unwritten(
    conversation: Conversation, text: str, renderer: Renderer, dialect: Dialect
) -> Iterator[tuple[str, str]]:
    if conversation.tools:
        functions = [each for each in map(function_of, conversation.tools) if isinstance(each, dict)]
        if dialect.omits_tools or any(str(function.get("name", "")) not in text for function in functions):
            yield "tools", "`tools`"
    if "documents" in conversation.variables and "documents" not in renderer.variables:
        yield "documents", "`documents`"
    place, count = 0, len(conversation.messages)
    for number, message in enumerate(conversation.messages, 1):
        said, is_last = (message["content"] or "").strip(), number == count
        # Many templates keep only the last answer's reasoning, as the model will when it is used.
        thought = str(message["reasoning_content"]).strip() if "reasoning_content" in message else ""
        if thought not in text and (dialect.omits_reasoning or (is_last and not _has_words(text, thought))):
            yield "reasoning", f"the reasoning of message {number}"
        if (found := text.find(said, place)) >= 0:
            place = found + len(said)
            continue
        if message["role"] == ASSISTANT and _THOUGHT_END in said:
            thought, _, said = said.rpartition(_THOUGHT_END)
            if is_last and not _has_words(text, thought.replace("<think>", "")):
                yield "reasoning", f"the reasoning of message {number}"
        if said.strip() not in text and not _is_reached(conversation, number - 1, renderer):
            kind = "system" if message["role"] == "system" else "text"
            yield kind, "the system prompt" if kind == "system" else f"the text of message {number}"


def _has_words(text: str, said: str) -> bool:
    """A template may change the spaces, or escape the text as JSON."""
    return said.strip() in text or all(word in text for word in re.findall(r"\w+", said))


def _is_reached(conversation: Conversation, index: int, renderer: Renderer) -> bool:
    """Whether the template writes this message's text in some form."""
    messages = list(conversation.messages)
    messages[index] = messages[index] | {"content": _MARKER}
    try:
        return _MARKER in renderer.render(replace(conversation, messages=messages)).text
    except Exception:  # A template that rejects other text does read it.
        return True
