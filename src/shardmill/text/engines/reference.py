"""The plain twin of every fast engine: the tokenizers library itself, or sentencepiece for its own models."""

import numpy as np

from shardmill.errors import InputError
from shardmill.ragged import Array, Ragged, Texts, offsets_of
from shardmill.text.frozen import FrozenTokenizer
from shardmill.text.sentencepiece_model import SentencePieceModel

# tokenizers holds over a hundred bytes per token until its batch is done.
_BATCH_BYTES = 256 << 10


def reference_name(tokenizer: FrozenTokenizer) -> str:
    return "sentencepiece" if tokenizer.is_sentencepiece else "tokenizers"


def encode_reference(tokenizer: FrozenTokenizer, texts: Texts) -> Ragged:
    batches = texts.batches(_BATCH_BYTES) or [slice(0)]
    return concatenate([_encode_batch(tokenizer, texts.take(rows).strings()) for rows in batches])


def replace_rows(ids: Ragged, chosen: Array, replacements: Ragged) -> Ragged:
    """`chosen` is a mask of the rows. The runs between them are copied whole, so a few rows cost little."""
    rows, lengths = np.flatnonzero(chosen), ids.lengths
    lengths[rows] = replacements.lengths
    kept = zip([0, *ids.offsets[rows + 1].tolist()], [*ids.offsets[rows].tolist(), None], strict=True)
    parts = [np.zeros(0, ids.values.dtype)] * (2 * len(rows) + 1)
    parts[::2] = [ids.values[start:stop] for start, stop in kept]
    parts[1::2] = [replacements[row] for row in range(len(rows))]
    return Ragged(np.concatenate(parts), offsets_of(lengths))


concatenate = Ragged.concatenate


def _encode_batch(tokenizer: FrozenTokenizer, strings: list[str]) -> Ragged:
    loaded = tokenizer.load()
    if isinstance(loaded, SentencePieceModel):
        return Ragged.from_rows(loaded.encode(strings))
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
