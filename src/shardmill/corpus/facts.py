"""What each stage of the corpus flow returns."""

from typing import TypedDict

from shardmill.arrange.records import SizeFacts
from shardmill.datasets.density import DensityFacts
from shardmill.datasets.engine_use import EngineFacts
from shardmill.report.plots import StoredBins
from shardmill.report.summary import CountFacts
from shardmill.steps.findings import Tally
from shardmill.storage.cache import Receipt


class TokenFacts(CountFacts, DensityFacts, EngineFacts):
    # The row of the first record that was skipped, or nothing.
    first_broken: list[int]
    # The documents whose text spells a special token.
    spells_special: Tally


class CheckFacts(TypedDict):
    unknown: Tally
    # Of log2 of the items' lengths.
    lengths: StoredBins


class SelectionFacts(SizeFacts, CheckFacts):
    # Records that were cut to fit an item.
    truncated: Tally
    # Conversations that were dropped, as that would have cut off all that the assistant says.
    unlabelled: Tally


# The documents of a shard: their `tokens`, the `hashes` of their texts, and their `rows`.
Tokens = Receipt[TokenFacts]
# A shard's documents in one set: their `rows`, the `starts` of their tokens, and the `sizes` of their items.
Selected = Receipt[SelectionFacts]
