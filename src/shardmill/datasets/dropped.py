"""Listings: the files that name each record that a filter dropped."""

import csv
from collections.abc import Mapping, Sequence
from pathlib import Path

from shardmill.ragged import Array
from shardmill.runtime.flow.outcome import Files
from shardmill.storage.cache.receipts import Receipt
from shardmill.storage.inputs.line_map import Span, locate

# For each reason, one part of its listing per shard.
Listings = Mapping[str, Sequence[Receipt]]


def listing_pattern(reasons: Sequence[str]) -> str:
    """What to append to a claim."""
    return "".join(rf"|dropped_{reason}\.tsv" for reason in reasons)


def listing_files(listings: Listings) -> Files:
    return {f"dropped_{reason}.tsv": [part.blobs["tsv"] for part in parts] for reason, parts in listings.items()}


def write_listing(path: Path, rows: Array, sides: Sequence[Sequence[Span]]) -> None:
    """One line per row, with its file and line number on each side."""
    columns = []
    for spans in sides:
        span_numbers, lines = locate(spans, rows)
        columns += [[spans[number].file for number in span_numbers.tolist()], lines.tolist()]
    with path.open("w", encoding="utf-8", errors="surrogateescape", newline="") as stream:
        csv.writer(stream, delimiter="\t", lineterminator="\n").writerows(zip(*columns, strict=True))
