"""A corpus as windows of one length or as whole items, packed or not, and batches of them for a causal model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import Dataset

from shardmill.errors import InputError
from shardmill.formats.tokens.base import IGNORED
from shardmill.formats.tokens.binary import BinItems
from shardmill.formats.tokens.parquet import ParquetItems
from shardmill.loaders.outputs import Tensors, as_tensors, find_set, stems_of
from shardmill.options.keywords import Location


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


class CorpusItems(Dataset[Tensors]):
    """The items of a `corpus` output in any format.

    Each has `input_ids`. A conversation has `labels` too, and a packed item has `position_ids`, which restart at
    each document.
    """

    def __init__(self, output: Location, split: str = "train") -> None:
        self._set = find_set(output, stems_of(split))
        self._length = len(self._set.unchecked)

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int) -> Tensors:
        item = as_tensors(self._set.checked()[range(self._length)[index]])
        return item | {"labels": _labels(item)} if "labels" in item else item


@dataclass(frozen=True)
class CorpusCollator:
    """Pads on the right. `labels` is unshifted, and comes from `input_ids` where the items have none.

    A batch of packed items has `position_ids`, `use_cache=False` and no `attention_mask`, since transformers keeps
    documents apart by their positions only when it has neither mask nor cache. The padding counts as one more document.
    """

    # No real token attends to the padding, and it is not in the loss, so any id of the vocabulary will do.
    pad_id: int = 0

    def __call__(self, rows: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        items = list(map(_as_item, rows))
        ids = pad_sequence([item["input_ids"] for item in items], batch_first=True, padding_value=self.pad_id)
        labels = pad_sequence(list(map(_labels, items)), batch_first=True, padding_value=IGNORED)
        past_end = torch.arange(ids.shape[1]) - torch.tensor([len(item["input_ids"]) for item in items])[:, None]
        if not any("position_ids" in item for item in items):
            return {"input_ids": ids, "attention_mask": (past_end < 0).long(), "labels": labels}
        positions = [item.get("position_ids", torch.arange(len(item["input_ids"]))) for item in items]
        padded = torch.where(past_end < 0, pad_sequence(positions, batch_first=True), past_end)
        return {"input_ids": ids, "position_ids": padded, "labels": labels, "use_cache": False}


def _as_item(row: Mapping[str, Any]) -> Tensors:
    """A row may hold lists, and a trainer may have kept only `seq_lengths`, or truncated only the ids and labels."""
    item = {name: torch.as_tensor(row[name]).long() for name in ("input_ids", "labels", "position_ids") if name in row}
    if "position_ids" not in row and "seq_lengths" in row:
        item["position_ids"] = torch.cat([torch.arange(int(length)) for length in row["seq_lengths"]])
    return {name: values[: len(item["input_ids"])] for name, values in item.items()}


def _labels(item: Tensors) -> torch.Tensor:
    """A document's first token would be predicted from the end of the document before it."""
    labels = item.get("labels", item["input_ids"])
    return labels.masked_fill(item["position_ids"] == 0, IGNORED) if "position_ids" in item else labels
