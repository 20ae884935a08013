"""Chooses a random sample of a source's items that has a given number of tokens, or of items.

Each item's sampling key is a hash of the seed and the item's number within its source. The sample is the items whose
keys are below a threshold, so it does not depend on how the input was cut into shards.
"""

from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np
import xxhash

from shardmill.datasets.items import RECORDS, StockFacts
from shardmill.ragged import Array
from shardmill.storage.cache.receipts import Receipt

_BIN_BITS = 16

Unit = Literal["items", "tokens"]


class SampleFacts(StockFacts):
    """Of the items whose sampling key is below the threshold."""

    threshold: int


NO_SAMPLE: SampleFacts = {"threshold": 0, "items": 0, "tokens": 0, "records": 0}


def salt_of(seed: int, source: str) -> int:
    return xxhash.xxh3_64_intdigest(f"{seed} {source}".encode())


def sampling_keys(salt: int, first_item: int, count: int) -> Array:
    """No two items of a source get the same key."""
    return scrambled(scrambled(np.arange(first_item, first_item + count, dtype=np.uint64)) ^ np.uint64(salt))


def scrambled(numbers: Array) -> Array:
    """The last step of SplitMix64: a one-to-one map in which every bit of the input affects every bit of the result."""
    numbers = (numbers ^ (numbers >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    numbers = (numbers ^ (numbers >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    result: Array = numbers ^ (numbers >> np.uint64(31))
    return result


def choose_sample(measured: Sequence[Receipt[StockFacts]], salt: int, size: int, unit: Unit) -> SampleFacts:
    """The items with the lowest keys that come nearest to `size`, which is less than the source holds.

    A histogram of sizes by key finds the bin in which the threshold lies, so only that bin's items are sorted.
    """
    shift, column = np.uint64(64 - _BIN_BITS), ("items", "tokens").index(unit)
    size_by_bin = np.zeros(1 << _BIN_BITS)
    for keys, measures in _measures(measured, salt):
        size_by_bin += np.bincount((keys >> shift).astype(np.int64), measures[:, column], len(size_by_bin))
    last_bin = int(np.searchsorted(np.cumsum(size_by_bin), size, side="right"))

    below, near_keys, near_measures = np.zeros(3, np.int64), [], []
    for keys, measures in _measures(measured, salt):
        below += measures[keys >> shift < last_bin].sum(axis=0)
        near_keys.append(keys[keys >> shift == last_bin])
        near_measures.append(measures[keys >> shift == last_bin])
    keys = np.concatenate(near_keys)
    order = np.argsort(keys)
    totals = np.cumsum([below, *np.concatenate(near_measures)[order]], axis=0)
    best = int(np.abs(totals[:, column] - size).argmin())
    items, tokens, records = totals[best].tolist()
    threshold = int(keys[order[best - 1]]) + 1 if best else last_bin << int(shift)
    return {"threshold": threshold, "items": items, "tokens": tokens, "records": records}


def _measures(measured: Sequence[Receipt[StockFacts]], salt: int) -> Iterator[tuple[Array, Array]]:
    """For each chunk, its items' keys, and a row for each item: 1, its tokens and its records."""
    first_item = 0
    for receipt in measured:
        sizes = receipt["sizes"]
        ones = np.ones(len(sizes), np.int64)
        records = receipt[RECORDS] if RECORDS in receipt.blobs else ones
        yield sampling_keys(salt, first_item, len(sizes)), np.column_stack([ones, sizes, records])
        first_item += len(sizes)
