"""Datasets of a `tlm` output's items, and of windows of one length over a corpus."""

from typing import cast

import torch
from torch.utils.data import Dataset

from shardmill.errors import InputError
from shardmill.formats.tokens.binary import BinItems
from shardmill.formats.tokens.parquet import ParquetItems
from shardmill.loaders.outputs import Location
from shardmill.loaders.token_sets import as_tensors, find_set, stems_of
from shardmill.ragged import Array


class TlmItems(Dataset[torch.Tensor]):
    """The items of a `tlm` output, or of any pair given by its stem, each as a row of int64 ids."""

    def __init__(self, output: Location) -> None:
        self._set = find_set(output, ["train.0"])

    def __len__(self) -> int:
        return len(self._set.unchecked)

    def __getitem__(self, index: int) -> torch.Tensor:
        return as_tensors(self._set.checked()[index])["input_ids"]

    @property
    def sizes(self) -> Array:
        """Each item's length, for a sampler that batches by length."""
        return cast(BinItems, self._set.unchecked).file.sizes()


class CorpusWindows(Dataset[dict[str, torch.Tensor]]):
    """Windows of `length` tokens over the concatenated documents, `stride` apart. A shorter tail is left out.

    `labels` equals `input_ids`, or the set's own labels, since a causal model of transformers shifts them itself.
    """

    def __init__(self, output: Location, length: int, split: str = "train", stride: int | None = None) -> None:
        self.length, self.stride = length, length if stride is None else stride
        if min(self.length, self.stride) < 1:
            raise InputError(f"length and stride must be at least 1, not {self.length} and {self.stride}.")
        self._set = find_set(output, stems_of(split))
        if not isinstance(self._set.unchecked, BinItems | ParquetItems):
            raise InputError(
                f"{self._set.url} is {self._set.url.rpartition('.')[2].upper()}, which CorpusWindows cannot read. "
                "Write it with --format megatron, or use CorpusItems."
            )
        count = self._set.unchecked.token_count
        if count < length:
            raise InputError(f"The set of {self._set.url} has {count:,} tokens, too few for a window of {length:,}.")
        self._starts = range(0, count - length + 1, self.stride)

    def __len__(self) -> int:
        return len(self._starts)

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        start = self._starts[index]
        span = cast(BinItems | ParquetItems, self._set.checked()).span(start, start + self.length)
        return as_tensors({"input_ids": span["input_ids"], "labels": span.get("labels", span["input_ids"])})
