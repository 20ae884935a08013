"""The vocabulary of the `bytes` tokenizer, whose ids are the bytes of a text's UTF-8."""

import re
from typing import Any

BYTES = "bytes"
BYTE_VOCAB_SIZE = 512
BYTE_ROLES = {"eos": 0, "unk": 0, "pad": 1, "bos": 2, "mask": 3}
# Visible ASCII names itself. No name holds whitespace, so each fits on a line of a fairseq dictionary.
BYTE_TOKENS = [chr(byte) if 0x20 < byte < 0x7F else f"<0x{byte:02X}>" for byte in range(256)]
SPECIAL_BYTES = max(BYTE_ROLES.values()) + 1
# In a text, the bytes whose ids are special take the first ids that no byte has.
TEXT_TOKENS = [*(f"<{n}>" for n in range(SPECIAL_BYTES)), *BYTE_TOKENS[SPECIAL_BYTES:], *BYTE_TOKENS[:SPECIAL_BYTES]]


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
