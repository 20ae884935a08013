"""Tokens per byte of text, which shows how well a tokenizer suits the data."""

from collections.abc import Sequence
from typing import TypedDict

from shardmill.ragged import Ragged, Texts
from shardmill.report.plots import Bins, Histogram, StoredBins
from shardmill.storage.cache import Receipt


class DensityFacts(TypedDict):
    density: StoredBins


def density(texts: Texts, tokens: Ragged) -> StoredBins:
    filled = (tokens.lengths > 0) & (texts.lengths > 0)
    return Bins.of(tokens.lengths[filled] / texts.lengths[filled]).stored()


def density_plot(title: str, unit: str, shards: Sequence[Receipt[DensityFacts]]) -> Histogram:
    return Histogram(title, "tokens per byte", unit, Bins.total(shard.facts["density"] for shard in shards))
