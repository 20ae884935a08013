"""A chat template in jinja2's sandbox, set up as transformers sets it up.

While the text is written, we note where each `{% generation %}` block lies, and which stretch each pass of a loop
over the messages writes. Neither changes the text.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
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
