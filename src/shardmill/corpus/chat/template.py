"""Settling the chat template before the first task, so that a bad one is refused at once."""

import json
from dataclasses import dataclass
from datetime import date
from functools import lru_cache

from jinja2 import TemplateSyntaxError

from shardmill.corpus.chat.messages import Conversation
from shardmill.corpus.chat.rendering import Renderer
from shardmill.corpus.chat.turns import TurnFinder, TurnsNotFoundError
from shardmill.errors import InputError, redact
from shardmill.options.corpus import CorpusOptions
from shardmill.runtime.flow.plan import Workspace
from shardmill.storage import files
from shardmill.text.frozen import FrozenTokenizer
from shardmill.text.spelling import special_tokens_of

MARK_TURNS = "Put {% generation %} and {% endgeneration %} around the assistant's text, and pass --chat_template."
_DEFAULT, _WITH_TOOLS = "default", "tool_use"
_USUAL_TOKENS = {"bos_token", "eos_token"}


@dataclass(frozen=True)
class ChatTemplate:
    """All that decides a conversation's text and its turns, and so part of the cache key."""

    source: str
    # Some tokenizers have a second template, for conversations with tools.
    source_with_tools: str
    # The variables that name a token, such as `eos_token`.
    named_tokens: tuple[tuple[str, str], ...]
    special_tokens: tuple[str, ...]
    # Empty unless the template asks for the date.
    today: str

    def compiled_for(self, conversation: Conversation) -> tuple[Renderer, TurnFinder]:
        return _compiled(self, bool(conversation.tools and self.source_with_tools))


@lru_cache(maxsize=4)
def _compiled(template: ChatTemplate, with_tools: bool) -> tuple[Renderer, TurnFinder]:
    named = dict(template.named_tokens)
    renderer = Renderer(template.source_with_tools if with_tools else template.source, named, template.today)
    finder = TurnFinder(renderer, list(template.special_tokens), named.get("eos_token", ""), with_tools)
    return renderer, finder


def chat_template(space: Workspace[CorpusOptions], tokenizer: FrozenTokenizer) -> ChatTemplate:
    """The template in the file --chat_template, or else the tokenizer's own."""
    path, warnings = space.options.chat_template, space.warnings
    if tokenizer.is_sentencepiece or tokenizer.split_special_tokens:
        raise InputError(
            f"{tokenizer.name} reads special tokens in a text as plain text, so it cannot encode what a chat template "
            "writes. Give the model's Hugging Face name or its folder."
        )
    sources = {_DEFAULT: _read(path)} if path else dict(tokenizer.chat_templates)
    if _DEFAULT not in sources:
        raise InputError(
            f"{tokenizer.name} has no chat template. Give the name or folder of a chat model, or --chat_template FILE."
        )
    name = f"The chat template {redact(path)}" if path else f"The chat template of {tokenizer.name}"
    asks_date = any("strftime_now" in source for source in sources.values())
    template = ChatTemplate(
        source=sources[_DEFAULT],
        source_with_tools=sources.get(_WITH_TOOLS, ""),
        named_tokens=tokenizer.named_tokens,
        special_tokens=tuple(special_tokens_of(tokenizer)),
        today=date.today().isoformat() if asks_date else "",
    )
    renderer, finder = _tried(template, name)
    if asks_date:
        warnings.append(f"{name} can write today's date, so a run on another day may give other tokens.")
    if missing := sorted((renderer.variables & _USUAL_TOKENS) - dict(template.named_tokens).keys()):
        warnings.append(f"{name} uses {' and '.join(missing)}, which {tokenizer.name} does not define.")
    if not finder.has_end_token:
        warnings.append(
            f"{name} does not end an answer with a special token of {tokenizer.name}, so a model may not learn to "
            "stop. Check that the template is meant for this tokenizer."
        )
    return template


def _tried(template: ChatTemplate, name: str) -> tuple[Renderer, TurnFinder]:
    try:
        if template.source_with_tools:
            _compiled(template, True)
        return _compiled(template, False)
    except TemplateSyntaxError as error:
        raise InputError(f"{name}, line {error.lineno}: not valid Jinja: {error.message}") from None
    except TurnsNotFoundError as error:
        raise InputError(f"{name} does not show where the assistant's turns are: {error}. {MARK_TURNS}") from None
    except Exception as error:  # A template is a program, and may raise anything.
        raise InputError(f"{name} fails on a plain conversation: {error}. Give another with --chat_template.") from None


def _read(path: str) -> str:
    try:
        content = files.read_bytes(files.absolute(path))
        source = content.decode(json.detect_encoding(content))
    except (FileNotFoundError, IsADirectoryError):
        raise InputError(f"--chat_template: there is no file {redact(path)}.") from None
    except UnicodeDecodeError:
        raise InputError(f"--chat_template: {redact(path)} is not UTF-8 text. Give a Jinja file.") from None
    if not path.endswith(".json"):
        return source
    try:
        if isinstance(inner := json.loads(source)["chat_template"], str):
            return inner
    except (ValueError, LookupError, TypeError):
        pass
    raise InputError(f"--chat_template: {redact(path)} is not JSON with one `chat_template`. Give a Jinja file.")
