"""Settling the chat template before the first task, so that a bad one is refused at once."""

import json
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from jinja2 import TemplateSyntaxError

from shardmill.corpus.chat.rendering import Dialect, Renderer
from shardmill.corpus.chat.turns import TurnFinder, TurnsNotFoundError
from shardmill.errors import InputError, redact
from shardmill.options.corpus import CorpusOptions
from shardmill.storage import files
from shardmill.storage.workspace import Workspace
from shardmill.text.frozen import FrozenTokenizer
from shardmill.tokenization import special_id

MARK_TURNS = "Put {% generation %} and {% endgeneration %} around the assistant's text, and pass --chat_template."
GIVE_A_TEMPLATE = "Give the name or folder of a chat model, or --chat_template FILE."
_DEFAULT, _WITH_TOOLS = "default", "tool_use"
# The end of a text follows the completion, so that a model learns to stop.
_JOINING = (
    "{% for message in messages %}{% if message.role == 'assistant' %}"
    "{% generation %}{{ message.content + eos_token }}{% endgeneration %}"
    "{% else %}{{ message.content }}{% endif %}{% endfor %}"
)


class Compiled(NamedTuple):
    renderer: Renderer
    dialect: Dialect
    finder: TurnFinder


@dataclass(frozen=True)
class ChatTemplate:
    """All that decides a conversation's text and its turns, and so part of the cache key."""

    source: str
    # Some tokenizers have a second template, for conversations with tools.
    source_with_tools: str
    # The variables that name a token, such as `eos_token`.
    named_tokens: tuple[tuple[str, str], ...]
    special_tokens: tuple[str, ...]
    # Whether a special token that a message spells is that token.
    parses_special: bool
    date: str
    # The kinds of content that the template may leave out.
    may_omit: tuple[str, ...]
    # Whether it stands in for a missing template, and only joins a prompt and its completion.
    only_joins: bool = False

    def compiled(self, has_tools: bool) -> Compiled:
        return _compiled(self, has_tools and bool(self.source_with_tools))


@lru_cache(maxsize=4)
def _compiled(template: ChatTemplate, with_tools: bool) -> Compiled:
    named, source = dict(template.named_tokens), template.source_with_tools if with_tools else template.source
    renderer = Renderer(source, named, template.date)
    dialect = Dialect(renderer, source)
    finder = TurnFinder(renderer, dialect, list(template.special_tokens), named.get("eos_token", ""), with_tools)
    return Compiled(renderer, dialect, finder)


def chat_template(space: Workspace[CorpusOptions], tokenizer: FrozenTokenizer) -> ChatTemplate:
    """The template in the file --chat_template, or else the tokenizer's own."""
    options, path = space.options, space.options.chat_template
    if tokenizer.is_sentencepiece or tokenizer.split_special_tokens:
        raise InputError(
            f"{tokenizer.name} reads special tokens in a text as plain text, so it cannot encode what a chat template "
            "writes. Give the model's Hugging Face name or its folder."
        )
    sources = {_DEFAULT: _read(path)} if path else dict(tokenizer.chat_templates)
    named_tokens = _named_tokens(tokenizer)
    if only_joins := _DEFAULT not in sources:
        if options.chat_key:
            raise InputError(f"{tokenizer.name} has no chat template. {GIVE_A_TEMPLATE}")
        named_tokens = _tokens_around_a_text(options, tokenizer)
        sources = {_DEFAULT: "{{ bos_token }}" + _JOINING}
    name = f"The chat template {redact(path)}" if path else f"The chat template of {tokenizer.name}"
    template = ChatTemplate(
        source=sources[_DEFAULT],
        source_with_tools=sources.get(_WITH_TOOLS, ""),
        named_tokens=named_tokens,
        special_tokens=tuple(sorted(tokenizer.special_tokens())),
        parses_special=tokenizer.parses_special,
        date=options.chat_date,
        may_omit=tuple(sorted(options.allow_unwritten)),
        only_joins=only_joins,
    )
    if not _tried(template, name).finder.has_end_token:
        raise InputError(
            f"{name} does not end an answer with a special token of {tokenizer.name}, so a model would not learn to "
            "stop. Give the name or folder of the model that the template is meant for, or write one of this "
            "tokenizer's special tokens after each answer."
        )
    return template


def _named_tokens(tokenizer: FrozenTokenizer) -> tuple[tuple[str, str], ...]:
    """A tokenizer.json names none, and a template would write nothing in their place."""
    spelled = {index: token for token, index in tokenizer.special_tokens().items()}
    ids = {"bos_token": next(iter(tokenizer.prefix_ids), None), "eos_token": tokenizer.eod_id}
    return tokenizer.named_tokens or tuple((name, spelled[index]) for name, index in ids.items() if index in spelled)


def _tokens_around_a_text(options: CorpusOptions, tokenizer: FrozenTokenizer) -> tuple[tuple[str, str], ...]:
    """GPT-2 names a `bos_token`, but starts no text with it."""
    spelled = {index: token for token, index in tokenizer.special_tokens().items()}
    end = special_id(
        tokenizer, flag="eod_token", token=options.eod_token, own_id=tokenizer.eod_id, role="end-of-document"
    )
    before = tokenizer.prefix_ids if options.add_special_tokens else ()
    return ("bos_token", "".join(spelled.get(index, "") for index in before)), ("eos_token", spelled.get(end, ""))


def _tried(template: ChatTemplate, name: str) -> Compiled:
    try:
        template.compiled(has_tools=True)
        return template.compiled(has_tools=False)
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
