"""What each stage of the asm flow returns."""

from typing import TypedDict

from shardmill.formats.tokens.base import ItemFacts
from shardmill.report.plots import StoredBins
from shardmill.steps.findings import Tally
from shardmill.storage.cache import Receipt
from shardmill.tokenization import DensityFacts


class SymbolFacts(DensityFacts):
    lines: int


class ComparedFacts(TypedDict):
    identical: Tally
    ratio: Tally


class DictionaryFacts(TypedDict):
    # With the special symbols and the padding.
    size: int


class AsmPartFacts(ItemFacts):
    dtype: str
    unknown: int
    empty: Tally
    lengths: StoredBins


# A shard's lines as numbered `symbols`, the `counts` of those symbols, and the tokenized `text`.
# For the checks, it also has each line's `hashes` and its length in `bytes`.
Symbols = Receipt[SymbolFacts]
# A fairseq dictionary, as `txt`.
Dictionary = Receipt[DictionaryFacts]
AsmPart = Receipt[AsmPartFacts]
