"""The stage that calls the user's function on pairs."""

import numpy as np

from shardmill.datasets.edits import store_edits
from shardmill.datasets.user_function import UserFunction
from shardmill.runtime.stages.run import Run
from shardmill.runtime.stages.stage import stage
from shardmill.storage.cache.receipts import NoFacts, Receipt, Sink
from shardmill.tlm.inputs import InputSide
from shardmill.tlm.plan import TlmPlan
from shardmill.tlm.sentences import SOUND, read_side


def filter_pairs(run: Run, plan: TlmPlan) -> list[Receipt[NoFacts]]:
    """In: both sides of every shard. Out: what the user's function does to each shard, or nothing if there is none."""
    if not (function := plan.function):
        return []
    shards = zip(plan.sides[::2], plan.sides[1::2], strict=True)
    return run.each(call_pair_filter(*both, function, plan.rules.layout.is_legacy) for both in shards)


@stage(version=1)
def call_pair_filter(
    sink: Sink, source: InputSide, target: InputSide, function: UserFunction, keeps_empty: bool
) -> NoFacts:
    """In: both sides of a shard. Out: the pairs that the function drops or replaces."""
    sides, is_pair = [], np.array(True)
    for sentences, states in read_side(*source), read_side(*target):
        sides.append(sentences)
        is_pair = is_pair & ((sentences.lengths > 0) | keeps_empty) & (states is None or states == SOUND)
    rows = np.flatnonzero(is_pair)
    store_edits(sink, function, [side.take(rows) for side in sides], rows, source[0])
    return {}
