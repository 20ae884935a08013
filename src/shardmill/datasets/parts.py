"""Parts of token files. Each shard writes its own part, and publishing joins them."""

from collections.abc import Mapping, Sequence
from typing import TypedDict

import numpy as np

from shardmill.ragged import Ragged, offsets_of
from shardmill.storage.blobs import Blob, Files
from shardmill.storage.cache import Receipt, Sink
from shardmill.storage.inputs.shards import Span


class ItemFacts(TypedDict):
    items: int
    tokens: int
    longest: int


class PartFacts(ItemFacts):
    # Of the stored tokens. Empty for JSONL.
    dtype: str


def write_part(sink: Sink, items: Ragged, dtype: str) -> PartFacts:
    """Store the items' tokens as `bin`, and their lengths as `sizes`."""
    sink.part("bin", items.values.astype(dtype, copy=False))
    sink.array("sizes", items.lengths.astype(np.int32))
    return {**item_facts(items), "dtype": dtype}


def item_facts(items: Ragged) -> ItemFacts:
    return {"items": len(items), "tokens": len(items.values), "longest": int(items.lengths.max(initial=0))}


def part_totals(parts: Sequence[Receipt[ItemFacts]]) -> ItemFacts:
    return {
        "items": sum(part.facts["items"] for part in parts),
        "tokens": sum(part.facts["tokens"] for part in parts),
        "longest": max((part.facts["longest"] for part in parts), default=0),
    }


def sets_with_items(sets: Mapping[str, Sequence[Receipt[PartFacts]]]) -> dict[str, Sequence[Receipt[PartFacts]]]:
    """An empty set is not written, since trainers cannot open an empty .bin file."""
    return {name: parts for name, parts in sets.items() if part_totals(parts)["items"]}


def bin_and_idx(stem: str, parts: Sequence[Receipt], index: Receipt) -> Files:
    return {f"{stem}.bin": [part.blobs["bin"] for part in parts], f"{stem}.idx": [index.blobs["idx"]]}


def dictionary_file(dictionary: Receipt | None) -> Files:
    return {"dict.txt": [dictionary.blobs["txt"]]} if dictionary else {}


def trace_parts(spans: Sequence[Sequence[Span]], shards: Sequence[Receipt]) -> list[tuple[int, Blob]]:
    """For a `Trace`: each shard's first row in the whole input, and its stored `rows` that became items."""
    return [(first, shard.blobs["rows"]) for first, shard in zip(first_rows(spans), shards, strict=False)]


def first_rows(spans: Sequence[Sequence[Span]]) -> list[int]:
    """Each shard's first row in the whole input."""
    firsts: list[int] = offsets_of([sum(span.rows for span in lines) for lines in spans])[:-1].tolist()
    return firsts
