"""Texts in, token ids out. Importing this loads neither numba nor a tokenizer library."""

import threading
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np

from shardmill.options.common import Engine
from shardmill.ragged import Array, Ragged, Texts
from shardmill.text.byte_vocabulary import encode_utf8
from shardmill.text.engines.reference import encode_little, encode_reference, reference_name
from shardmill.text.frozen import FrozenTokenizer
from shardmill.text.special_tokens import spell_any

# Below this, the reference is done long before a faster engine has started.
SMALLEST_TUNED_BYTES = 64 << 10

_PORTION_BYTES = 1 << 20
_SAMPLE_TEXTS = 32
_SAMPLE_TEXT_BYTES = 512

_lock = threading.Lock()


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


def encode_texts(tokenizer: FrozenTokenizer, texts: Texts, engine: Engine) -> Encoded:
    return replace(encode_ids(tokenizer, texts, engine), spells_special=spell_any(texts, tokenizer.parsed_spellings()))


def encode_in_portions(tokenizer: FrozenTokenizer, texts: Texts, engine: Engine) -> Iterator[Encoded]:
    """`encode_texts` for a few texts at a time, whose ids then stay in the processor's cache."""
    is_large = texts.lengths.sum() >= SMALLEST_TUNED_BYTES
    with _lock:
        fast = _engine_for(tokenizer) if is_large and engine != "reference" and not tokenizer.is_bytes else None
    # An engine that is checked on each shard may have to take the whole shard back.
    if not (fast and fast.is_proven):
        yield encode_texts(tokenizer, texts, engine)
        return
    for rows in texts.batches(_PORTION_BYTES):
        some = texts.take(rows)
        yield replace(_encode_on_fastest(tokenizer, some), spells_special=spell_any(some, tokenizer.parsed_spellings()))


def encode_ids(tokenizer: FrozenTokenizer, texts: Texts, engine: Engine) -> Encoded:
    """Leaves `spells_special` empty."""
    if tokenizer.is_bytes:
        return Encoded(encode_utf8(texts, tokenizer.parses_special), "bytes")
    if engine == "reference":
        return Encoded(encode_reference(tokenizer, texts), reference_name(tokenizer))
    if (size := int(texts.lengths.sum())) < SMALLEST_TUNED_BYTES:
        reason = "a shard of under 64 KiB does not repay starting a faster engine. Raise --shard_size"
        return Encoded(encode_little(tokenizer, texts), reference_name(tokenizer), slow_bytes={reason: size})
    return _encode_on_fastest(tokenizer, texts)


class FastEngine(Protocol):
    tokenizer: FrozenTokenizer
    # How much of the last call's text went to the reference.
    deferred_bytes: int
    # Whether it has been compared with the reference once and for all for this tokenizer.
    is_proven: bool

    @property
    def name(self) -> str: ...

    def encode(self, texts: Texts) -> Ragged: ...


# Only the latest tokenizer's engine is kept, so that memory stays bounded.
_engines: dict[str, FastEngine | None] = {}


def fastest_engine(tokenizer: FrozenTokenizer) -> FastEngine | None:
    from shardmill.text.engines.gigatoken_engine import gigatoken_engine

    if engine := gigatoken_engine(tokenizer):
        return engine
    if tokenizer.is_sentencepiece:
        return None
    # Imported only here, since it loads numba.
    from shardmill.text.engines.tuned import tuned_engine

    return tuned_engine(tokenizer)


def _engine_for(tokenizer: FrozenTokenizer) -> FastEngine | None:
    if (key := tokenizer.fingerprint()) not in _engines:
        _engines.clear()
        _engines[key] = fastest_engine(tokenizer)
    return _engines[key]


def _encode_on_fastest(tokenizer: FrozenTokenizer, texts: Texts) -> Encoded:
    """The engine is kept between shards. Unless it is proven, it is checked against the reference on each."""
    warnings, slow_bytes = [], {}
    with _lock:
        if engine := _engine_for(tokenizer):
            # The same content may come by another URL, and the earlier one may be gone.
            engine.tokenizer = tokenizer
            ids = engine.encode(texts)
            if engine.deferred_bytes:
                reason = f"it holds special tokens or rare characters that {engine.name} may get wrong"
                slow_bytes[reason] = engine.deferred_bytes
            difference = None if engine.is_proven else _sample_difference(engine, texts, ids)
            if difference is None:
                return Encoded(ids, engine.name, slow_bytes=slow_bytes)
            _engines.clear()  # Its cache holds wrong ids.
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
