"""What each stage of the tlm flow returns."""

from typing import TypedDict

from shardmill.arrange.records import SizeFacts
from shardmill.report.plots import StoredBins
from shardmill.report.summary import CountFacts
from shardmill.steps.findings import Tally
from shardmill.storage.cache import Receipt
from shardmill.tokenization import Tokens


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


# The source and the target of a shard.
Sides = tuple[Tokens, Tokens]
# The pairs that a shard keeps: their `rows`, the `starts` and `lengths` of their tokens, and `marks` for the checks.
Pairs = Receipt[CountFacts]
# The `lengths` of those pairs' sides after truncation.
Cuts = Receipt[CutFacts]
