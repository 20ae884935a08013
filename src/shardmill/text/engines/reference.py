"""The plain twin of every fast engine: the tokenizers library itself, or sentencepiece for its own models."""

import json
import threading
from collections.abc import Iterable
from functools import lru_cache

import numpy as np

from shardmill.errors import InputError
from shardmill.ragged import Array, Ragged, Texts, offsets_of
from shardmill.text.frozen import FrozenTokenizer
from shardmill.text.sentencepiece_model import SentencePieceModel
from shardmill.text.table_cache import Tables, cached_tables

# tokenizers holds over a hundred bytes per token until its batch is done.
_BATCH_BYTES = 256 << 10

# Listing a text's substrings costs more than encoding it, so past this the whole model pays for itself.
_LARGEST_EXCERPTED_BYTES = 64 << 10
# Sets the ids of added tokens apart from positions in the excerpt.
_ADDED = 1 << 30

_lock = threading.Lock()


def reference_name(tokenizer: FrozenTokenizer) -> str:
    return "sentencepiece" if tokenizer.is_sentencepiece else "tokenizers"


def encode_reference(tokenizer: FrozenTokenizer, texts: Texts) -> Ragged:
    batches = texts.batches(_BATCH_BYTES) or [slice(0)]
    return Ragged.concatenate([_encode_batch(tokenizer, texts.take(rows).strings()) for rows in batches])


def replace_rows(ids: Ragged, chosen: Array, replacements: Ragged) -> Ragged:
    """`chosen` is a mask of the rows. The runs between them are copied whole, so a few rows cost little."""
    rows, lengths = np.flatnonzero(chosen), ids.lengths
    lengths[rows] = replacements.lengths
    kept = zip([0, *ids.offsets[rows + 1].tolist()], [*ids.offsets[rows].tolist(), None], strict=True)
    parts = [np.zeros(0, ids.values.dtype)] * (2 * len(rows) + 1)
    parts[::2] = [ids.values[start:stop] for start, stop in kept]
    parts[1::2] = [replacements[row] for row in range(len(rows))]
    return Ragged(np.concatenate(parts), offsets_of(lengths))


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


def encode_little(tokenizer: FrozenTokenizer, texts: Texts) -> Ragged:
    """Equal to `encode_reference`, without the second and the 270 MB that loading all of XLM-R takes.

    A Unigram model only ever consults the pieces that occur in its input, and its lowest score. So tokenizers
    gives the same ids with just that excerpt of the vocabulary. No code or table is shared with the kernels.
    """
    if texts.lengths.sum() <= _LARGEST_EXCERPTED_BYTES:
        with _lock:
            if excerpter := _excerpter(tokenizer):
                return excerpter.encode(texts.strings())
    return encode_reference(tokenizer, texts)


class _Excerpter:
    def __init__(self, tables: Tables, split_special_tokens: bool) -> None:
        from tokenizers import Tokenizer

        self._tokenizer = Tokenizer.from_buffer(tables["front"].tobytes())
        self._tokenizer.encode_special_tokens = split_special_tokens
        self._hashes, self._ids_by_hash = tables["hashes"], tables["ids_by_hash"]
        self._longest = int(tables["longest"][0])
        self._scores = tables["scores"]
        self._unk_id = int(tables["unk_id"][0])
        self._unknown = tables["unknown"].tobytes().decode()
        # The empty piece never matches. It only carries the score from which an unknown's is derived.
        self._floor = ("", float(self._scores.min()))

    def encode(self, strings: list[str]) -> Ragged:
        others = self._pieces_in(strings)
        others.pop(self._unknown, None)
        ids = np.array([self._unk_id, *others.values()], np.int32)
        scored = zip([self._unknown, *others], self._scores[ids].tolist(), strict=True)
        self._use(scored)
        encodings = self._tokenizer.encode_batch_fast(strings, add_special_tokens=False)
        found = Ragged.from_rows([encoding.ids for encoding in encodings])
        values = np.where(found.values >= _ADDED, found.values - _ADDED, ids.take(found.values, mode="clip"))
        return Ragged(values, found.offsets)

    def _use(self, scored: Iterable[tuple[str, float]]) -> None:
        from tokenizers.models import Unigram

        self._tokenizer.model = Unigram([*scored, self._floor], 0, False)

    def _pieces_in(self, strings: list[str]) -> dict[str, int]:
        """The id of each piece that occurs in them."""
        # A model that knows nothing returns each part that it is given as the text of one unknown token.
        self._use([])
        encodings = self._tokenizer.encode_batch(strings, add_special_tokens=False)
        substrings = list(
            {
                part[start:stop]
                for part in {part for encoding in encodings for part in encoding.tokens}
                for start in range(len(part))
                for stop in range(start + 1, min(start + self._longest, len(part)) + 1)
            }
        )
        hashes = Texts.from_strings(substrings).hashes()
        # Of two equal pieces, tokenizers takes the later one.
        places = np.searchsorted(self._hashes, hashes, side="right") - 1
        found = np.flatnonzero(self._hashes[places] == hashes)
        return dict(zip((substrings[at] for at in found), self._ids_by_hash[places[found]].tolist(), strict=True))


@lru_cache(maxsize=1)
def _excerpter(tokenizer: FrozenTokenizer) -> _Excerpter | None:
    tables = cached_tables(f"{tokenizer.fingerprint()}.v2.excerpt", lambda: _excerpt_tables(tokenizer))
    return _Excerpter(tables, tokenizer.skips_flagged_tokens) if tables else None


def _excerpt_tables(tokenizer: FrozenTokenizer) -> Tables:
    """Empty for the models that are quick to load anyway, or whose unknowns need other pieces."""
    spec = tokenizer.spec()
    model = spec.get("model")
    if not model or model["type"] != "Unigram" or model["unk_id"] is None or model["byte_fallback"]:
        return {}
    added = {token["content"]: _ADDED + token["id"] for token in spec["added_tokens"]}
    front = spec | {"model": {"type": "WordLevel", "vocab": added, "unk_token": ""}}
    pieces = [piece for piece, _ in model["vocab"]]
    hashes = Texts.from_strings(pieces).hashes()
    return {
        "front": np.frombuffer(json.dumps(front).encode(), np.uint8),
        # Sorted hashes are ready at once, where a dict of XLM-R's pieces takes half a second to build.
        "hashes": np.sort(hashes),
        "ids_by_hash": np.argsort(hashes, kind="stable"),
        "longest": np.array([max(map(len, pieces))]),
        "unknown": np.frombuffer(pieces[model["unk_id"]].encode(), np.uint8),
        "scores": np.array([score for _, score in model["vocab"]], np.float64),
        "unk_id": np.array([model["unk_id"]]),
    }
