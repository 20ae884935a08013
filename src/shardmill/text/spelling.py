"""Which characters of a text each of its tokens stands for."""

import json
import re
from functools import lru_cache
from itertools import pairwise

import numpy as np

from shardmill.ragged import Array, Ragged
from shardmill.text.frozen import FrozenTokenizer
from shardmill.text.sentencepiece_model import SentencePieceModel
from shardmill.text.tables import Tables, cached_tables

_BYTE_TOKEN = re.compile("<0x([0-9A-F]{2})>")
# Byte-level BPE writes a visible Latin-1 character as itself, and numbers the other bytes from U+0100.
_HIDDEN_BYTES = [byte for byte in range(256) if not chr(byte).isprintable() or byte == 0x20]
_FROM_BYTE_LEVEL = {0x100 + number: byte for number, byte in enumerate(_HIDDEN_BYTES)}


def spelled_edges(tokenizer: FrozenTokenizer, text: bytes, ids: Array) -> Array | None:
    """The byte at which each token starts, and at which the last one ends.

    None unless the tokens spell exactly the text, which they do not where the tokenizer adds a space or normalizes.
    """
    spellings, widths = _spellings(tokenizer)
    if b"".join(map(spellings.__getitem__, ids.tolist())) != text:
        return None
    edges = np.zeros(len(ids) + 1, np.int64)
    np.cumsum(widths[ids], out=edges[1:])
    return edges


def reference_offsets(tokenizer: FrozenTokenizer, text: str) -> Array:
    """For each token, its first character and the one after its last, as the tokenizers library aligns them."""
    loaded = tokenizer.load()
    assert not isinstance(loaded, SentencePieceModel)
    return np.array(loaded.encode(text, add_special_tokens=False).offsets, np.int64).reshape(-1, 2)


@lru_cache(maxsize=1)
def _spellings(tokenizer: FrozenTokenizer) -> tuple[list[bytes], Array]:
    tables = _tables(tokenizer)
    data, offsets = tables["bytes"].tobytes(), tables["offsets"].tolist()
    return [data[start:stop] for start, stop in pairwise(offsets)], np.diff(offsets)


def _tables(tokenizer: FrozenTokenizer) -> Tables:
    return cached_tables(f"{tokenizer.digest}.v2.spellings", lambda: _build_tables(tokenizer))


def _build_tables(tokenizer: FrozenTokenizer) -> Tables:
    spec = tokenizer.parsing().spec()
    is_byte_level = '"ByteLevel"' in json.dumps(spec["pre_tokenizer"])
    added = {token["content"] for token in spec["added_tokens"]}

    def spelling(token: str) -> bytes:
        if token in added:
            return token.encode()
        if is_byte_level:
            return token.translate(_FROM_BYTE_LEVEL).encode("latin-1", errors="replace")
        byte = _BYTE_TOKEN.fullmatch(token)
        return bytes.fromhex(byte[1]) if byte else token.replace("▁", " ").encode()

    spellings = Ragged.from_rows([spelling(token or "") for token in tokenizer.tokens()], np.uint8)
    return {"bytes": spellings.values, "offsets": spellings.offsets}
