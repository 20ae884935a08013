"""From an item's ids to its text, without transformers wherever the tokenizer is frozen already."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any

from shardmill.errors import InputError
from shardmill.formats import fairseq_dictionary
from shardmill.storage.blobs import digest_of
from shardmill.text.byte_vocabulary import BYTES
from shardmill.text.engines.utf8 import decode_utf8
from shardmill.text.frozen import freeze, frozen_path
from shardmill.text.sentencepiece_model import SentencePieceModel


def by_dictionary(url: str, ids: Sequence[int]) -> str:
    symbols = [*fairseq_dictionary.SPECIALS, *(symbol for symbol, _ in fairseq_dictionary.read(url))]
    return " ".join(symbols[index] if 0 <= index < len(symbols) else _unknown(index) for index in ids)


def by_tokenizer(name: str, ids: Sequence[int], digest: str = "") -> str:
    """With a `digest`, only that very tokenizer will do, whatever the name stands for by now."""
    if name == BYTES:
        return decode_utf8(index if index >= 0 else 0xFF for index in ids)
    from tokenizers import Tokenizer

    content = _frozen_content(name, digest)
    load: Any = SentencePieceModel.from_frozen if SentencePieceModel.is_frozen_form(content) else Tokenizer.from_buffer
    tokenizer = load(content)
    # tokenizers would silently skip an id that is not in its vocabulary.
    runs = groupby(ids, lambda index: 0 <= index < 1 << 32 and tokenizer.id_to_token(index) is not None)
    return "".join(
        tokenizer.decode(list(run), skip_special_tokens=False) if in_vocabulary else "".join(map(_unknown, run))
        for in_vocabulary, run in runs
    )


def _frozen_content(name: str, digest: str) -> bytes:
    with suppress(FileNotFoundError):
        if digest.isalnum() and digest_of(content := frozen_path(digest).read_bytes()) == digest:
            return content
    current_digest = freeze(name).digest
    if digest and current_digest != digest:
        raise InputError(f"Tokenizer {name} has changed since the run.")
    return frozen_path(current_digest).read_bytes()


def _unknown(index: int) -> str:
    return f"<unknown id {index}>"
