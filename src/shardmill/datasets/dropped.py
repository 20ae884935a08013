"""Listings: the files that name each record that was dropped."""

import csv
from collections.abc import Mapping, Sequence
from itertools import islice
from pathlib import Path

from shardmill.ragged import Array
from shardmill.report.drops import SHOWN_RECORDS, listing_name
from shardmill.runtime.flow.outcome import Files
from shardmill.storage.cache.receipts import Receipt
from shardmill.storage.inputs.line_map import Span, locate

# For each reason, the parts of its listing.
Listings = Mapping[str, Sequence[Receipt]]
# For a claim, where the reasons are known only once the input has been read.
ANY_REASON = [r"\w+"]
_EXCERPT_CHARACTERS = 160


def dropped_count(shard: Receipt, reason: str) -> int:
    rows = shard.blobs.get(f"dropped_{reason}")
    return rows.rows if rows else 0


def reasons_in(shards: Sequence[Receipt], filters: Sequence[str] = ()) -> list[str]:
    """The reasons of the filters that are on, and any other for which the shards have stored rows."""
    names = (
        name for shard in shards for name, rows in shard.blobs.items() if name.startswith("dropped_") and rows.size
    )
    return list(dict.fromkeys([*filters, *(name.removeprefix("dropped_") for name in names)]))


def first_dropped(shards: Sequence[Receipt], reason: str) -> list[tuple[int, int]]:
    """The shard's number and the row of each record that the report shows."""
    holders = ((number, shard) for number, shard in enumerate(shards) if dropped_count(shard, reason))
    rows = ((number, int(row)) for number, shard in holders for row in shard[f"dropped_{reason}"][:SHOWN_RECORDS])
    return list(islice(rows, SHOWN_RECORDS))


def excerpt(text: bytes) -> str:
    start = text[: 4 * _EXCERPT_CHARACTERS + 1].decode(errors="replace")
    return start if len(start) <= _EXCERPT_CHARACTERS else f"{start[:_EXCERPT_CHARACTERS]}…"


def listing_pattern(reasons: Sequence[str]) -> str:
    """What to append to a claim."""
    return "".join(rf"|dropped_{reason}\.tsv" for reason in reasons)


def listing_files(listings: Listings) -> Files:
    return {listing_name(reason): [part.blobs["tsv"] for part in parts] for reason, parts in listings.items()}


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
