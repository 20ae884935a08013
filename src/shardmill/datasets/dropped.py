"""Listings: the files that name each record that was dropped."""

import csv
from collections.abc import Mapping, Sequence
from pathlib import Path

from shardmill.ragged import Array
from shardmill.runtime.flow.outcome import Files
from shardmill.storage.cache.receipts import Receipt
from shardmill.storage.inputs.line_map import Span, locate

# For each reason, the parts of its listing.
Listings = Mapping[str, Sequence[Receipt]]
# For a claim, where the reasons are known only once the input has been read.
ANY_REASON = [r"\w+"]


def dropped_count(shard: Receipt, reason: str) -> int:
    rows = shard.blobs.get(f"dropped_{reason}")
    return rows.rows if rows else 0


def reasons_in(shards: Sequence[Receipt], filters: Sequence[str] = ()) -> list[str]:
    """The reasons of the filters that are on, and any other for which the shards have stored rows."""
    names = (
        name for shard in shards for name, rows in shard.blobs.items() if name.startswith("dropped_") and rows.size
    )
    return list(dict.fromkeys([*filters, *(name.removeprefix("dropped_") for name in names)]))


def listing_pattern(reasons: Sequence[str]) -> str:
    """What to append to a claim."""
    return "".join(rf"|dropped_{reason}\.tsv" for reason in reasons)


def listing_files(listings: Listings) -> Files:
    return {f"dropped_{reason}.tsv": [part.blobs["tsv"] for part in parts] for reason, parts in listings.items()}


def write_listing(path: Path, rows: Array, sides: Sequence[Sequence[Span]], with_header: bool) -> None:
    """One line per row, with its file and line number on each side."""
    header, columns = [], []
    for spans, side in zip(sides, ["source_", "target_"] if len(sides) == 2 else [""], strict=True):
        span_numbers, lines = locate(spans, rows)
        header += [f"{side}file", side + ("frame" if spans[0].unit == "frame" else "line")]
        columns += [[spans[number].file for number in span_numbers.tolist()], lines.tolist()]
    with path.open("w", encoding="utf-8", errors="surrogateescape", newline="") as stream:
        writer = csv.writer(stream, delimiter="\t", lineterminator="\n")
        writer.writerows([header] * with_header)
        writer.writerows(zip(*columns, strict=True))
