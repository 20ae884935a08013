"""The engine of the `bytes` tokenizer, whose ids are a text's UTF-8."""

from collections.abc import Iterable

import numpy as np

from shardmill.ragged import Ragged, Texts, offsets_of


def encode_utf8(texts: Texts) -> Ragged:
    joined = b"".join(texts.as_bytes())
    return Ragged(np.frombuffer(joined, np.uint8).astype(np.int32), offsets_of(texts.lengths))


def decode_utf8(ids: Iterable[int]) -> str:
    """Invalid UTF-8 becomes U+FFFD. So does an id that is no byte, by way of 0xFF, which is never valid."""
    return bytes(min(index, 0xFF) for index in ids).decode(errors="replace")
