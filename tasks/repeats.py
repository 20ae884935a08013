"""The stages that find repeated records. Each shard has stored its records' hashes under `name`."""

from collections.abc import Sequence

from shardmill.datasets.repeats import HashedRecords, RepeatFacts, Repeats, Slices, slices_per_task
from shardmill.runtime.stages.run import Run
from shardmill.runtime.stages.stage import stage
from shardmill.storage.cache.receipts import Receipt, Sink


def find_repeats(run: Run, shards: Sequence[Receipt], name: str) -> Repeats:
    """In: all shards. Out: the records that have occurred earlier in them."""
    return Repeats(run.each(duplicates(shards, name, part) for part in slices_per_task(shards, name)))


def find_overlap(
    run: Run, originals: Sequence[Receipt], originals_name: str, shards: Sequence[Receipt], name: str
) -> Repeats:
    """In: two sets of shards. Out: the records of `shards` that also occur in `originals`."""
    parts = slices_per_task(originals, originals_name) if shards else []
    return Repeats(run.each(overlap(originals, originals_name, shards, name, part) for part in parts))


@stage(version=1)
def duplicates(sink: Sink, shards: Sequence[Receipt], name: str, part: Slices) -> RepeatFacts:
    """In: some slices of every shard's hashes. Out: the rows that repeat an earlier record."""
    records = HashedRecords(shards, name, part)
    return records.write(sink, records.later_occurrences(), originals=records)


@stage(version=1)
def overlap(
    sink: Sink, originals: Sequence[Receipt], originals_name: str, shards: Sequence[Receipt], name: str, part: Slices
) -> RepeatFacts:
    """In: some slices of two sets' hashes. Out: the rows of `shards` that occur in `originals`."""
    original_records = HashedRecords(originals, originals_name, part)
    records = HashedRecords(shards, name, part)
    return records.write(sink, records.also_in(original_records), originals=original_records)
