"""The plain twin of every tuned engine: the tokenizers library itself."""

from collections.abc import Sequence

import numpy as np

from shardmill.errors import InputError
from shardmill.ragged import Ragged, Texts, offsets_of
from shardmill.text.frozen import FrozenTokenizer

# tokenizers holds over a hundred bytes per token until its batch is done.
_BATCH_BYTES = 256 << 10
_BYTES_PER_TEXT = 32


def encode_reference(tokenizer: FrozenTokenizer, texts: Texts) -> Ragged:
    batch_of_text = offsets_of(texts.lengths + _BYTES_PER_TEXT)[:-1] // _BATCH_BYTES
    batches = np.split(np.arange(len(texts)), np.flatnonzero(np.diff(batch_of_text)) + 1)
    return concatenate([_encode_batch(tokenizer, texts.take(rows).strings()) for rows in batches])


def concatenate(parts: Sequence[Ragged]) -> Ragged:
    lengths = np.concatenate([part.lengths for part in parts])
    return Ragged(np.concatenate([part.values for part in parts]), offsets_of(lengths))


def _encode_batch(tokenizer: FrozenTokenizer, strings: list[str]) -> Ragged:
    loaded = tokenizer.load()
    try:
        encodings = loaded.encode_batch_fast(strings, add_special_tokens=False)
    except Exception as error:
        # tokenizers raises the base class, and only for text that the vocabulary cannot spell.
        if type(error) is not Exception:
            raise
        raise InputError(
            f"Tokenizer {tokenizer.name} cannot encode the text ({error}). Use one with an unknown token."
        ) from None
    return Ragged.from_rows([encoding.ids for encoding in encodings])
