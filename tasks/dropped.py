"""The stage that lists what each filter dropped."""

from collections.abc import Sequence

from shardmill.datasets.dropped import Listings, write_listing
from shardmill.runtime.stages.run import Run
from shardmill.runtime.stages.stage import stage
from shardmill.storage.cache.receipts import NoFacts, Receipt, Sink
from shardmill.storage.inputs.line_map import Span


def list_drops(run: Run, reasons: Sequence[str], shards: Sequence[Receipt], *sides: Sequence[list[Span]]) -> Listings:
    """In: filtered shards, and each shard's lines on each side of the input. Out: a listing per reason."""
    located = list(zip(shards, *sides, strict=True))
    return run.groups({reason: [list_dropped(shard, reason, lines) for shard, *lines in located] for reason in reasons})


@stage(version=1, batch=64, publishes=True)
def list_dropped(sink: Sink, shard: Receipt, reason: str, sides: list[list[Span]]) -> NoFacts:
    """In: the rows that a shard has stored as `dropped_<reason>`. Out: their files and lines, as TSV."""
    with sink.part_path("tsv") as path:
        write_listing(path, shard[f"dropped_{reason}"], sides)
    return {}
