"""A chat template in jinja2's sandbox, set up as transformers sets it up.

While the text is written, we note where each `{% generation %}` block lies, and which stretch each pass of a loop
over the messages writes. Neither changes the text.
"""

import json
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, NoReturn

from jinja2 import TemplateError, meta, nodes, pass_context
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.visitor import NodeTransformer

from shardmill.corpus.chat.messages import ASSISTANT, Conversation

# Characters of the rendered text: the first, and the one after the last.
Stretch = tuple[int, int]

# No template can spell this name, so none can reach the notes.
_NOTES = "our notes"

_FIRST_SURROGATE = 0xD800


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
