"""A tokenizer resolved once into a file, which workers load without transformers or the network."""

import json
import os
import pickle
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shardmill.children import end_child, last_line, start_child
from shardmill.errors import InputError, RunError, redact
from shardmill.first_use import user_cache
from shardmill.storage import files
from shardmill.storage.blobs import digest_of
from shardmill.storage.cache import read_record, write_record
from shardmill.text.byte_vocabulary import (
    BYTE_ROLES,
    BYTE_TOKENS,
    BYTE_VOCAB_SIZE,
    BYTES,
    TEXT_TOKENS,
    byte_id,
    byte_spec,
)
from shardmill.text.naming import TokenizerSource, identify
from shardmill.text.sentencepiece_model import SentencePieceModel
from shardmill.text.special_tokens import document_separator, find_special, without_special
from shardmill.text.table_cache import cached_json

if TYPE_CHECKING:
    from tokenizers import Tokenizer

_VERSION = 3
# Raise this when the rules of `special_tokens` change.
_TEXT_VERSION = 1


@dataclass(frozen=True)
class FrozenTokenizer:
    """A reference to a frozen tokenizer.json or SentencePiece model, with the facts that planning needs."""

    name: str
    url: str
    digest: str
    vocab_size: int
    cls_id: int | None
    sep_id: int | None
    bos_id: int | None
    eos_id: int | None
    unk_id: int | None
    pad_id: int | None
    mask_id: int | None
    prefix_ids: tuple[int, ...]
    suffix_ids: tuple[int, ...]
    # The one setting of transformers that changes ids and has no place in a tokenizer.json.
    split_special_tokens: bool = False
    # What freezing changed that the user should know of.
    warnings: tuple[str, ...] = ()
    is_sentencepiece: bool = False
    # Each chat template with its name, and each token that a template can name, such as `eos_token`.
    chat_templates: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    named_tokens: tuple[tuple[str, str], ...] = ()
    # Whether a text that spells a special token gives its id, wherever the tokenizer's own library would.
    parses_special: bool = False

    @property
    def is_bytes(self) -> bool:
        return self.name == BYTES

    @property
    def eod_id(self) -> int | None:
        """The token that separates documents."""
        return document_separator(self.special_tokens(), self.eos_id, self.sep_id)

    @property
    def skips_flagged_tokens(self) -> bool:
        """The setting `encode_special_tokens` of the tokenizers library."""
        return self.split_special_tokens or not self.parses_special

    def fingerprint(self) -> str:
        """Equal for tokenizers that give equal ids."""
        parsing = f"{self.digest}-split" if self.split_special_tokens else self.digest
        return parsing if self.parses_special else f"{parsing}-text{_TEXT_VERSION}-{_roles_digest(self)}"

    def parsing(self) -> "FrozenTokenizer":
        """The tokenizer as its maker wrote it, which is also the one that decodes."""
        return replace(self, parses_special=True)

    def special_tokens(self) -> dict[str, int]:
        return {token: index for token, index, _ in _special_tokens(self.parsing())}

    def parsed_spellings(self) -> list[str]:
        """What a text must spell for `parses_special` to matter."""
        reachable = [token for token, _, is_reserved in _special_tokens(self.parsing()) if not is_reserved]
        return [] if self.split_special_tokens else reachable

    def token_id(self, token: str) -> int | None:
        if self.is_bytes:
            return byte_id(token)
        with suppress(ValueError):
            return self.tokens().index(token)
        return None

    def tokens(self) -> list[str | None]:
        """The token of each id, or None where an id is unused."""
        if self.is_bytes:
            return [*BYTE_TOKENS, *[None] * (self.vocab_size - len(BYTE_TOKENS))]
        tokens: list[str | None] = json.loads(saved_tokens(self.digest, self.parsing().load))
        return tokens

    def content(self) -> bytes:
        """The file that the engines read."""
        if self.parses_special:
            return _intact_content(self)
        if self.is_bytes:
            return json.dumps(byte_spec(TEXT_TOKENS)).encode()
        name = f"{self.fingerprint()}.tokenizer"
        return cached_json(name, lambda: without_special(_intact_content(self), self.special_tokens(), self.digest))

    def spec(self) -> dict[str, Any]:
        """That file, parsed."""
        spec: dict[str, Any] = json.loads(self.content())
        return spec

    def load(self) -> "Tokenizer | SentencePieceModel":
        """The reference tokenizer. The whole process shares it, so do not change it."""
        return _load(self)

    def load_anew(self) -> "Tokenizer | SentencePieceModel":
        return _load.__wrapped__(self)


def _role_ids(frozen: FrozenTokenizer) -> list[int]:
    roles = (frozen.cls_id, frozen.sep_id, frozen.bos_id, frozen.eos_id, frozen.unk_id, frozen.pad_id, frozen.mask_id)
    return sorted({index for index in (*roles, *frozen.prefix_ids, *frozen.suffix_ids) if index is not None})


def _roles_digest(frozen: FrozenTokenizer) -> str:
    """One file may come with other roles, and a role makes a token special."""
    return digest_of(json.dumps(_role_ids(frozen)).encode())[:16]


@lru_cache(maxsize=2)
def _special_tokens(frozen: FrozenTokenizer) -> list[tuple[str, int, bool]]:
    if frozen.is_bytes:
        return [(chr(byte), byte, False) for byte in _role_ids(frozen)]

    def build() -> bytes:
        tokens = frozen.tokens()
        found = find_special(frozen.content(), tokens, _role_ids(frozen))
        return json.dumps([(tokens[index], index, is_reserved) for index, is_reserved in found]).encode()

    name = f"{frozen.digest}.v{_TEXT_VERSION}-{_roles_digest(frozen)}.special"
    return list(map(tuple, json.loads(cached_json(name, build))))


def saved_tokens(digest: str, load: Callable[[], "Tokenizer | SentencePieceModel"]) -> bytes:
    """The token of each id, as JSON."""

    def build() -> bytes:
        tokenizer = load()
        size = max(tokenizer.get_vocab(with_added_tokens=True).values()) + 1
        return json.dumps([tokenizer.id_to_token(index) for index in range(size)], ensure_ascii=False).encode()

    return cached_json(f"{digest}.tokens", build)


def frozen_path(digest: str) -> Path:
    return user_cache("tokenizers") / f"{digest}.json"


def frozen_content(digest: str) -> bytes | None:
    """The frozen file in the user's cache, unless it is missing or damaged."""
    with suppress(FileNotFoundError):
        if digest_of(content := frozen_path(digest).read_bytes()) == digest:
            return content
    return None


def freeze(
    name: str, before_loading: Callable[[], None] = lambda: None, parses_special: bool = False
) -> FrozenTokenizer:
    """Freeze a Hub name, a folder, a tokenizer's file or `bytes`, unless the user's cache already holds it."""
    if name == BYTES:
        return replace(_freeze_bytes(), parses_special=parses_special)
    shown = redact(name)
    try:
        named = identify(name)
    except OSError as error:
        raise InputError(f"Tokenizer {shown} cannot be read: {redact(str(error))}. Check access to it.") from None
    record = user_cache("tokenizers") / f"{digest_of(named.identity.encode())}.v{_VERSION}.record"
    facts = read_record(str(record))
    if not facts or not frozen_content(facts["digest"]):
        before_loading()
        facts = _resolve(shown, named)
        write_record(str(record), facts)
    fields: dict[str, Any] = {key: _hashable(value) for key, value in facts.items()}
    return FrozenTokenizer(name=shown, url=str(frozen_path(facts["digest"])), parses_special=parses_special, **fields)


def _hashable(value: Any) -> Any:
    return tuple(map(_hashable, value)) if isinstance(value, list) else value


def _freeze_bytes() -> FrozenTokenizer:
    content = json.dumps(byte_spec(BYTE_TOKENS)).encode()
    digest = digest_of(content)
    path = frozen_path(digest)
    if not frozen_content(digest):
        files.write_bytes(str(path), content)
    roles: dict[str, Any] = {f"{role}_id": byte for role, byte in BYTE_ROLES.items()}
    return FrozenTokenizer(
        name=BYTES,
        url=str(path),
        digest=digest,
        vocab_size=BYTE_VOCAB_SIZE,
        cls_id=None,
        sep_id=None,
        prefix_ids=(),
        suffix_ids=(),
        **roles,
    )


def _resolve(shown: str, named: TokenizerSource) -> dict[str, Any]:
    """Resolve in a child, which takes the memory and the log lines of transformers with it."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as log:
        question, answer = Path(folder) / "named.pickle", Path(folder) / "answer.json"
        question.write_bytes(pickle.dumps(named))
        child = start_child("shardmill.text.resolver", [question, answer], [], os.environ, stderr=log)
        try:
            status = child.wait()
        finally:
            end_child(child)
        if status:
            raise RunError(
                f"Tokenizer {shown}: the process that loads it ended with exit status {status}. {last_line(log)}"
            )
        facts: dict[str, Any] = json.loads(answer.read_bytes())
    if "error" in facts:
        raise InputError(f"Tokenizer {shown}: {facts['error']}")
    return facts


@lru_cache(maxsize=2)
def _load(frozen: FrozenTokenizer) -> "Tokenizer | SentencePieceModel":
    from tokenizers import Tokenizer, models

    content = frozen.content()
    if frozen.is_sentencepiece:
        return SentencePieceModel.from_frozen(content)
    tokenizer: Tokenizer
    # tokenizers wrote the file, so this is how it is spelled. Inside a string the quotes would be escaped.
    if b'"model":{"type":"Unigram"' in content:
        # The JSON parser in tokenizers misrounds a quarter of XLM-R's scores, which breaks ties
        # differently ("van0000000"). So Python parses them, and a stand-in only numbers the added tokens.
        spec = json.loads(content)
        model, added = spec["model"], {token["content"]: token["id"] for token in spec["added_tokens"]}
        spec["model"] = {"type": "WordLevel", "vocab": added, "unk_token": ""}
        tokenizer = Tokenizer.from_str(json.dumps(spec))
        pieces = [(piece, score) for piece, score in model.pop("vocab")]
        tokenizer.model = models.Unigram(pieces, model["unk_id"], model["byte_fallback"])
    else:
        tokenizer = Tokenizer.from_buffer(content)
    tokenizer.encode_special_tokens = frozen.skips_flagged_tokens
    return tokenizer


def _intact_content(frozen: FrozenTokenizer) -> bytes:
    if files.exists(frozen.url):
        content = files.read_bytes(frozen.url)
        if digest_of(content) == frozen.digest:
            return content
    with suppress(InputError):
        if freeze(frozen.name).digest == frozen.digest:
            return frozen_path(frozen.digest).read_bytes()
    raise RunError(
        f"Tokenizer {frozen.name}: its cached copy {redact(frozen.url)} is missing or damaged, and the original is "
        "gone or has changed. Run the command again."
    )


def turn_off_dropout(tokenizer: Any) -> list[str]:
    """BPE dropout gives a text other ids each time, which no rerun could repeat. Returns a warning if there was any."""
    dropout = getattr(tokenizer.model, "dropout", None)
    if not dropout:
        return []
    tokenizer.model.dropout = None
    return [f"The tokenizer was saved with BPE dropout {dropout:.3g}. It is turned off, so that runs are reproducible."]
