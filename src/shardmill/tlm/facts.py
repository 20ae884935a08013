"""What each stage of the tlm flow returns."""

from typing import TypedDict

from shardmill.arrange.records import SizeFacts
from shardmill.datasets.density import DensityFacts
from shardmill.datasets.engine_use import EngineFacts
from shardmill.report.plots import StoredBins
from shardmill.report.summary import CountFacts
from shardmill.steps.findings import Tally
from shardmill.storage.cache import Receipt


class SideFacts(DensityFacts, EngineFacts):
    pass


class PairFacts(CountFacts):
    spells_special: Tally


class OddityFacts(TypedDict):
    """What the checks count among the final pairs. Lengths are those before truncation."""

    identical: Tally
    unknown: Tally
    truncated: Tally
    ratio: Tally
    uncut_tokens: int
    source: StoredBins
    target: StoredBins


class CutFacts(SizeFacts, OddityFacts):
    pass


# One side of a shard: each sentence's `tokens`, the `hashes` of its text, and its length in `bytes`.
# `spells_special` has the rows whose text spells a special token.
# Where some rows are broken, or are no record, `states` tells which.
Side = Receipt[SideFacts]
# The source and the target of a shard.
Sides = tuple[Side, Side]
# The pairs that a shard keeps: their `rows`, the `starts` and `lengths` of their tokens, and `marks` for the checks.
Pairs = Receipt[CountFacts]
# The `lengths` of those pairs' sides after truncation.
Cuts = Receipt[CutFacts]
