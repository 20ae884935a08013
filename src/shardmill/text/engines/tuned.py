"""The tuned engine: the word cache, filled by a model kernel where there is one and else by the reference."""

from contextlib import suppress
from importlib.metadata import version
from typing import Protocol

import numpy as np

from shardmill.ragged import Array, Ragged, Texts
from shardmill.text.engines import byte_bpe, unigram, wordpiece
from shardmill.text.engines.pipeline import TokenizerParts
from shardmill.text.engines.reference import encode_little, encode_reference, replace_rows
from shardmill.text.engines.trie import TooLargeError
from shardmill.text.engines.word_cache import WordCache, batches_of_words
from shardmill.text.frozen import FrozenTokenizer
from shardmill.text.table_cache import Tables, cached_tables

# Raise this when a kernel, a table's layout or the choice of engine changes.
_TABLES_VERSION = 4


class ModelKernel(Protocol):
    """A module that encodes new words for one family of tokenizers."""

    def covers(self, pipeline: TokenizerParts) -> bool: ...

    def build_tables(self, pipeline: TokenizerParts) -> Tables:
        """Everything that `encode` needs. It is built once and kept on disk."""

    def encode(self, tables: Tables, words: Texts) -> tuple[Ragged, Array]:
        """Each word's int32 ids, and a mask of the words whose ids the reference must give instead."""


KERNELS: dict[str, ModelKernel] = {"byte_bpe": byte_bpe, "unigram": unigram, "wordpiece": wordpiece}


class TunedEngine:
    """Not thread-safe. `kind` is a key of `KERNELS`, or "cache" for the word cache alone."""

    def __init__(self, tokenizer: FrozenTokenizer, kind: str, tables: Tables, cache: WordCache) -> None:
        self.tokenizer, self.kind, self.cache = tokenizer, kind, cache
        self._tables = tables

    # Single words go to the reference, but no whole text does.
    deferred_bytes = 0
    is_proven = False

    @property
    def name(self) -> str:
        return f"{self.kind} kernel" if self.kind in KERNELS else "word cache"

    def encode(self, texts: Texts) -> Ragged:
        # Pages that are never written cost nothing, so ample room is cheaper than joining batches.
        ids = np.empty(int(texts.lengths.sum()), np.int32)
        offsets = [np.zeros(1, np.int64)]
        count = 0
        for batch in batches_of_words(texts, bool(self._tables["cuts_lines"][0])):
            encoded = self.cache.encode(batch.words, self._encode_new)
            stop = count + len(encoded.values)
            if stop > len(ids):
                ids = np.concatenate([ids[:count], np.empty(stop, np.int32)])
            ids[count:stop] = encoded.values
            offsets.append(count + encoded.offsets[batch.text_ends])
            count = stop
        return Ragged(ids[:count], np.concatenate(offsets))

    def _encode_new(self, words: Texts) -> Ragged:
        if self.kind not in KERNELS:
            return encode_reference(self.tokenizer, words)
        ids, unsure = KERNELS[self.kind].encode(self._tables, words)
        if not unsure.any():
            return ids
        return replace_rows(ids, unsure, encode_little(self.tokenizer, words.take(unsure)))


def tuned_engine(tokenizer: FrozenTokenizer, cache: WordCache | None = None) -> TunedEngine | None:
    """A new engine, or None if no tuned path is exact for this tokenizer."""
    # Tables record how the installed tokenizers treats each character.
    name = f"{tokenizer.fingerprint()}.v{_TABLES_VERSION}-{version('tokenizers')}.engine"
    tables = cached_tables(name, lambda: _build_tables(TokenizerParts(tokenizer.spec())))
    kind = str(tables["kind"][0])
    return None if kind == "reference" else TunedEngine(tokenizer, kind, tables, cache or WordCache())


def _build_tables(pipeline: TokenizerParts) -> Tables:
    if not pipeline.is_wordwise():
        return {"kind": np.array(["reference"])}
    cuts = {"cuts_lines": np.array([pipeline.cuts_lines()])}
    for kind, model_kernel in KERNELS.items():
        if model_kernel.covers(pipeline):
            with suppress(TooLargeError):
                return model_kernel.build_tables(pipeline) | cuts | {"kind": np.array([kind])}
    return cuts | {"kind": np.array(["cache"])}
