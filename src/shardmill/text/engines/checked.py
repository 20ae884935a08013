"""The fastest engine as a process uses it: kept between shards, and checked against the reference on each."""

import threading
from typing import Protocol

import numpy as np

from shardmill.ragged import Ragged, Texts
from shardmill.text.engines import Encoded
from shardmill.text.engines.excerpt import encode_little
from shardmill.text.engines.gigatoken_engine import gigatoken_engine
from shardmill.text.engines.reference import encode_reference, reference_name
from shardmill.text.frozen import FrozenTokenizer

_SAMPLE_TEXTS = 32
_SAMPLE_TEXT_BYTES = 512


class FastEngine(Protocol):
    tokenizer: FrozenTokenizer
    # How much of the last call's text went to the reference.
    deferred_bytes: int

    @property
    def name(self) -> str: ...

    def encode(self, texts: Texts) -> Ragged: ...


_lock = threading.Lock()
# Only the latest tokenizer's engine is kept, so that memory stays bounded.
_engines: dict[str, FastEngine | None] = {}


def fastest_engine(tokenizer: FrozenTokenizer) -> FastEngine | None:
    if engine := gigatoken_engine(tokenizer):
        return engine
    if tokenizer.is_sentencepiece:
        return None
    # Imported only here, since it loads numba.
    from shardmill.text.engines.tuned import tuned_engine

    return tuned_engine(tokenizer)


def encode_on_fastest(tokenizer: FrozenTokenizer, texts: Texts) -> Encoded:
    warnings, slow_bytes = [], {}
    key = tokenizer.fingerprint()
    with _lock:
        if key not in _engines:
            _engines.clear()
            _engines[key] = fastest_engine(tokenizer)
        if engine := _engines[key]:
            # The same content may come by another URL, and the earlier one may be gone.
            engine.tokenizer = tokenizer
            ids = engine.encode(texts)
            if engine.deferred_bytes:
                reason = f"it holds special tokens or rare characters that {engine.name} may get wrong"
                slow_bytes[reason] = engine.deferred_bytes
            difference = _sample_difference(engine, texts, ids)
            if difference is None:
                return Encoded(ids, engine.name, slow_bytes=slow_bytes)
            del _engines[key]  # Its cache holds wrong ids.
            warnings.append(
                f"The {engine.name} engine and the reference disagree on {difference[:60]!r} with {tokenizer.name}, "
                "so that shard was tokenized again with the reference engine. "
                "To rule out errors in other shards, use --engine reference."
            )
        else:
            reason = "neither gigatoken nor our kernels cover this tokenizer's model, normalizer and pre-tokenizer"
            slow_bytes[reason] = int(texts.lengths.sum())
    return Encoded(encode_reference(tokenizer, texts), reference_name(tokenizer), warnings, slow_bytes)


def _sample_difference(engine: FastEngine, texts: Texts, ids: Ragged) -> str | None:
    """The first of a few evenly spaced texts whose ids are wrong. A long text is judged by its start."""
    filled = np.flatnonzero(texts.lengths)
    rows = filled[np.linspace(0, len(filled) - 1, min(len(filled), _SAMPLE_TEXTS), dtype=np.int64)]
    starts = texts.starts[rows]
    stops = np.minimum(texts.stops[rows], starts + _SAMPLE_TEXT_BYTES)
    # A cut may fall inside a character.
    heads = [texts.data[start:stop].decode(errors="ignore") for start, stop in zip(starts, stops, strict=True)]
    expected = encode_little(engine.tokenizer, Texts.from_strings(heads)).tolist()
    for row, stop, head, right in zip(rows, stops, heads, expected, strict=True):
        tuned = ids[row] if stop == texts.stops[row] else engine.encode(Texts.from_strings([head])).values
        if tuned.tolist() != right:
            return head
    return None
