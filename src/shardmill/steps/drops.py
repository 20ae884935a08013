"""Accounting for dropped records: each is counted under its first reason, and listed by file and line.

A stage stores the rows that it drops as `dropped_<reason>`.
"""

import csv
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import numpy as np

from shardmill.ragged import Array
from shardmill.report.drops import SHOWN_RECORDS, Filter, listing_name
from shardmill.report.review import Review
from shardmill.report.summary import CountFacts, Counts
from shardmill.steps.base import Step
from shardmill.steps.findings import Found
from shardmill.storage.blobs import Files
from shardmill.storage.cache import Receipt, Sink
from shardmill.storage.inputs.shards import Span, locate
from shardmill.tables import summary_of

# For each reason, the parts of its listing.
Listings = Mapping[str, Sequence[Receipt]]
# For a claim, since the reasons are known only once the input has been read.
LISTING_PATTERN = r"dropped_\w+\.tsv"
EXCERPT_CHARACTERS = 160


def first_reasons(rows: Array, failing: Iterable[tuple[str, Array]]) -> tuple[Array, dict[str, Array]]:
    """The rows that are kept, and by reason those that are dropped. `failing` has each reason's rows, in order."""
    is_left = np.zeros(int(rows.max(initial=0)) + 1, bool)
    is_left[rows] = True
    dropped: dict[str, Array] = {}
    for reason, found in failing:
        found = found[found < len(is_left)]
        found = found[is_left[found]]
        is_left[found] = False
        dropped[reason] = np.union1d(dropped.get(reason, found), found)
    return rows[is_left[rows]], dropped


def store_drops(sink: Sink, kept: int, dropped: Mapping[str, Array]) -> CountFacts:
    for reason, rows in dropped.items():
        sink.array(f"dropped_{reason}", rows)
    counts = {reason: len(rows) for reason, rows in dropped.items()}
    return {"read": kept + sum(counts.values()), "kept": kept, "dropped": counts}


def filters_of(steps: Iterable[Step]) -> dict[str, Filter]:
    """For `Outcome.filters`."""
    return {step.name: Filter(summary_of(type(step)), step.is_loss) for step in steps}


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


def excerpt(text: bytes, characters: int = EXCERPT_CHARACTERS) -> str:
    start = text[: 4 * characters + 1].decode(errors="replace")
    return start if len(start) <= characters else f"{start[:characters]}…"


def listing_files(listings: Listings) -> Files:
    return {listing_name(reason): [part.blobs["tsv"] for part in parts] for reason, parts in listings.items()}


def write_listing(
    path: Path,
    rows: Array,
    sides: Sequence[Sequence[Span]],
    with_header: bool,
    notes: Mapping[int, tuple[str, str]] | None = None,
) -> None:
    """One line per row, with its file and line number on each side, and the rule and value of any `notes`."""
    header, columns = [], []
    for spans, side in zip(sides, ["source_", "target_"] if len(sides) == 2 else [""], strict=True):
        span_numbers, lines = locate(spans, rows)
        header += [f"{side}file", side + ("frame" if spans[0].unit == "frame" else "line")]
        columns += [[spans[number].file for number in span_numbers.tolist()], lines.tolist()]
    if notes is not None:
        header += ["rule", "value"]
        columns += [[_as_cell(notes.get(row, ("", ""))[at]) for row in rows.tolist()] for at in (0, 1)]
    with path.open("w", encoding="utf-8", errors="surrogateescape", newline="") as stream:
        writer = csv.writer(stream, delimiter="\t", lineterminator="\n")
        writer.writerows([header] * with_header)
        writer.writerows(zip(*columns, strict=True))


def _as_cell(text: str) -> str:
    """A spreadsheet would run such a text as a formula."""
    return f"'{text}" if re.match(r"\s*[=+@]|\s*-(?![\d.e+-]+$|inf$)", text) else text


def total_counts(shards: Iterable[Receipt[CountFacts]]) -> Counts:
    return Counts.total(shard.facts for shard in shards)


def check_any_kept(shards: Iterable[Receipt[CountFacts]]) -> None:
    """End the run now if the filters have left nothing for the later stages."""
    total_counts(shards).check()


@dataclass(frozen=True)
class Kept:
    """What the steps have left of a text flow's records, and what its summary says of the others."""

    # For each shard, its counts and the keys of its kept records.
    shards: Sequence[Receipt[CountFacts]]
    # For each side of the input, every shard's lines.
    lines: list[list[list[Span]]]
    duplicates: Found
    filters: dict[str, Filter]
    listings: Files
    excerpts: dict[str, list[str]]
    review: Review

    @property
    def counts(self) -> Counts:
        return total_counts(self.shards)

    @property
    def all_lines(self) -> list[list[Span]]:
        """For each side, the lines of the whole input."""
        return [list(chain(*side)) for side in self.lines]
