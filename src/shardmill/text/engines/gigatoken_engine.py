"""The gigatoken library as an engine. Each text on which it might be wrong goes to the reference."""

import random
from collections.abc import Callable
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import numpy as np
import psutil

from shardmill.ragged import Array, Ragged, Texts, offsets_of
from shardmill.text.byte_vocabulary import BYTE_TOKEN
from shardmill.text.engines.pipeline import Step, flatten_steps
from shardmill.text.engines.reference import encode_reference, replace_rows
from shardmill.text.frozen import FrozenTokenizer
from shardmill.text.sentencepiece_model import SentencePieceModel
from shardmill.text.table_cache import Tables, cached_tables

# Raise this when the rules of `_doubtful_tokens` change.
_TABLES_VERSION = 1
# gigatoken remembers every word that it has seen, and cannot be told to forget. Past this growth it is loaded anew.
MOST_GROWTH_BYTES = 128 << 20
_BATCH_BYTES = 1 << 20

_SPACE_MARKING = [
    {"type": "Prepend", "prepend": "▁"},
    {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
]
_PROBE_FRAGMENTS = [
    *["the", "The", "HTTPServer", "don't", "WE'LL", "'s", "1", "1234567", "3.14", "٣", "é", "e\u0301", "中文", "😀"],
    *["...", "/", "//", "();", "_", "▁", "\x04", "\xa0", "\u3000", "\t", "\n", "\n\n", "\r\n", " \n", " " * 19],
    *[" "] * 4,
]

# The characters on which gigatoken and tokenizers differ. gigatoken knows Unicode 17, while tokenizers has its letter
# classes from 16 and its normal forms from 9. A test of every code point holds that this list is complete. None of them
# is common in any script.
_RECENT_CHARACTERS = """
    37E 7FD 88F 897-89F 8CA-8D3 9FE C3C C5C CDC D3B-D3C EBA 1715 1ABF-1AEB 1DF6-1DFA 1FEF 212A A7CE-A7F1 A82C
    10940-10959 10D24-11F42 1612F-18DF2 1E08F-1E6FF 2B73A-2B73F 2CEA2-2CEAD 323B0-33479
"""
_BLOCK = 1 << 18


class GigatokenEngine:
    """Not thread-safe."""

    name = "gigatoken"
    is_proven = True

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
    doubtful = _doubtful_tokens(tokenizer)
    if doubtful is None:
        return {}
    ids = np.array(sorted(doubtful), np.int32)
    return {"doubtful_ids": ids} if _passes_probe(tokenizer, GigatokenEngine(tokenizer, ids).encode) else {}


def load_gigatoken(tokenizer: FrozenTokenizer) -> Any:
    from gigatoken import Tokenizer

    if tokenizer.is_sentencepiece:
        return Tokenizer.from_sentencepiece(SentencePieceModel.from_frozen(tokenizer.content()).model).backend
    return Tokenizer.from_json(tokenizer.content()).backend


def _doubtful_tokens(tokenizer: FrozenTokenizer) -> list[int] | None:
    """The added tokens round which gigatoken may be wrong, or None if it may be wrong anywhere.

    It loads some tokenizers whose settings it ignores, so loading alone proves nothing.
    """
    if tokenizer.is_sentencepiece:
        return _doubtful_pieces(SentencePieceModel.from_frozen(tokenizer.content()).proto())
    spec = tokenizer.spec()
    model, added = spec["model"], spec["added_tokens"]
    normalizers = flatten_steps(spec["normalizer"], "normalizers")
    if model["type"] != "BPE" or model["continuing_subword_prefix"] or model["end_of_word_suffix"]:
        return None
    # Such a token can be found in a text that does not spell it.
    if normalizers and any(token["normalized"] and not token["content"].isascii() for token in added):
        return None
    if model["byte_fallback"]:
        # gigatoken takes a byte's token for the character, and so merges where tokenizers does not.
        merges_bytes = any(BYTE_TOKEN.fullmatch(token) for merge in model["merges"] for token in merge)
        if merges_bytes or any(step not in _SPACE_MARKING for step in normalizers):
            return None
        # What follows an added token may or may not get a leading space, so each is doubtful.
        return [token["id"] for token in added]
    if normalizers not in ([], [{"type": "NFC"}]) or not _splits_plainly(spec["pre_tokenizer"]):
        return None
    # tokenizers looks for the normalized tokens in a second pass, and in normalized text.
    has_two_passes = bool(normalizers) or len({token["normalized"] for token in added}) > 1
    return [
        token["id"]
        for token in added
        if any(token[flag] for flag in ("lstrip", "rstrip", "single_word"))
        or (token["special"] and tokenizer.skips_flagged_tokens)
        or (has_two_passes and (token["content"].strip(" ") if token["normalized"] else " " in token["content"]))
    ]


def _splits_plainly(pre_tokenizer: Step | None) -> bool:
    """Whether it is ByteLevel with its own regex, or after regexes that take its place."""
    steps = flatten_steps(pre_tokenizer, "pretokenizers")
    if not steps or steps[-1]["type"] != "ByteLevel":
        return False
    *splits, byte_level = steps
    if not splits:
        return bool(byte_level["use_regex"])
    isolate = all(step["type"] == "Split" and step["behavior"] == "Isolated" and not step["invert"] for step in splits)
    return isolate and not byte_level["use_regex"] and not byte_level["add_prefix_space"]


def _doubtful_pieces(model: Any) -> list[int] | None:
    kinds = model.SentencePiece
    normalizes = model.normalizer_spec.precompiled_charsmap or model.normalizer_spec.remove_extra_whitespaces
    if normalizes or any(piece.type == kinds.UNUSED for piece in model.pieces):
        return None
    # gigatoken finds these in a text. sentencepiece never finds a control piece, and does not split at the others.
    return [index for index, piece in enumerate(model.pieces) if piece.type in (kinds.CONTROL, kinds.USER_DEFINED)]


def _passes_probe(tokenizer: FrozenTokenizer, encode: Callable[[Texts], Ragged]) -> bool:
    """Whether gigatoken loads the tokenizer, and agrees with the reference on awkward text and on its own tokens."""
    rng, reference = random.Random(0), tokenizer.load()
    strings = ["".join(rng.choices(_PROBE_FRAGMENTS, k=rng.randrange(12))) for _ in range(2000)]
    strings += [reference.decode(rng.choices(range(tokenizer.vocab_size), k=rng.randint(1, 4))) for _ in range(2000)]
    texts = Texts.from_strings(strings)
    try:
        ids = encode(texts)
    except (RuntimeError, ValueError):
        return False
    return ids.tolist() == encode_reference(tokenizer, texts).tolist()


@cache
def _recent_tables() -> tuple[Array, Array]:
    """A mask of the pairs of bytes that begin such a character, and each one's UTF-8, padded to a big-endian number."""
    bounds = [[int(bound, 16) for bound in span.split("-")] for span in _RECENT_CHARACTERS.split()]
    encoded = [chr(code).encode() for span in bounds for code in range(span[0], span[-1] + 1)]
    numbers = np.frombuffer(b"".join(each.ljust(4, b"\0") for each in encoded), ">u4").astype(np.uint32)
    begins = np.zeros(1 << 16, bool)
    begins[numbers >> 16] = True
    return begins, numbers


def holds_recent_character(texts: Texts) -> Array:
    """A mask of the texts that hold one."""
    if not len(texts):
        return np.zeros(0, bool)
    view, stop = np.frombuffer(texts.data, np.uint8), int(texts.stops.max())
    blocks = range(int(texts.starts.min()), stop, _BLOCK)
    found = np.concatenate([np.zeros(0, np.int64), *(_offsets_in(view, at, min(at + _BLOCK, stop)) for at in blocks)])
    holds: Array = np.searchsorted(found, texts.stops) > np.searchsorted(found, texts.starts)
    return holds


def _offsets_in(view: Array, start: int, stop: int) -> Array:
    begins, numbers = _recent_tables()
    block = view[start:stop]
    # Cyrillic, Arabic and Chinese begin with other bytes, and so cost no more than ASCII.
    leads = start + np.flatnonzero((block == 0xCD) | (block - np.uint8(0xDF) <= 3) | (block == 0xEA) | (block == 0xF0))
    leads = leads[begins[view[leads].astype(np.uint16) << 8 | view.take(leads + 1, mode="clip")]]
    if not len(leads):
        return np.zeros(0, np.int64)
    characters = view.take(leads[:, None] + np.arange(4), mode="clip")
    lengths = 2 + (characters[:, :1] >= 0xE0) + (characters[:, :1] >= 0xF0)
    characters[np.arange(4) >= lengths] = 0
    candidates = characters.view(">u4")[:, 0]
    offsets: Array = leads[numbers.take(np.searchsorted(numbers, candidates), mode="clip") == candidates]
    return offsets
