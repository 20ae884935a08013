"""What each stage of the corpus flow returns."""

from typing import TypedDict

from shardmill.arrange.records import SizeFacts
from shardmill.report.plots import StoredBins
from shardmill.steps.findings import Tally
from shardmill.storage.cache import Receipt


class CheckFacts(TypedDict):
    unknown: Tally
    # Of log2 of the items' lengths.
    lengths: StoredBins


class SelectionFacts(SizeFacts, CheckFacts):
    # Records that were cut to fit an item.
    truncated: Tally
    # Conversations that were dropped, as that would have cut off all that the assistant says.
    unlabelled: Tally


# A shard's documents in one set: their `rows`, the `starts` of their tokens, and the `sizes` of their items.
Selected = Receipt[SelectionFacts]
