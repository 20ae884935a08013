"""The engine of the `bytes` tokenizer, whose ids are a text's UTF-8."""

from collections.abc import Iterable

import numpy as np

from shardmill.ragged import Ragged, Texts, offsets_of
from shardmill.text.byte_vocabulary import SPECIAL_BYTES

_AS_TEXT = {0x100 + byte: byte for byte in range(SPECIAL_BYTES)}


def encode_utf8(texts: Texts, parses_special: bool) -> Ragged:
    joined = np.frombuffer(b"".join(texts.as_bytes()), np.uint8)
    ids = joined.astype(np.int32)
    if not parses_special and joined.min(initial=0xFF) < SPECIAL_BYTES:
        ids[joined < SPECIAL_BYTES] += 0x100
    return Ragged(ids, offsets_of(texts.lengths))


def decode_utf8(ids: Iterable[int]) -> str:
    """Invalid UTF-8 becomes U+FFFD. So does an id that is no byte, by way of 0xFF, which is never valid."""
    return bytes(_AS_TEXT.get(index, min(index, 0xFF)) for index in ids).decode(errors="replace")
