"""Which of a tokenizer's tokens are special, and the same tokenizer made unable to find them in a text.

Telling tokenizers not to match them is not enough: a Unigram vocabulary holds `<s>` as an ordinary piece too, and a
normalizer can make it out of other characters. So they are taken out of the model itself.
"""

import json
import re
from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from shardmill.ragged import Array, Texts
from shardmill.text.sentencepiece_model import SentencePieceModel

# Makers do not flag all their control tokens: DeepSeek's roles and Qwen's <|fim_prefix|> are plain added tokens.
_CONTROL = re.compile(
    r"<[|｜].+[|｜]>|<(/?s|pad|unk|mask|cls|sep|[be]os|eod|(start|end)_of_turn)>|\[(CLS|SEP|PAD|UNK|MASK|/?INST)\]"
)
_ENDS_A_DOCUMENT = re.compile(r"</s>|[<\[][|｜]?(end.?of.?(text|sentence|document)|eo[sd](_token)?)[|｜]?[>\]]", re.I)
_ENDS_A_TURN = re.compile(r"<\|?(im_end|eot|eot_id|end|return|turn|end_of_turn(_token)?)\|?>", re.I)
_ONE_CHARACTER = re.compile(r".|<0x[0-9A-F]{2}>", re.DOTALL)

_BLOCK_BYTES = 256 << 10


def find_special(content: bytes, tokens: list[str | None], roles: Collection[int | None]) -> list[tuple[int, bool]]:
    """Each special id of a frozen file, and whether the file itself keeps a text from giving it."""
    if SentencePieceModel.is_frozen_form(content):
        processor = SentencePieceModel.from_frozen(content).processor
        flagged = reserved = {at for at in range(len(tokens)) if processor.is_control(at) or processor.is_unknown(at)}
        letters: Collection[str | None] = tokens
    else:
        spec = json.loads(content)
        flagged, reserved = {token["id"] for token in spec["added_tokens"] if token["special"]}, set()
        letters = dict(spec["model"]["vocab"])
    return [
        (index, index in reserved)
        for index, token in enumerate(tokens)
        if token and (index in flagged or index in roles or _CONTROL.fullmatch(token))
        # Some pad with "!". A text has no other way to say that.
        if not (_ONE_CHARACTER.fullmatch(token) and token in letters)
    ]


def without_special(content: bytes, special: Mapping[str, int], digest: str) -> bytes:
    """The frozen file with those tokens out of reach. All others keep their ids."""
    if SentencePieceModel.is_frozen_form(content):
        return SentencePieceModel.from_frozen(content).with_control_pieces(special.values()).frozen_form()
    spec = json.loads(content)
    model, in_model = spec["model"], dict(spec["model"]["vocab"])
    # tokenizers numbers added tokens by counting, so each needs a stand-in.
    names = {token: f"<{digest}:{index}>" for token, index in special.items()}
    spec["added_tokens"] = [
        token | _never_matched(names[token["content"]]) if token["content"] in names else token
        for token in spec["added_tokens"]
        if token["content"] not in names or token["content"] not in in_model
    ]
    if model["type"] == "Unigram":
        model["vocab"] = [["" if piece in names else piece, score] for piece, score in model["vocab"]]
    else:
        model["vocab"] = {names.get(token, token): index for token, index in in_model.items()}
        model["unk_token"] = names.get(model["unk_token"], model["unk_token"])
    if model["type"] == "BPE":
        prefix = len(model["continuing_subword_prefix"] or "")
        model["merges"] = [
            pair for pair in model["merges"] if names.keys().isdisjoint([*pair, pair[0] + pair[1][prefix:]])
        ]
    return json.dumps(spec, ensure_ascii=False, separators=(",", ":")).encode()


def _never_matched(name: str) -> dict[str, Any]:
    return {"content": name, "special": True} | dict.fromkeys(["lstrip", "rstrip", "single_word", "normalized"], False)


def document_separator(special: Mapping[str, int], eos_id: int | None, sep_id: int | None) -> int | None:
    """EOS, unless that ends a chat's turn. Without one, SEP, or the only token whose name says so."""
    named = [index for token, index in special.items() if _ENDS_A_DOCUMENT.fullmatch(token)]
    if eos_id is None:
        return named[0] if sep_id is None and len(named) == 1 else sep_id
    ends_turns = any(index == eos_id and _ENDS_A_TURN.fullmatch(token) for token, index in special.items())
    # A later token is a maker's own, where an earlier one is left over from the vocabulary that it extends.
    return named[-1] if ends_turns and named else eos_id


def spell_any(texts: Texts, strings: Collection[str]) -> Array:
    """Which texts spell one of a few strings, at a small fraction of what tokenizing them costs."""
    found = np.zeros(len(texts), bool)
    if not strings or not len(texts):
        return found
    spellings, pattern = _compiled(tuple(strings))
    places = _likely_places(texts, spellings)
    firsts, lasts = places.searchsorted(texts.starts), places.searchsorted(texts.stops)
    for row in np.flatnonzero(firsts < lasts).tolist():
        stop = int(texts.stops[row])
        found[row] = any(pattern.match(texts.data, at, stop) for at in places[firsts[row] : lasts[row]].tolist())
    return found


@lru_cache(maxsize=2)
def _compiled(strings: tuple[str, ...]) -> tuple[list[bytes], re.Pattern[bytes]]:
    spellings = sorted((string.encode() for string in strings), key=len)
    return spellings, re.compile(b"|".join(map(re.escape, spellings)))


def _likely_places(texts: Texts, spellings: list[bytes]) -> Array:
    """Where each of the first few bytes is one that some spelling has in that position."""
    view, first_bytes = np.frombuffer(texts.data, np.uint8), {spelling[0] for spelling in spellings}
    blocks = range(int(texts.starts.min()), int(texts.stops.max()) + 1, _BLOCK_BYTES)
    places = np.concatenate(
        [start + np.flatnonzero(view[start : start + _BLOCK_BYTES] == byte) for start in blocks for byte in first_bytes]
    )
    for depth in range(1, min(len(spellings[0]), 4)):
        allowed = np.zeros(256, bool)
        allowed[[spelling[depth] for spelling in spellings]] = True
        places = places[allowed[view.take(places + depth, mode="clip")]]
    return np.sort(places)
