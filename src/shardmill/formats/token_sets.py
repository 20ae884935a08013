"""One way to read a set of tokens in any format. An item has `input_ids`, and may have `labels` and `position_ids`."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from shardmill.errors import InputError
from shardmill.formats.doclens import DocumentLengths
from shardmill.formats.indexed import IndexedFile
from shardmill.formats.token_lines import TokenLines
from shardmill.formats.token_parquet import ParquetItems
from shardmill.ragged import Array, offsets_of

Columns = dict[str, Array]

# The label of a token that takes no part in the loss.
IGNORED = -100
# Follows a pair's stem to name the pair of its labels.
LABELS_SUFFIX = "_labels"
_ITEMS_PER_STEP = 1 << 16


class BinItems:
    """A .bin/.idx pair, with the pair of its labels and its .doclens where it has them."""

    def __init__(self, stem: str, labels_stem: str = "", doclens: str = "") -> None:
        self.file = IndexedFile(stem)
        self._columns = {"input_ids": self.file}
        if labels_stem:
            labels = self._columns["labels"] = IndexedFile(labels_stem)
            if (len(labels), labels.token_count) != (len(self), self.token_count):
                raise InputError(f"{labels_stem}.bin does not have one label for each token of {stem}.bin.")
        self._pieces = DocumentLengths(doclens) if doclens else None
        if self._pieces:
            _check_total(self._pieces, self.token_count)

    def __len__(self) -> int:
        return len(self.file)

    def __getitem__(self, item: int) -> Columns:
        columns = {name: file[item] for name, file in self._columns.items()}
        if self._pieces:
            columns["position_ids"] = self._pieces.position_ids(self.file.first_token(item), len(columns["input_ids"]))
        return columns

    @property
    def token_count(self) -> int:
        return self.file.token_count

    def span(self, first: int, last: int) -> Columns:
        return {name: file.tokens(first, last) for name, file in self._columns.items()}

    def check(self) -> None:
        """Raise unless the files agree on where each item ends."""
        position = 0
        for first, last in _steps(len(self)):
            sizes = self.file.sizes(first, last)
            if (labels := self._columns.get("labels")) and not np.array_equal(labels.sizes(first, last), sizes):
                raise InputError(f"{labels.prefix}.idx lists different item sizes than {self.file.prefix}.idx.")
            if self._pieces:
                _check_edges(self._pieces, position + offsets_of(sizes))
            position += int(sizes.sum())


class LineItems:
    """A JSONL file, with its .doclens if it is packed."""

    def __init__(self, url: str, doclens: str = "") -> None:
        self._lines = TokenLines(url)
        self._pieces = DocumentLengths(doclens) if doclens else None

    def __len__(self) -> int:
        return len(self._lines)

    def __getitem__(self, item: int) -> Columns:
        columns = self._lines[item]
        if self._pieces:
            first = self._lines.first_tokens[item]
            columns["position_ids"] = self._pieces.position_ids(first, len(columns["input_ids"]))
        return columns

    def check(self) -> None:
        items, starts = len(self), self._lines.first_tokens
        if self._pieces:
            _check_total(self._pieces, starts[-1])
            for first, last in _steps(items):
                _check_edges(self._pieces, np.array(starts[first : last + 1]))


TokenSet = BinItems | LineItems | ParquetItems


def files_of_set(names: Sequence[str], exists: Callable[[str], bool]) -> list[str]:
    """From a set's .idx, its .jsonl or its Parquet files, to all the files that it is read from."""
    stem, _, suffix = names[0].rpartition(".")
    if suffix == "parquet":
        return list(names)
    found = [names[0]]
    if suffix == "idx":
        labels = stem + LABELS_SUFFIX
        found += [f"{stem}.bin", *([f"{labels}.idx", f"{labels}.bin"] if exists(f"{labels}.idx") else [])]
    return found + list(filter(exists, [f"{stem}.doclens"]))


def open_set(urls: Sequence[str]) -> TokenSet:
    """`urls` are what `files_of_set` gives."""
    stem, _, suffix = urls[0].rpartition(".")
    if suffix == "parquet":
        return ParquetItems(urls)
    doclens = f"{stem}.doclens" if f"{stem}.doclens" in urls else ""
    if suffix == "jsonl":
        return LineItems(urls[0], doclens)
    labels = stem + LABELS_SUFFIX
    return BinItems(stem, labels if f"{labels}.idx" in urls else "", doclens)


def _steps(items: int) -> Iterator[tuple[int, int]]:
    return ((first, min(first + _ITEMS_PER_STEP, items)) for first in range(0, items, _ITEMS_PER_STEP))


def _check_total(pieces: DocumentLengths, tokens: int) -> None:
    if pieces.token_count != tokens:
        raise InputError(f"{pieces.url} counts {pieces.token_count:,} tokens, but its data set has {tokens:,}.")


def _check_edges(pieces: DocumentLengths, item_edges: Array) -> None:
    if not np.isin(item_edges, pieces.edges(int(item_edges[0]), int(item_edges[-1]))).all():
        raise InputError(f"{pieces.url} lists a document that crosses the end of an item.")
