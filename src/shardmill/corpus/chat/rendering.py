"""Running a chat template, and finding out what it makes of a record: which forms it knows, and what it leaves out.

The template runs in jinja2's sandbox, set up as transformers sets it up. While the text is written, we note where each
`{% generation %}` block lies, and which stretch each pass of a loop over the messages writes. Neither changes the text.
"""

import json
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from itertools import product
from typing import Any, NoReturn

from jinja2 import TemplateError, meta, nodes, pass_context
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.visitor import NodeTransformer

from shardmill.corpus.chat.messages import (
    ASSISTANT,
    BrokenConversationError,
    Conversation,
    Message,
    bad_message,
    has_calls,
    parsed,
)

# Characters of the rendered text: the first, and the one after the last.
Stretch = tuple[int, int]

# No template can spell this name, so none can reach the notes.
_NOTES = "our notes"

_FIRST_SURROGATE = 0xD800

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


@dataclass
class Rendered:
    text: str = ""
    # Where each `{% generation %}` block starts, and what it wrote.
    marked: list[tuple[int, str]] = field(default_factory=list)
    # What a loop wrote while it was at a message of the assistant.
    passes: list[Stretch] = field(default_factory=list)
    written: int = 0
    # By loop, where its present pass began, if that is one for the assistant.
    open_passes: dict[int, int] = field(default_factory=dict)

    def next_pass(self, loop: int, item: object) -> None:
        if (start := self.open_passes.pop(loop, self.written)) < self.written:
            self.passes.append((start, self.written))
        if isinstance(item, dict) and item.get("role") == ASSISTANT:
            self.open_passes[loop] = self.written


class _Generation(Extension):
    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return nodes.CallBlock(self.call_method("note_block"), [], [], body).set_lineno(line)

    @pass_context
    def note_block(self, context: Context, caller: Callable[[], str]) -> str:
        text, notes = caller(), context[_NOTES]
        notes.marked.append((notes.written, text))
        return text


@pass_context
def _note_pass(context: Context, item: object, loop: int) -> None:
    context[_NOTES].next_pass(loop, item)


class _WatchLoops(NodeTransformer):
    def visit_For(self, loop: nodes.For) -> list[nodes.Node]:
        self.generic_visit(loop)
        if not isinstance(loop.target, nodes.Name):
            return [loop]

        def note(item: nodes.Expr) -> nodes.Node:
            call = nodes.Filter(item, "note_pass", [nodes.Const(id(loop))], [], None, None)
            return nodes.ExprStmt(call).set_lineno(loop.lineno)

        loop.body.insert(0, note(nodes.Name(loop.target.name, "load")))
        return [loop, note(nodes.Const(None))]


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)


def _to_json(
    value: Any, ensure_ascii: bool = False, indent: Any = None, separators: Any = None, sort_keys: bool = False
) -> str:
    """jinja2's own filter sorts keys and escapes HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)


class Renderer:
    """`date` is the ISO date that the template is told is today's, if it asks."""

    def __init__(self, source: str, special_tokens: dict[str, str], date: str) -> None:
        sandbox = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, loopcontrols]
        )
        sandbox.filters |= {"tojson": _to_json, "note_pass": _note_pass}
        sandbox.globals["raise_exception"] = _refuse
        sandbox.globals["strftime_now"] = lambda form: datetime.fromisoformat(date).strftime(form)
        tree = sandbox.parse(source)
        self.has_marks = any(each.name == "note_block" for each in tree.find_all(nodes.ExtensionAttribute))
        self.variables = meta.find_undeclared_variables(sandbox.parse(source))
        self._template = sandbox.from_string(_WatchLoops().visit(tree).set_environment(sandbox))
        self._special_tokens = special_tokens

    def render(self, conversation: Conversation, add_generation_prompt: bool = False) -> Rendered:
        notes, pieces = Rendered(), []
        for piece in self._template.generate(
            {"documents": None, **conversation.variables, **self._special_tokens, _NOTES: notes},
            messages=conversation.messages,
            tools=conversation.tools,
            add_generation_prompt=add_generation_prompt,
        ):
            pieces.append(piece)
            notes.written += len(piece)
        notes.text = "".join(pieces)
        return notes


class Quoting:
    """Tells the special tokens that a template writes from those that a record only quotes.

    The conversation is rendered once more, with the first character of each quoted token swapped for a surrogate, which
    no valid text has. That text has the same length, and every special token in it is the template's.
    """

    def __init__(self, special_tokens: Collection[str]) -> None:
        longest_first = sorted(special_tokens, key=len, reverse=True)
        self.pattern = re.compile("|".join(map(re.escape, longest_first)) or "(?!)")
        self._starts = re.compile(f"(?={self.pattern.pattern}).", re.DOTALL)
        in_json = (json.dumps(token, ensure_ascii=False)[1:-1] for token in longest_first)
        self._in_json = re.compile("|".join(map(re.escape, in_json)) or "(?!)")
        firsts = sorted({token[0] for token in special_tokens})
        self._surrogates = {first: chr(_FIRST_SURROGATE + number) for number, first in enumerate(firsts)}
        self._originals = {ord(surrogate): first for first, surrogate in self._surrogates.items()}

    def is_in(self, conversation: Conversation) -> bool:
        if any(self.pattern.search(message["content"] or "") for message in conversation.messages):
            return True
        others = [message for message in conversation.messages if len(message) > 2]
        if not (others or conversation.tools or conversation.variables):
            return False
        return bool(
            self._in_json.search(json.dumps([others, conversation.tools, conversation.variables], ensure_ascii=False))
        )

    def hidden(self, conversation: Conversation) -> Conversation:
        fields = {name: self._hidden(getattr(conversation, name)) for name in ("messages", "tools", "variables")}
        return replace(conversation, **fields)

    def revealed(self, text: str) -> str:
        return text.translate(self._originals)

    def _hidden(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._starts.sub(lambda found: self._surrogates[found[0]], value)
        if isinstance(value, dict):
            return {self._hidden(name): self._hidden(inner) for name, inner in value.items()}
        return list(map(self._hidden, value)) if isinstance(value, list) else value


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
