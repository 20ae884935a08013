"""The `bytes` tokenizer, whose ids are the bytes of a text's UTF-8, and how other vocabularies spell a byte."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from shardmill.ragged import Ragged, Texts, offsets_of

BYTES = "bytes"
BYTE_VOCAB_SIZE = 512
BYTE_ROLES = {"eos": 0, "unk": 0, "pad": 1, "bos": 2, "mask": 3}
# Visible ASCII names itself. No name holds whitespace, so each fits on a line of a fairseq dictionary.
BYTE_TOKENS = [chr(byte) if 0x20 < byte < 0x7F else f"<0x{byte:02X}>" for byte in range(256)]
# The name of a byte's token, here and in any vocabulary that falls back to bytes.
BYTE_TOKEN = re.compile("<0x([0-9A-F]{2})>")
# Byte-level BPE spells each byte as itself if that is visible, and else in turn from U+0100.
_HIDDEN = [*range(0x21), *range(0x7F, 0xA1), 0xAD]
BYTE_LEVEL = "".join(chr(0x100 + _HIDDEN.index(byte) if byte in _HIDDEN else byte) for byte in range(256))
FROM_BYTE_LEVEL = {ord(char): byte for byte, char in enumerate(BYTE_LEVEL)}
SPECIAL_BYTES = max(BYTE_ROLES.values()) + 1
# In a text, the bytes whose ids are special take the first ids that no byte has.
TEXT_TOKENS = [*(f"<{n}>" for n in range(SPECIAL_BYTES)), *BYTE_TOKENS[SPECIAL_BYTES:], *BYTE_TOKENS[:SPECIAL_BYTES]]

_AS_TEXT = {0x100 + byte: byte for byte in range(SPECIAL_BYTES)}


def byte_id(token: str) -> int | None:
    """The byte that an ASCII character, or a name such as `<0x0A>`, stands for."""
    if len(token) == 1 and token.isascii():
        return ord(token)
    return int(token[3:5], 16) if re.fullmatch("<0x[0-9A-Fa-f]{2}>", token) else None


def byte_spec(tokens: list[str]) -> dict[str, Any]:
    """The tokenizer.json for these tokens: a BPE without merges that falls back to bytes."""
    vocab = {token: index for index, token in enumerate(tokens)}
    return dict.fromkeys(["normalizer", "pre_tokenizer", "post_processor"]) | {
        "version": "1.0",
        "added_tokens": [],
        "decoder": {"type": "Sequence", "decoders": [{"type": "ByteFallback"}, {"type": "Fuse"}]},
        "model": {"type": "BPE", "vocab": vocab, "merges": [], "byte_fallback": True},
    }


def encode_utf8(texts: Texts, parses_special: bool) -> Ragged:
    joined = np.frombuffer(b"".join(texts.as_bytes()), np.uint8)
    ids = joined.astype(np.int32)
    if not parses_special and joined.min(initial=0xFF) < SPECIAL_BYTES:
        ids[joined < SPECIAL_BYTES] += 0x100
    return Ragged(ids, offsets_of(texts.lengths))


def decode_utf8(ids: Iterable[int]) -> str:
    """Invalid UTF-8 becomes U+FFFD. So does an id that is no byte, by way of 0xFF, which is never valid."""
    return bytes(_AS_TEXT.get(index, min(index, 0xFF)) for index in ids).decode(errors="replace")
