"""Texts in, token ids out. Importing this loads neither numba nor a tokenizer library."""

from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from shardmill.ragged import Array, Ragged, Texts
from shardmill.text.engines.reference import encode_reference, reference_name
from shardmill.text.engines.utf8 import encode_utf8
from shardmill.text.frozen import FrozenTokenizer
from shardmill.text.search import spell_any

# Below this, the reference is done long before a faster engine has started.
SMALLEST_TUNED_BYTES = 64 << 10


@dataclass(frozen=True)
class Encoded:
    # Of each text, as int32, without special tokens.
    ids: Ragged
    engine: str
    warnings: list[str] = field(default_factory=list)
    # The bytes of text that went to the reference against the user's wish, by the reason.
    slow_bytes: dict[str, int] = field(default_factory=dict)
    # For each text, whether it spells a special token that `parses_special` would turn into its id.
    spells_special: Array = field(default_factory=lambda: np.zeros(0, bool))


def encode_texts(tokenizer: FrozenTokenizer, texts: Texts, engine: Literal["auto", "reference"]) -> Encoded:
    return replace(encode_ids(tokenizer, texts, engine), spells_special=spell_any(texts, tokenizer.parsed_spellings()))


def encode_ids(tokenizer: FrozenTokenizer, texts: Texts, engine: Literal["auto", "reference"]) -> Encoded:
    """Leaves `spells_special` empty."""
    if tokenizer.is_bytes:
        return Encoded(encode_utf8(texts, tokenizer.parses_special), "bytes")
    if engine == "reference":
        return Encoded(encode_reference(tokenizer, texts), reference_name(tokenizer))
    if (size := int(texts.lengths.sum())) < SMALLEST_TUNED_BYTES:
        from shardmill.text.engines.excerpt import encode_little

        reason = "a shard of under 64 KiB does not repay starting a faster engine. Raise --shard_size"
        return Encoded(encode_little(tokenizer, texts), reference_name(tokenizer), slow_bytes={reason: size})
    from shardmill.text.engines.checked import encode_on_fastest

    return encode_on_fastest(tokenizer, texts)


def encode(tokenizer: FrozenTokenizer, texts: Texts, engine: Literal["auto", "reference"]) -> tuple[Ragged, list[str]]:
    """Only the ids and the warnings of `encode_texts`."""
    encoded = encode_ids(tokenizer, texts, engine)
    return encoded.ids, encoded.warnings
