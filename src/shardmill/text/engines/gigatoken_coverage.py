"""Which tokenizers gigatoken is exact for. It loads some whose settings it ignores, so loading alone proves nothing."""

import random
import re
from collections.abc import Callable
from typing import Any

from shardmill.ragged import Ragged, Texts
from shardmill.text.engines.pipeline import Step, flatten_steps
from shardmill.text.engines.reference import encode_reference
from shardmill.text.frozen import FrozenTokenizer
from shardmill.text.sentencepiece_model import SentencePieceModel

_BYTE_TOKEN = re.compile("<0x[0-9A-F]{2}>")
_SPACE_MARKING = [
    {"type": "Prepend", "prepend": "▁"},
    {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
]
_PROBE_FRAGMENTS = [
    *["the", "The", "HTTPServer", "don't", "WE'LL", "'s", "1", "1234567", "3.14", "٣", "é", "e\u0301", "中文", "😀"],
    *["...", "/", "//", "();", "_", "▁", "\x04", "\xa0", "\u3000", "\t", "\n", "\n\n", "\r\n", " \n", " " * 19],
    *[" "] * 4,
]


def load_gigatoken(tokenizer: FrozenTokenizer) -> Any:
    from gigatoken import Tokenizer

    if tokenizer.is_sentencepiece:
        return Tokenizer.from_sentencepiece(SentencePieceModel.from_frozen(tokenizer.content()).model).backend
    return Tokenizer.from_json(tokenizer.content()).backend


def doubtful_tokens(tokenizer: FrozenTokenizer) -> list[int] | None:
    """The added tokens round which gigatoken may be wrong, or None if it may be wrong anywhere."""
    if tokenizer.is_sentencepiece:
        return _doubtful_pieces(SentencePieceModel.from_frozen(tokenizer.content()).model)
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
        merges_bytes = any(_BYTE_TOKEN.fullmatch(token) for merge in model["merges"] for token in merge)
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


def _doubtful_pieces(content: bytes) -> list[int] | None:
    from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

    model, kinds = ModelProto.FromString(content), ModelProto.SentencePiece
    normalizes = model.normalizer_spec.precompiled_charsmap or model.normalizer_spec.remove_extra_whitespaces
    if normalizes or any(piece.type == kinds.UNUSED for piece in model.pieces):
        return None
    # gigatoken finds these in a text. sentencepiece never finds a control piece, and does not split at the others.
    return [index for index, piece in enumerate(model.pieces) if piece.type in (kinds.CONTROL, kinds.USER_DEFINED)]


def passes_probe(tokenizer: FrozenTokenizer, encode: Callable[[Texts], Ragged]) -> bool:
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
