"""Listing the records that were dropped, and quoting the first of them for the report."""

from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from typing import TypedDict

from shardmill.runtime.run import Run
from shardmill.runtime.stage import Work, stage
from shardmill.steps.drops import Listings, dropped_count, first_dropped, write_listing
from shardmill.storage.cache import NoFacts, Receipt, Sink
from shardmill.storage.inputs.shards import Span


class Excerpts(TypedDict):
    texts: list[str]


def quote_drops(
    run: Run, holders: Mapping[str, Sequence[Receipt]], quote: Callable[[int, list[int]], Work[Excerpts]]
) -> dict[str, list[str]]:
    """In: for each reason, every shard's result with such rows. Out: the start of each reason's first records.

    `quote` is given a shard's number and some of its rows, so that a shard is read once for all reasons.
    """
    places = {reason: first_dropped(shards, reason) for reason, shards in holders.items() if reason != "empty"}
    rows: dict[int, list[int]] = {}
    for number, row in chain(*places.values()):
        rows.setdefault(number, []).append(row)
    quoted = dict(zip(rows, run.each(quote(*each) for each in rows.items()), strict=True))
    return {
        reason: [quoted[number].facts["texts"][rows[number].index(row)] for number, row in of_reason]
        for reason, of_reason in places.items()
    }


def list_drops(run: Run, reasons: Sequence[str], shards: Sequence[Receipt], *sides: Sequence[list[Span]]) -> Listings:
    """In: filtered shards, and each shard's lines on each side of the input. Out: a listing per reason."""
    located, units = list(zip(shards, *sides, strict=True)), {}
    for reason in reasons:
        # A filter that dropped nothing gets a listing too, with only the header.
        chosen = [each for each in located if dropped_count(each[0], reason)] or located[:1]
        units[reason] = [list_dropped(shard, reason, lines, not n) for n, (shard, *lines) in enumerate(chosen)]
    return run.groups(units)


@stage(version=2, batch=64, publishes=True)
def list_dropped(sink: Sink, shard: Receipt, reason: str, sides: list[list[Span]], with_header: bool) -> NoFacts:
    """In: the rows that a shard has stored as `dropped_<reason>`. Out: their files and lines, as TSV."""
    with sink.part_path("tsv") as path:
        write_listing(path, shard[f"dropped_{reason}"], sides, with_header)
    return {}
