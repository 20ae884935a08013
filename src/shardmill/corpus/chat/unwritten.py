"""What a record says and its rendered text does not. A template leaves out in silence whatever it does not know."""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import replace

from shardmill.corpus.chat.dialect import Dialect, function_of
from shardmill.corpus.chat.messages import ASSISTANT, BrokenConversationError, Conversation
from shardmill.corpus.chat.rendering import Renderer

_THOUGHT_END = "</think>"
_MARKER = "Markerword"


def check_is_written(
    conversation: Conversation, text: str, renderer: Renderer, dialect: Dialect, allowed: Collection[str]
) -> None:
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
