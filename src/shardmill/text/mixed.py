"""Encoding a text in which some spellings of special tokens are meant, and the others are only text.

Cutting the text at the meant ones would give other ids, since tokenizers treats the start of a text specially, and
some tokens strip the spaces around them. So they get secret names, which the tokenizer for plain text is taught.
"""

import uuid
from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from shardmill.ragged import Array
from shardmill.text.frozen import FrozenTokenizer

if TYPE_CHECKING:
    from tokenizers import Tokenizer


def encode_mixed(tokenizer: FrozenTokenizer, text: str, meant: Sequence[tuple[int, int]]) -> tuple[Array, Array]:
    """The ids, and each one's range of characters. `meant` has the ranges of the special tokens, in order."""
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
