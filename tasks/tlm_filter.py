"""The stage that calls the user's function on pairs."""

import numpy as np

from shardmill.datasets.edits import EditFacts, store_edits
from shardmill.datasets.user_function import UserFunction
from shardmill.readers.text.base import TextShard
from shardmill.runtime.run import Run
from shardmill.runtime.stage import stage
from shardmill.storage.cache import Receipt, Sink
from shardmill.tlm.plan import TlmPlan


def filter_pairs(run: Run, plan: TlmPlan) -> list[Receipt[EditFacts]]:
    """In: both sides of every shard. Out: each shard's edits by --filter. The list is empty without that option."""
    if not (function := plan.function):
        return []
    return run.each(call_pair_filter(shard, function, plan.rules.layout.is_legacy) for shard in plan.shards)


@stage(version=3)
def call_pair_filter(sink: Sink, shard: TextShard, function: UserFunction, keeps_empty: bool) -> EditFacts:
    """In: a shard of pairs. Out: those that the function drops or replaces."""
    batch = shard.read()
    is_filled = np.minimum(*(side.lengths for side in batch.sides)) > 0
    return store_edits(sink, function, batch.take(is_filled | keeps_empty), shard)
