"""Texts in, token ids out. Importing this loads neither numba nor tokenizers."""

from typing import Literal

from shardmill.ragged import Ragged, Texts
from shardmill.text.engines.reference import encode_reference
from shardmill.text.engines.utf8 import encode_utf8
from shardmill.text.frozen import FrozenTokenizer

# Below this, the reference is done long before numba has started.
SMALLEST_TUNED_BYTES = 64 << 10


def encode(tokenizer: FrozenTokenizer, texts: Texts, engine: Literal["auto", "reference"]) -> tuple[Ragged, list[str]]:
    """The int32 ids of each text, without special tokens, and any warnings."""
    if tokenizer.is_bytes:
        return encode_utf8(texts), []
    if engine == "reference":
        return encode_reference(tokenizer, texts), []
    if texts.lengths.sum() < SMALLEST_TUNED_BYTES:
        from shardmill.text.engines.excerpt import encode_little

        return encode_little(tokenizer, texts), []
    from shardmill.text.engines.checked import encode_checked

    return encode_checked(tokenizer, texts)
