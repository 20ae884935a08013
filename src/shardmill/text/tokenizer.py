"""The flows' tokenizers for use from Python, with the same names and the same ids."""

import os
import warnings
from collections.abc import Iterable
from typing import Any, Literal, overload

import numpy as np

from shardmill.errors import InputError
from shardmill.ragged import Array, Texts
from shardmill.text import engines
from shardmill.text.byte_vocabulary import BYTE_ROLES, decode_utf8
from shardmill.text.frozen import freeze

TensorKind = Literal["np", "pt"]


class Tokenizer:
    """A Hub name, a folder, a tokenizer.json or `bytes`. A role may be given to any token in its vocabulary."""

    def __init__(
        self,
        name: str | os.PathLike[str],
        *,
        bos_token: str | None = None,
        eos_token: str | None = None,
        eod_token: str | None = None,
        special_tokens: Literal["text", "parse"] = "text",
    ) -> None:
        if special_tokens not in ("text", "parse"):
            raise InputError(f'special_tokens is {special_tokens!r}. Give "text" or "parse".')
        self._frozen = freeze(os.fspath(name), parses_special=special_tokens == "parse")
        for message in self._frozen.warnings:
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        self._bos_id = self._frozen.bos_id if bos_token is None else self.token_id(bos_token)
        self._eos_id = self._frozen.eos_id if eos_token is None else self.token_id(eos_token)
        separator = eod_token or eos_token
        self._eod_id = self._frozen.eod_id if separator is None else self.token_id(separator)

    def __repr__(self) -> str:
        return f"Tokenizer({self._frozen.name!r})"

    @property
    def vocab_size(self) -> int:
        """The rows that an embedding needs: one more than the largest id, added tokens included."""
        return self._frozen.vocab_size

    @property
    def bos_id(self) -> int:
        return self._required(self._bos_id, "bos")

    @property
    def eos_id(self) -> int:
        return self._required(self._eos_id, "eos")

    @property
    def eod_id(self) -> int:
        """What ends a document: `eod_token`, or `eos_token`, or else what the flows append."""
        return self._required(self._eod_id, "eod")

    def token_id(self, token: str) -> int:
        found = self._frozen.token_id(token)
        if found is None:
            raise InputError(f"Tokenizer {self._frozen.name} has no token {token!r}. Name one in its vocabulary.")
        return found

    @overload
    def encode(self, text: str, *, add_special_tokens: bool = ..., return_tensors: None = ...) -> list[int]: ...
    @overload
    def encode(self, text: str, *, add_special_tokens: bool = ..., return_tensors: TensorKind) -> Any: ...
    def encode(self, text: str, *, add_special_tokens: bool = True, return_tensors: TensorKind | None = None) -> Any:
        """A list of ids, or an int64 vector of NumPy ("np") or torch ("pt")."""
        return _convert(self._encode([text], add_special_tokens), return_tensors)[0]

    def encode_batch(
        self, texts: Iterable[str], *, add_special_tokens: bool = True, return_tensors: TensorKind | None = None
    ) -> list[Any]:
        """What `encode` gives for each text. Nothing is padded."""
        if isinstance(texts, str):
            raise InputError("encode_batch takes several texts. Use encode for one.")
        return _convert(self._encode(list(texts), add_special_tokens), return_tensors)

    def decode(self, ids: Iterable[int], *, skip_special_tokens: bool = False) -> str:
        """`ids` is a list, or a vector of NumPy or torch."""
        row = self._checked(ids)
        if not self._frozen.is_bytes:
            return str(self._frozen.parsing().load().decode(row, skip_special_tokens=skip_special_tokens))
        skipped = set(BYTE_ROLES.values()) if skip_special_tokens else set()
        return decode_utf8(index for index in row if index not in skipped)

    def decode_batch(self, rows: Iterable[Iterable[int]], *, skip_special_tokens: bool = False) -> list[str]:
        return [self.decode(row, skip_special_tokens=skip_special_tokens) for row in rows]

    def _encode(self, strings: list[str], add_special_tokens: bool) -> list[Array]:
        for string in strings:
            if not isinstance(string, str):
                raise InputError(f"A text must be a str, not {type(string).__name__}. Use encode_batch for several.")
        try:
            texts = Texts.from_strings(strings)
        except UnicodeEncodeError as error:
            raise InputError(f"A text has a lone surrogate at character {error.start}. Remove or replace it.") from None
        # A caller with short texts tends to call often, so loading the full reference model once is worth it.
        is_little = len(texts.data) < engines.SMALLEST_TUNED_BYTES
        encoded = engines.encode_ids(self._frozen, texts, "reference" if is_little else "auto")
        for message in encoded.warnings:
            warnings.warn(message, RuntimeWarning, stacklevel=3)
        wrapping = (self._frozen.prefix_ids, self._frozen.suffix_ids) if add_special_tokens else ((), ())
        prefix, suffix = (np.array(side, np.int64) for side in wrapping)
        return [np.concatenate([prefix, encoded.ids[row], suffix]) for row in range(len(texts))]

    def _checked(self, ids: Iterable[int]) -> list[int]:
        """The ids as a list. tokenizers would silently skip an id that is not in its vocabulary."""
        listed = ids.tolist() if hasattr(ids, "tolist") else ids
        row = list(listed) if isinstance(listed, Iterable) else [listed]
        for index in row:
            if not isinstance(index, int | np.integer):
                raise InputError(f"An id must be an integer, not {type(index).__name__}. Use decode_batch for rows.")
            if not 0 <= index < self.vocab_size:
                raise InputError(
                    f"Tokenizer {self._frozen.name} has no id {index}. The largest id is {self.vocab_size - 1}."
                )
        return row

    def _required(self, index: int | None, role: str) -> int:
        if index is None:
            raise InputError(f"Tokenizer {self._frozen.name} has no {role} token. Name one with {role}_token.")
        return index


def _convert(rows: list[Array], kind: TensorKind | None) -> list[Any]:
    if kind is None:
        return [row.tolist() for row in rows]
    if kind == "np":
        return rows
    if kind != "pt":
        raise InputError(f'return_tensors is {kind!r}. Give "np", "pt" or None.')
    try:
        import torch
    except ImportError:
        raise InputError(
            'return_tensors="pt" needs PyTorch. Install torch or the `torch` extra, or give "np".'
        ) from None
    return [torch.from_numpy(row) for row in rows]
