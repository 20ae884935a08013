"""The stages that list the records that were dropped, for every flow."""

import json
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from shardmill.runtime.run import Run
from shardmill.runtime.stage import stage
from shardmill.steps.drops import Listings, dropped_count, write_listing
from shardmill.steps.results import DuplicateVerdict, Notes, Places, Verdict
from shardmill.storage.cache import NoFacts, Receipt, Sink
from shardmill.storage.inputs.shards import Span


class Explanation(NamedTuple):
    """A step's verdict on one shard, and the input in which the records lie that it names."""

    verdict: Verdict | DuplicateVerdict
    places: Places


def list_drops(
    run: Run,
    reasons: Sequence[str],
    shards: Sequence[Receipt],
    *sides: Sequence[list[Span]],
    explanations: Mapping[str, Sequence[Sequence[Explanation]]] | None = None,
) -> Listings:
    """In: filtered shards, and each shard's lines on each side of the input. Out: a listing per reason.

    `explanations` has, for the name of a step, those of each shard.
    """
    units = {}
    for reason in reasons:
        located = list(zip(shards, (explanations or {}).get(reason) or [()] * len(shards), *sides, strict=True))
        # A filter that dropped nothing gets a listing too, with only the header.
        chosen = [each for each in located if dropped_count(each[0], reason)] or located[:1]
        units[reason] = [
            list_dropped(shard, reason, lines, not n, why) for n, (shard, why, *lines) in enumerate(chosen)
        ]
    return run.groups(units)


@stage(version=3, batch=64, publishes=True)
def list_dropped(
    sink: Sink, shard: Receipt, reason: str, sides: list[list[Span]], with_header: bool, why: Sequence[Explanation]
) -> NoFacts:
    """In: the rows that a shard has stored as `dropped_<reason>`. Out: their files and lines, as TSV."""
    notes: Notes = {}
    for verdict, places in reversed(why):
        notes |= verdict.notes(places)
    with sink.part_path("tsv") as path:
        write_listing(path, shard[f"dropped_{reason}"], sides, with_header, notes if why else None)
    return {}


@stage(version=1)
def list_lines(sink: Sink, spans: list[list[Span]]) -> NoFacts:
    """In: every shard's lines. Out: the same as one table, so that no other task needs them all as arguments."""
    sink.part("spans", json.dumps(spans).encode())
    return {}
