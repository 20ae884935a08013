"""The reference for a little text, without the second and the 270 MB that loading all of XLM-R takes.

A Unigram model only ever consults the pieces that occur in its input, and its lowest score. So tokenizers
gives the same ids with just that excerpt of the vocabulary. No code or table is shared with the kernels.
"""

import json
import threading
from functools import lru_cache

import numpy as np
from tokenizers import Tokenizer, models

from shardmill.ragged import Ragged, Texts
from shardmill.text.engines.reference import encode_reference
from shardmill.text.frozen import FrozenTokenizer
from shardmill.text.tables import Tables, cached_tables

# Listing a text's substrings costs more than encoding it, so past this the whole model pays for itself.
_LARGEST_BYTES = 64 << 10
# Sets the ids of added tokens apart from positions in the excerpt.
_ADDED = 1 << 30

_lock = threading.Lock()


def encode_little(tokenizer: FrozenTokenizer, texts: Texts) -> Ragged:
    """Equal to `encode_reference`."""
    if texts.lengths.sum() <= _LARGEST_BYTES:
        with _lock:
            if excerpter := _excerpter(tokenizer):
                return excerpter.encode(texts.strings())
    return encode_reference(tokenizer, texts)


class _Excerpter:
    def __init__(self, tables: Tables, split_special_tokens: bool) -> None:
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
        self._tokenizer.model = models.Unigram([*scored, self._floor], 0, False)
        encodings = self._tokenizer.encode_batch_fast(strings, add_special_tokens=False)
        found = Ragged.from_rows([encoding.ids for encoding in encodings])
        values = np.where(found.values >= _ADDED, found.values - _ADDED, ids.take(found.values, mode="clip"))
        return Ragged(values, found.offsets)

    def _pieces_in(self, strings: list[str]) -> dict[str, int]:
        """The id of each piece that occurs in them."""
        # A model that knows nothing returns each part that it is given as the text of one unknown token.
        self._tokenizer.model = models.Unigram([self._floor], 0, False)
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
    tables = cached_tables(f"{tokenizer.fingerprint()}.v2.excerpt", lambda: _build_tables(tokenizer))
    return _Excerpter(tables, tokenizer.skips_flagged_tokens) if tables else None


def _build_tables(tokenizer: FrozenTokenizer) -> Tables:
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
