"""The pairs of one shard, as spans of its two sides' tokens, and what the checks count among them."""

from shardmill.arrange.records import SizeFacts
from shardmill.report.plots import StoredBins
from shardmill.report.summary import CountFacts
from shardmill.steps.findings import Tally
from shardmill.storage.cache import Receipt
from shardmill.tokenization import Tokens

# The source and the target of a shard.
Sides = tuple[Tokens, Tokens]
# A shard's sound pairs: their `rows`, the `starts` and `lengths` of their tokens, and `marks` for the checks.
Pairs = Receipt[CountFacts]


class CutFacts(SizeFacts):
    """What the checks count among the final pairs. Lengths are those before truncation."""

    identical: Tally
    unknown: Tally
    spells_special: Tally
    truncated: Tally
    ratio: Tally
    uncut_tokens: int
    source: StoredBins
    target: StoredBins


# The final pairs: their `lengths` after truncation, their `sizes` in the output, and, if steps have dropped some of the
# sound pairs, their `places` among those.
Cuts = Receipt[CutFacts]
