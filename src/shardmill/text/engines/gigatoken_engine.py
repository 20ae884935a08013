"""The gigatoken library as an engine. Each text on which it might be wrong goes to the reference."""

from importlib.metadata import PackageNotFoundError, version
from typing import Any

import numpy as np
import psutil

from shardmill.ragged import Array, Ragged, Texts, offsets_of
from shardmill.text.engines.gigatoken_coverage import doubtful_tokens, load_gigatoken, passes_probe
from shardmill.text.engines.recent_characters import holds_recent_character
from shardmill.text.engines.reference import encode_reference, replace_rows
from shardmill.text.frozen import FrozenTokenizer
from shardmill.text.tables import Tables, cached_tables

# Raise this when the rules of `gigatoken_coverage` change.
_TABLES_VERSION = 1
# gigatoken remembers every word that it has seen, and cannot be told to forget. Past this growth it is loaded anew.
MOST_GROWTH_BYTES = 128 << 20
_BATCH_BYTES = 1 << 20


class GigatokenEngine:
    """Not thread-safe."""

    name = "gigatoken"

    def __init__(self, tokenizer: FrozenTokenizer, doubtful_ids: Array) -> None:
        self.tokenizer = tokenizer
        # How much of the last call's text went to the reference.
        self.deferred_bytes = 0
        self._doubtful_ids = doubtful_ids
        self._library: Any = None
        self._growth = 0

    def encode(self, texts: Texts) -> Ragged:
        ids = self._encode_unchecked(texts)
        deferred = holds_recent_character(texts) | self._holds_doubtful_token(ids)
        self.deferred_bytes = int(texts.lengths[deferred].sum())
        if not deferred.any():
            return ids
        return replace_rows(ids, deferred, encode_reference(self.tokenizer, texts.take(deferred)))

    def _encode_unchecked(self, texts: Texts) -> Ragged:
        # A text has no more ids than bytes, but for a prefix or what NFC expands. Unwritten pages cost nothing.
        values, lengths = np.empty(int(texts.lengths.sum()) + len(texts), np.int32), np.empty(len(texts), np.int64)
        count = 0
        for rows in texts.batches(_BATCH_BYTES):
            encoded = self._encode_batch(texts.take(rows))
            lengths[rows] = list(map(len, encoded))
            stop = count + int(lengths[rows].sum())
            if stop > len(values):
                values = np.concatenate([values[:count], np.empty(stop, np.int32)])
            np.concatenate(encoded, out=values[count:stop].view(np.uint32))
            count = stop
        return Ragged(values[:count], offsets_of(lengths))

    def _encode_batch(self, texts: Texts) -> list[Array]:
        if self._library is None or self._growth > MOST_GROWTH_BYTES:
            self._library = None  # frees the old one first
            self._library, self._growth = load_gigatoken(self.tokenizer), 0
        process = psutil.Process()
        before = process.memory_info().rss
        encoded = list(map(self._library.encode, texts.as_bytes()))
        self._growth += process.memory_info().rss - before
        return encoded

    def _holds_doubtful_token(self, ids: Ragged) -> Array:
        holds = np.zeros(len(ids), bool)
        if len(self._doubtful_ids):
            low, high = self._doubtful_ids[[0, -1]]
            # Added tokens lie together at one end of a vocabulary, so one comparison rules out most ids.
            near = np.flatnonzero(ids.values >= low if low > high // 2 else ids.values <= high)
            found = near[np.isin(ids.values[near], self._doubtful_ids)]
            holds[np.searchsorted(ids.offsets, found, side="right") - 1] = True
        return holds


def gigatoken_engine(tokenizer: FrozenTokenizer) -> GigatokenEngine | None:
    """A new engine, or None if gigatoken is not installed, or is not exact for this tokenizer."""
    try:
        versions = f"{version('gigatoken')}-{version('tokenizers')}"
    except PackageNotFoundError:
        return None
    name = f"{tokenizer.fingerprint()}.v{_TABLES_VERSION}-{versions}.gigatoken"
    tables = cached_tables(name, lambda: _build_tables(tokenizer))
    return GigatokenEngine(tokenizer, tables["doubtful_ids"]) if tables else None


def _build_tables(tokenizer: FrozenTokenizer) -> Tables:
    doubtful = doubtful_tokens(tokenizer)
    if doubtful is None:
        return {}
    ids = np.array(sorted(doubtful), np.int32)
    return {"doubtful_ids": ids} if passes_probe(tokenizer, GigatokenEngine(tokenizer, ids).encode) else {}
