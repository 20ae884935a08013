"""The counts of records over all shards."""

from collections.abc import Iterable

from shardmill.report.summary import CountFacts, Counts
from shardmill.storage.cache.receipts import Receipt


def total_counts(shards: Iterable[Receipt[CountFacts]]) -> Counts:
    return Counts.total(shard.facts for shard in shards)


def check_any_kept(shards: Iterable[Receipt[CountFacts]]) -> None:
    """End the run now if the filters have left nothing for the later stages."""
    total_counts(shards).check()
