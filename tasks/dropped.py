"""The stage that lists the records that were dropped, for every flow."""

from collections.abc import Sequence

from shardmill.runtime.run import Run
from shardmill.runtime.stage import stage
from shardmill.steps.drops import Listings, dropped_count, write_listing
from shardmill.storage.cache import NoFacts, Receipt, Sink
from shardmill.storage.inputs.shards import Span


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
