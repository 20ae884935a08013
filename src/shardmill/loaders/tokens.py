"""Datasets over a .bin/.idx pair: whole items, or windows of one length."""

import os
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset

from shardmill.errors import InputError
from shardmill.formats.indexed import IndexedFile
from shardmill.loaders.outputs import Location, Stamped, published
from shardmill.ragged import Array
from shardmill.storage import files


class _Tokens:
    """The pair that `source` is the stem of, or the first of `stems` that the folder `source` holds."""

    def __init__(self, source: Location, stems: list[str]) -> None:
        stem = files.absolute(os.fspath(source))
        if not files.exists(f"{stem}.idx"):
            stem = _stem_in(source, stems)
        self._stamps = [Stamped(f"{stem}.{suffix}") for suffix in ("idx", "bin")]
        self.file = IndexedFile(stem)
        self._is_checked = False

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_is_checked": False}

    def item(self, index: int) -> torch.Tensor:
        self._check()
        return _as_ids(self.file[index])

    def span(self, first: int, count: int) -> torch.Tensor:
        self._check()
        return _as_ids(self.file.tokens(first, first + count))

    def _check(self) -> None:
        # Once is enough for a map, which holds on to the file that it was made of.
        if not self._is_checked:
            for stamp in self._stamps:
                stamp.check()
            self._is_checked = True


def _stem_in(output: Location, stems: list[str]) -> str:
    prefix, record = published(output)
    names = record["files"] if record else files.list_files(prefix, recursive=False)
    for stem in stems:
        if f"{stem}.idx" in names:
            return prefix + stem
    wanted = " or ".join(f"{stem}.idx" for stem in stems)
    if any(f"{stem}.jsonl" in names for stem in stems):
        raise InputError(f"{prefix} has no {wanted}, and JSONL cannot be mapped. Write it with --format megatron.")
    others = ", ".join(sorted(name for name in names if name.endswith(".idx")))
    raise InputError(f"{prefix} has no {wanted}" + (f", only {others}." if others else "."))


def _as_ids(tokens: Array) -> torch.Tensor:
    return torch.from_numpy(tokens.astype(np.int64))


class TlmItems(Dataset[torch.Tensor]):
    """The items of a `tlm` output, or of any pair given by its stem, each as a row of int64 ids."""

    def __init__(self, output: Location) -> None:
        self._tokens = _Tokens(output, ["train.0"])

    def __len__(self) -> int:
        return len(self._tokens.file)

    def __getitem__(self, index: int) -> torch.Tensor:
        return self._tokens.item(index)

    @property
    def sizes(self) -> Array:
        """Each item's length, for a sampler that batches by length."""
        return self._tokens.file.sizes()


class CorpusWindows(Dataset[dict[str, torch.Tensor]]):
    """Windows of `length` tokens over the concatenated documents, `stride` apart. A shorter tail is left out.

    `labels` equals `input_ids`, since a causal model of transformers shifts them itself.
    """

    def __init__(self, output: Location, length: int, split: str = "train", stride: int | None = None) -> None:
        self.length, self.stride = length, length if stride is None else stride
        if min(self.length, self.stride) < 1:
            raise InputError(f"length and stride must be at least 1, not {self.length} and {self.stride}.")
        self._tokens = _Tokens(output, ["corpus", "train"] if split == "train" else [split])
        file = self._tokens.file
        if file.token_count < length:
            raise InputError(f"{file.prefix}.bin has {file.token_count:,} tokens, too few for a window of {length:,}.")
        self._starts = range(0, file.token_count - length + 1, self.stride)

    def __len__(self) -> int:
        return len(self._starts)

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        ids = self._tokens.span(self._starts[index], self.length)
        return {"input_ids": ids, "labels": ids.clone()}
