"""What a format of tokens is. A new one needs only `suffix`, `write` and `read`.

An item is one stored sequence of tokens. A set is the training or the validation items, and its files are named after
its stem. Each task writes some items as a part of the set, and publishing joins the parts.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import IO, TYPE_CHECKING, ClassVar, Protocol, Self, TypedDict

import numpy as np

from shardmill.errors import InputError
from shardmill.options.corpus import CorpusOptions
from shardmill.ragged import Array, Ragged
from shardmill.storage import files
from shardmill.storage.blobs import Files
from shardmill.storage.cache import Receipt, Sink
from shardmill.storage.publishing.output import Claim
from shardmill.tables import identity_of

if TYPE_CHECKING:
    from shardmill.text.frozen import FrozenTokenizer

# One item: its `input_ids`, and any `labels` and `position_ids`.
Item = dict[str, Array]
# The label of a token that takes no part in the loss.
IGNORED = -100


@dataclass(frozen=True)
class Items:
    """A batch of items. `ids[n]` is the array of item n, and `ids.values` is all of them in a row."""

    ids: Ragged
    # For conversations: each token's id if it counts in the loss, and IGNORED if not.
    labels: Ragged | None = None
    # For packed items: the lengths of the pieces of documents in each.
    piece_lengths: Ragged | None = None


class ItemFacts(TypedDict):
    items: int
    tokens: int
    longest: int


def item_facts(sizes: Array) -> ItemFacts:
    return {"items": len(sizes), "tokens": int(sizes.sum()), "longest": int(sizes.max(initial=0))}


def part_totals(parts: Sequence[Receipt[ItemFacts]]) -> ItemFacts:
    return {
        "items": sum(part.facts["items"] for part in parts),
        "tokens": sum(part.facts["tokens"] for part in parts),
        "longest": max((part.facts["longest"] for part in parts), default=0),
    }


class TokenSet(Protocol):
    """A set as `verify`, `inspect` and the loaders read it."""

    def __len__(self) -> int: ...

    def __getitem__(self, item: int) -> Item: ...

    def check(self) -> None:
        """Raise an InputError that names the file, unless a trainer can read all of the set."""


@dataclass(frozen=True)
class TokenFormat:
    # Of a set's main file, such as `.jsonl`.
    suffix: ClassVar[str]
    # Raise it whenever the same items give other bytes.
    version: ClassVar[int] = 1
    # Of the training set and the validation set.
    stems: ClassVar[tuple[str, str]] = ("train", "valid")
    # Whether the trainer is told the files' names, so that --name and --prefix may change them.
    allows_other_names: ClassVar[bool] = False
    # If not, each part is a file of its own, `STEM/00000.suffix`, for a format whose files cannot be concatenated.
    joins_parts: ClassVar[bool] = True
    stores_labels: ClassVar[bool] = False
    # Whether it can record a document that has no item, or several.
    stores_documents: ClassVar[bool] = False
    # Whether the trainer joins documents, which must then end in a separator.
    needs_separator: ClassVar[bool] = False
    # Whether the trainer reads across the ends of items, so that a cut document must go on in the next one.
    reads_across_items: ClassVar[bool] = False
    needs_validation_set: ClassVar[bool] = False
    # Above 0 if an item is a block of consecutive sentences, by default of this many tokens.
    block_length: ClassVar[int] = 0
    has_index: ClassVar[bool] = False

    # Of the stored ids, where the format has a choice.
    dtype: str = ""
    # The name of the file that tells the trainer of the vocabulary, if it needs one.
    vocabulary_file: str = ""

    def __post_init__(self) -> None:
        if not hasattr(self, "suffix"):
            raise InputError(f'The format {type(self).__name__} must set `suffix`, as in `suffix = ".ids"`.')

    def write(self, stream: IO[bytes], items: Items) -> None:
        """Write one part."""
        raise NotImplementedError

    def read(self, stream: IO[bytes]) -> Iterator[Sequence[int] | Array]:
        """The ids of each item of a file. A ValueError means that the file is damaged."""
        raise NotImplementedError

    def fingerprint(self) -> object:
        return identity_of(type(self)), self.version, vars(self)

    def check(self, options: CorpusOptions, warnings: list[str]) -> None:
        """Before a run's first task, refuse or warn of what the format or its trainer cannot do."""

    def for_tokenizer(self, tokenizer: "FrozenTokenizer", warnings: list[str]) -> Self:
        """The format with its `dtype` and `vocabulary_file`. An InputError refuses the tokenizer."""
        return self

    def vocabulary(self, tokenizer: "FrozenTokenizer") -> bytes | Array:
        """The content of `vocabulary_file`."""
        raise NotImplementedError

    def advice(self, options: CorpusOptions, sets: Mapping[str, ItemFacts], repeats: bool) -> tuple[str, list[str]]:
        """The trainer's command, if it is known, and the findings that say why it will not read the output."""
        return "", []

    def endings(self, packed: bool = True, labelled: bool = True) -> list[str]:
        """What follows the stem in the names of a set's files, with the main file first."""
        return [self.suffix]

    def write_part(self, sink: Sink, items: Items) -> None:
        """Each part is named by the ending of its file."""
        with sink.part_path(self.suffix) as path, path.open("wb") as stream:
            self.write(stream, items)
            if len(items.ids) and not stream.tell():
                raise ValueError("`write` wrote nothing to its stream")

    def write_index(self, sink: Sink, parts: Sequence[Receipt[ItemFacts]], documents: Sequence[Receipt]) -> None:
        """With `has_index`, write the files that depend on all parts of a set."""
        raise NotImplementedError

    def files_of(self, stem: str, parts: Sequence[Receipt[ItemFacts]], index: Receipt | None) -> Files:
        if not self.joins_parts:
            filled = [part for part in parts if part.facts["items"]]
            # As wide as the last number, so that the names sort in the order of the items.
            width = max(5, len(str(len(filled) - 1)))
            return {f"{stem}/{n:0{width}}{self.suffix}": [part.blobs[self.suffix]] for n, part in enumerate(filled)}
        return {
            stem + ending: [part.blobs[ending] for part in holders]
            for holders in ([parts, [index]] if index else [parts])
            for ending in self.endings()
            if ending in holders[0].blobs
        }

    def claim(self, stems: Iterable[str], packed: bool = False, labelled: bool = False) -> Claim:
        stem = "|".join(map(re.escape, stems))
        ending = "|".join(map(re.escape, self.endings(packed, labelled)))
        further = "".join(f"|{re.escape(name)}" for name in [self.vocabulary_file] if name) + r"|dropped_\w+\.tsv"
        if self.joins_parts:
            return Claim(f"({stem})({ending}){further}")
        return Claim(rf"({stem})/\d+({ending}){further}", rf"({'|'.join(self.stems)})/.*({ending})", self.stems)

    def sets_in(self, names: Collection[str]) -> dict[str, list[str]]:
        """By stem, the files of each set that is among these."""
        stems = ".+" if self.allows_other_names else "|".join(map(re.escape, self.stems))
        number = "()" if self.joins_parts else r"/(\d+)"
        pattern = re.compile(f"({stems}){number}{re.escape(self.suffix)}")
        sets: dict[str, list[str]] = {}
        for match in sorted(filter(None, map(pattern.fullmatch, names)), key=lambda match: int(match[2] or 0)):
            further = (match[1] + ending for ending in self.endings()[1:])
            sets.setdefault(match[1], []).extend([match.string, *filter(names.__contains__, further)])
        return sets

    def open(self, urls: Sequence[str]) -> TokenSet:
        """`urls` are the files of one set. By default it is read from its start each time, which is slow."""
        return StreamedSet(self, urls)


@dataclass(frozen=True)
class StreamedSet:
    format: TokenFormat
    urls: Sequence[str]

    def __len__(self) -> int:
        return sum(1 for _ in self._items())

    def __getitem__(self, item: int) -> Item:
        for ids in islice(self._items(), item, None):
            return {"input_ids": np.asarray(ids)}
        raise IndexError(item)

    def check(self) -> None:
        len(self)

    def count_tokens(self) -> int:
        return sum(map(len, self._items()))

    def _items(self) -> Iterator[Sequence[int] | Array]:
        for url in self.urls:
            with files.open_stream(url) as stream:
                try:
                    yield from self.format.read(stream)
                except ValueError as error:
                    raise InputError(f"{url} is damaged: {error}.") from None
