"""The tuned engine as a process uses it: kept between shards, and checked against the reference on each."""

import threading

import numpy as np

from shardmill.ragged import Ragged, Texts
from shardmill.text.engines.excerpt import encode_little
from shardmill.text.engines.reference import encode_reference
from shardmill.text.engines.tuned import TunedEngine, tuned_engine
from shardmill.text.frozen import FrozenTokenizer

_SAMPLE_TEXTS = 32
_SAMPLE_TEXT_BYTES = 1024

_lock = threading.Lock()
# Only the latest tokenizer's engine is kept, so that memory stays bounded.
_engines: dict[str, TunedEngine | None] = {}


def encode_checked(tokenizer: FrozenTokenizer, texts: Texts) -> tuple[Ragged, list[str]]:
    warnings = []
    key = tokenizer.fingerprint()
    with _lock:
        if key not in _engines:
            _engines.clear()
            _engines[key] = tuned_engine(tokenizer)
        if engine := _engines[key]:
            # The same content may come by another URL, and the earlier one may be gone.
            engine.tokenizer = tokenizer
            ids = engine.encode(texts)
            difference = _sample_difference(engine, texts, ids)
            if difference is None:
                return ids, []
            del _engines[key]  # Its cache holds wrong ids.
            warnings.append(
                f"The tuned engine and the reference disagree on {difference[:60]!r} with {tokenizer.name}, "
                "so that shard was redone on the reference. To be sure of the others, use --engine reference."
            )
    return encode_reference(tokenizer, texts), warnings


def _sample_difference(engine: TunedEngine, texts: Texts, ids: Ragged) -> str | None:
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
