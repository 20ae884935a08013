"""Sets as .bin/.idx pairs: the container of the layouts for Megatron, fairseq, InfoXLM and nanoGPT."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np

from shardmill.errors import InputError
from shardmill.formats import indexed
from shardmill.formats.tokens import doclens
from shardmill.formats.tokens.base import Item, ItemFacts, Items, TokenFormat, part_totals
from shardmill.ragged import Array, offsets_of
from shardmill.storage.blobs import Blob
from shardmill.storage.cache import Receipt, Sink
from shardmill.storage.threads import read_ahead

if TYPE_CHECKING:
    from shardmill.text.frozen import FrozenTokenizer

# Follows a pair's stem to name the pair of its labels.
_LABELS = "_labels"
_LABEL_DTYPE = "<i4"
_ITEMS_PER_STEP = 1 << 16


class BinaryFormat(TokenFormat):
    suffix = ".idx"
    has_index = True
    flavour: ClassVar[indexed.Flavour] = "fairseq"

    def for_tokenizer(self, tokenizer: "FrozenTokenizer", warnings: list[str]) -> Self:
        return replace(self, dtype=indexed.dtype_for(tokenizer.vocab_size))

    def endings(self, packed: bool = True, labelled: bool = True) -> list[str]:
        return [".idx", ".bin", *[f"{_LABELS}.idx", f"{_LABELS}.bin"] * labelled, *[doclens.SUFFIX] * packed]

    def write_part(self, sink: Sink, items: Items) -> None:
        self.write_ids(sink, items.ids.values.astype(self.dtype, copy=False), items.ids.lengths)
        if items.labels is not None:
            sink.part(f"{_LABELS}.bin", items.labels.values.astype(_LABEL_DTYPE, copy=False))
        doclens.write_part(sink, items.piece_lengths)

    def write_ids(self, sink: Sink, ids: Array | Blob, sizes: Array) -> None:
        sink.part(".bin", ids)
        sink.array("sizes", sizes.astype(np.int32))

    def write_index(self, sink: Sink, parts: Sequence[Receipt[ItemFacts]], documents: Sequence[Receipt]) -> None:
        for pair, dtype in ("", self.dtype), (_LABELS, _LABEL_DTYPE):
            if f"{pair}.bin" in parts[0].blobs:
                sizes = read_ahead(lambda part: part["sizes"], parts)
                counts = (each["items_per_document"] for each in documents) if documents else None
                with sink.part_path(f"{pair}.idx") as path, path.open("wb") as stream:
                    indexed.write_index(stream, sizes, part_totals(parts)["items"], self.flavour, dtype, counts)

    def sets_in(self, names: Collection[str]) -> dict[str, list[str]]:
        """Of any stem, since other tools write such pairs too."""
        stems = {name.removesuffix(".idx") for name in names if name.endswith(".idx")}
        return {
            stem: [stem + ending for ending in self.endings() if stem + ending in names]
            for stem in stems - {stem + _LABELS for stem in stems}
        }

    def open(self, urls: Sequence[str]) -> "BinItems":
        return BinItems(urls)


class BinItems:
    """A .bin/.idx pair, with the pair of its labels and its .doclens where it has them."""

    def __init__(self, urls: Sequence[str]) -> None:
        stem = urls[0].removesuffix(".idx")
        self.file = indexed.IndexedFile(stem)
        self._columns = {"input_ids": self.file}
        if f"{stem}{_LABELS}.idx" in urls:
            labels = self._columns["labels"] = indexed.IndexedFile(stem + _LABELS)
            if (len(labels), labels.token_count) != (len(self), self.token_count):
                raise InputError(f"{stem}{_LABELS}.bin does not have one label for each token of {stem}.bin.")
        self._pieces = doclens.among(urls)
        if self._pieces:
            self._pieces.check_total(self.token_count)

    def __len__(self) -> int:
        return len(self.file)

    def __getitem__(self, item: int) -> Item:
        columns = {name: file[item] for name, file in self._columns.items()}
        if self._pieces:
            columns["position_ids"] = self._pieces.position_ids(self.file.first_token(item), len(columns["input_ids"]))
        return columns

    @property
    def token_count(self) -> int:
        return self.file.token_count

    def span(self, first: int, last: int) -> Item:
        return {name: file.tokens(first, last) for name, file in self._columns.items()}

    def check(self) -> None:
        """Each pair by itself, and then that the files agree on where each item ends."""
        for file in self._columns.values():
            file.check()
        position = 0
        for first in range(0, len(self), _ITEMS_PER_STEP):
            last = min(first + _ITEMS_PER_STEP, len(self))
            sizes = self.file.sizes(first, last)
            if (labels := self._columns.get("labels")) and not np.array_equal(labels.sizes(first, last), sizes):
                raise InputError(f"{labels.prefix}.idx lists different item sizes than {self.file.prefix}.idx.")
            if self._pieces:
                self._pieces.check_edges(position + offsets_of(sizes))
            position += int(sizes.sum())
