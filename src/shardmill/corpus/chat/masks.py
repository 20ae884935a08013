"""From rendered conversations to ids and a mask. A token is in the mask if it overlaps what the assistant says."""

import json
import uuid
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from shardmill.corpus.chat.reading import Conversations
from shardmill.corpus.chat.rendering import Quoting
from shardmill.corpus.chat.turns import Answer
from shardmill.options.common import Engine
from shardmill.ragged import Array, Ragged
from shardmill.text.byte_vocabulary import BYTE_TOKEN, FROM_BYTE_LEVEL
from shardmill.text.engines import Encoded, encode_ids
from shardmill.text.engines.reference import replace_rows
from shardmill.text.frozen import FrozenTokenizer
from shardmill.text.sentencepiece_model import SentencePieceModel
from shardmill.text.table_cache import Tables, cached_tables

if TYPE_CHECKING:
    from tokenizers import Tokenizer

# In a receipt, the last of what `labelled_tokens` gives.
ANSWER_ENDS = "answer_ends"
_SLOW_REASON = "its tokens do not spell it exactly, so that only the reference can tell which are the assistant's"


def labelled_tokens(batch: Conversations, tokenizer: FrozenTokenizer, engine: Engine) -> tuple[Encoded, Array, Array]:
    """The ids, a mask with one value per token, and among all the tokens the place after each labelled answer."""
    texts, parsing = batch.texts, tokenizer.parsing()
    encoded, slow_bytes = encode_ids(parsing, texts, engine), 0
    quoting = Quoting(tokenizer.special_tokens())
    redone: dict[int, Array] = {}
    ranges, ends, first = [], [], 0
    for row, (text, (answers, _, hidden)) in enumerate(zip(texts.as_bytes(), batch.turns, strict=True)):
        ids = encoded.ids[row]
        edges = None if engine == "reference" or hidden else spelled_edges(tokenizer, text, ids)
        if edges is not None:
            starts, stops, answers = edges[:-1], edges[1:], _in_bytes(text, answers)
        else:
            slow_bytes += len(text)
            meant = [found.span() for found in quoting.pattern.finditer(hidden or text.decode())]
            # A normalizer can make a special token out of other characters.
            if hidden or (not tokenizer.parses_special and _count_special(tokenizer, ids) > len(meant)):
                ids, offsets = encode_mixed(tokenizer, text.decode(), meant)
                redone[row] = ids
            else:
                offsets = reference_offsets(parsing, text.decode())
            starts, stops = offsets.T
        for answer in answers:
            ranges += [
                (first + stops.searchsorted(start, side="right"), first + starts.searchsorted(stop))
                for start, stop in answer
            ]
            ends.append(ranges[-1][1])
        first += len(ids)
    mask = np.zeros(first, bool)
    for start, stop in ranges:
        mask[start:stop] = True
    if redone:
        chosen = np.isin(np.arange(len(texts)), list(redone))
        encoded = replace(
            encoded, ids=replace_rows(encoded.ids, chosen, Ragged.from_rows([*map(list, redone.values())]))
        )
    if slow_bytes and engine != "reference":
        encoded = replace(encoded, slow_bytes=encoded.slow_bytes | {_SLOW_REASON: slow_bytes})
    spells_special = np.array([each.spells_special for each in batch.turns], bool)
    return replace(encoded, spells_special=spells_special), mask, np.array(ends, np.int64)


def _count_special(tokenizer: FrozenTokenizer, ids: Array) -> int:
    return int(np.isin(ids, list(tokenizer.special_tokens().values())).sum())


def _in_bytes(text: bytes, answers: list[Answer]) -> list[Answer]:
    if text.isascii():
        return answers
    is_continuation = np.frombuffer(text, np.uint8) & 0xC0 == 0x80
    places = np.append(np.flatnonzero(~is_continuation), len(text))
    return [[(int(places[start]), int(places[stop])) for start, stop in answer] for answer in answers]


def spelled_edges(tokenizer: FrozenTokenizer, text: bytes, ids: Array) -> Array | None:
    """The byte at which each token starts, and at which the last one ends.

    None unless each token then begins with the text's byte at its place, and the last one ends with the text. That is
    not so where the tokenizer adds a space, or normalizes to another length.
    """
    first_bytes, widths = _spellings(tokenizer)
    edges = np.zeros(len(ids) + 1, np.int64)
    widths.take(ids).cumsum(out=edges[1:])
    if edges[-1] != len(text):
        return None
    found = np.frombuffer(text, np.uint8).take(edges[:-1], mode="clip")
    return edges if found.tobytes() == first_bytes.take(ids).tobytes() else None


def reference_offsets(tokenizer: FrozenTokenizer, text: str) -> Array:
    """For each token, its first character and the one after its last, as the tokenizers library aligns them."""
    loaded = tokenizer.load()
    assert not isinstance(loaded, SentencePieceModel)
    return np.array(loaded.encode(text, add_special_tokens=False).offsets, np.int64).reshape(-1, 2)


@lru_cache(maxsize=1)
def _spellings(tokenizer: FrozenTokenizer) -> tuple[Array, Array]:
    """Each token's first byte, and its number of bytes."""
    tables = cached_tables(f"{tokenizer.digest}.v2.spellings", lambda: _spelling_tables(tokenizer))
    return tables["bytes"].take(tables["offsets"][:-1], mode="clip"), np.diff(tables["offsets"])


def _spelling_tables(tokenizer: FrozenTokenizer) -> Tables:
    spec = tokenizer.parsing().spec()
    is_byte_level = '"ByteLevel"' in json.dumps(spec["pre_tokenizer"])
    added = {token["content"] for token in spec["added_tokens"]}

    def spelling(token: str) -> bytes:
        if token in added:
            return token.encode()
        if is_byte_level:
            return token.translate(FROM_BYTE_LEVEL).encode("latin-1", errors="replace")
        byte = BYTE_TOKEN.fullmatch(token)
        return bytes.fromhex(byte[1]) if byte else token.replace("▁", " ").encode()

    spellings = Ragged.from_rows([spelling(token or "") for token in tokenizer.tokens()], np.uint8)
    return {"bytes": spellings.values, "offsets": spellings.offsets}


def encode_mixed(tokenizer: FrozenTokenizer, text: str, meant: Sequence[tuple[int, int]]) -> tuple[Array, Array]:
    """The ids, and each one's range of characters. `meant` has the ranges of the special tokens, in order.

    Other spellings of special tokens are only text. Cutting the text at the meant ones would give other ids, since
    tokenizers treats the start of a text specially, and some tokens strip the spaces around them. So they get secret
    names, which the tokenizer for plain text is taught.
    """
    taught, names, ids_by_name = _taught(tokenizer)
    pieces, origins, place = [], [], 0
    for start, stop in meant:
        name = names[text[start:stop]]
        pieces += [text[place:start], name]
        origins += [np.arange(place, start), np.full(len(name), start)]
        place = stop
    encoding = taught.encode("".join([*pieces, text[place:]]), add_special_tokens=False)
    ids = [ids_by_name.get(token.strip(), index) for token, index in zip(encoding.tokens, encoding.ids, strict=True)]
    origin = np.concatenate([*origins, np.arange(place, len(text) + 1)])
    return np.array(ids, np.int32), origin[np.array(encoding.offsets, np.int64).reshape(-1, 2)]


@lru_cache(maxsize=1)
def _taught(tokenizer: FrozenTokenizer) -> tuple["Tokenizer", dict[str, str], dict[str, int]]:
    from tokenizers import AddedToken, Tokenizer

    taught, secret, special = tokenizer.load_anew(), uuid.uuid4().hex, tokenizer.special_tokens()
    assert isinstance(taught, Tokenizer)
    names = {token: f"<{secret}.{index}>" for token, index in special.items()}
    added = {token["content"]: token for token in tokenizer.parsing().spec()["added_tokens"]}
    strips = {token: {side: added[token][side] for side in ("lstrip", "rstrip")} for token in special if token in added}
    taught.add_tokens([AddedToken(name, normalized=False, **strips.get(token, {})) for token, name in names.items()])
    return taught, names, {names[token]: index for token, index in special.items()}
