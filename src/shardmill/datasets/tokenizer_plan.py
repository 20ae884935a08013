"""Settling a flow's tokenizer before its first task."""

from dataclasses import replace
from typing import Any

from shardmill.errors import InputError, printable, redact
from shardmill.first_use import announce
from shardmill.storage import files
from shardmill.storage.cache import NoFacts, Sink, key_of
from shardmill.storage.workspace import Workspace
from shardmill.text.frozen import FrozenTokenizer, freeze


def resolved_tokenizer(space: Workspace[Any], name: str) -> FrozenTokenizer:
    tokenizer = freeze(
        name,
        before_loading=lambda: announce(f"loading the tokenizer {printable(redact(name))}"),
        parses_special=space.options.parses_special_tokens,
    )
    space.warnings += tokenizer.warnings
    return tokenizer


def within_reach(space: Workspace[Any], tokenizer: FrozenTokenizer) -> FrozenTokenizer:
    """Workers on other machines cannot read this user's cache, so they get a copy in the stage cache."""
    if space.options.runner in ("inline", "process"):
        return tokenizer

    def copy(sink: Sink) -> NoFacts:
        sink.part("json", files.read_bytes(tokenizer.url))
        return {}

    return replace(tokenizer, url=space.cache.fetch("tokenizer", key_of(tokenizer.digest), copy).blobs["json"].url)


def special_id(tokenizer: FrozenTokenizer, flag: str, token: str, own_id: int | None, role: str) -> int:
    """The id of the token that a flag names, or else the tokenizer's own for that role."""
    found = tokenizer.token_id(token) if token else own_id
    if found is not None:
        return found
    if token:
        raise InputError(f"--{flag}: {token!r} is not in the vocabulary of {tokenizer.name}.")
    raise InputError(f"{tokenizer.name} has no {role} token. Name one of its tokens with --{flag}.")


def unknown_id(tokenizer: FrozenTokenizer) -> int | None:
    """None where it is also the end of text, as in GPT-2, which has a token for every byte."""
    return None if tokenizer.unk_id == tokenizer.eos_id else tokenizer.unk_id


def tokenizer_details(tokenizer: FrozenTokenizer) -> dict[str, Any]:
    return {"name": tokenizer.name, "vocabulary": tokenizer.vocab_size, "digest": tokenizer.digest}
