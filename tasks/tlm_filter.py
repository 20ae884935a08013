"""The stage that calls the user's function on pairs."""

from shardmill.datasets.edits import EditFacts, store_edits
from shardmill.datasets.user_function import UserFunction
from shardmill.runtime.run import Run
from shardmill.runtime.stage import stage
from shardmill.storage.cache import Receipt, Sink
from shardmill.tlm.inputs import InputSide
from shardmill.tlm.plan import TlmPlan
from shardmill.tlm.sentences import read_pairs


def filter_pairs(run: Run, plan: TlmPlan) -> list[Receipt[EditFacts]]:
    """In: both sides of every shard. Out: each shard's edits by --filter. The list is empty without that option."""
    if not (function := plan.function):
        return []
    shards = zip(plan.sides[::2], plan.sides[1::2], strict=True)
    return run.each(call_pair_filter(*both, function, plan.rules.layout.is_legacy) for both in shards)


@stage(version=2)
def call_pair_filter(
    sink: Sink, source: InputSide, target: InputSide, function: UserFunction, keeps_empty: bool
) -> EditFacts:
    """In: both sides of a shard. Out: the pairs that the function drops or replaces."""
    rows, sides = read_pairs(source, target, keeps_empty)
    return store_edits(sink, function, sides, rows, shard=source[0])
