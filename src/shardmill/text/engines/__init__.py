"""Texts in, token ids out."""

from typing import Literal

from shardmill.ragged import Ragged, Texts
from shardmill.text.engines.reference import encode_reference
from shardmill.text.frozen import FrozenTokenizer


def encode(
    tokenizer: FrozenTokenizer, texts: Texts, engine: Literal["auto", "reference"]
) -> tuple[Ragged, list[str]]:
    """The int32 ids of each text, without special tokens, and any warnings."""
    return encode_reference(tokenizer, texts), []
