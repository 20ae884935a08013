"""How much of each source goes into the output, and in which order.

Every item has a number within its source. Whether it is sampled, and where a shuffle puts it, are hashes of that
number and the seed. So neither depends on how the input was cut into shards.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import xxhash

from shardmill.datasets.items import RECORDS, Chunk, Stock, StockFacts
from shardmill.datasets.records import Records
from shardmill.errors import InputError
from shardmill.options.mixture import UNNAMED_SOURCE, MixtureOptions
from shardmill.ragged import Array
from shardmill.storage.cache.receipts import Receipt

NO_TRAINING_DOCUMENTS = "--valid_fraction leaves no document to train on. Lower it."

_BIN_BITS = 16
_BYTES_PER_TOKEN, _BYTES_PER_ITEM = 4, 24


@dataclass(frozen=True)
class MixingRule:
    # Empty where the shares follow from `alpha`.
    weights: dict[str, float]
    alpha: float
    # 0 for the sum of the sources.
    total_tokens: int
    seed: int
    chunk_bytes: int

    @classmethod
    def of(cls, options: MixtureOptions) -> Self:
        return cls(options.weight_by_source, options.alpha, options.token_budget, options.seed, options.shard_bytes)

    def targets(self, sizes: Mapping[str, int]) -> dict[str, int]:
        """The tokens to take from each source, given how many each has."""
        for name, size in sizes.items():
            if not size and name == UNNAMED_SOURCE:
                raise InputError(NO_TRAINING_DOCUMENTS)
            if not size and self.weights.get(name, 1):
                raise InputError(f"The source `{name}` has no records left to train on. Remove it from --sources.")
        if not self.weights and self.alpha == 1 and not self.total_tokens:
            return dict(sizes)
        largest = max(sizes.values())
        weights = self.weights or {name: (size / largest) ** self.alpha for name, size in sizes.items()}
        total = self.total_tokens or sum(sizes.values())
        return {name: round(total * (weights[name] / sum(weights.values()))) for name in sizes}


class SampleFacts(StockFacts):
    """Of the items whose sampling key is below the threshold."""

    threshold: int


NO_SAMPLE: SampleFacts = {"threshold": 0, "items": 0, "tokens": 0, "records": 0}


@dataclass(frozen=True)
class Portion:
    """What the output takes from one source: some whole passes over it, and then a sample."""

    name: str
    stocks: list[Stock]
    target: int
    sample: SampleFacts

    @property
    def held(self) -> StockFacts:
        return totals_of(self.stocks)

    @property
    def whole_passes(self) -> int:
        return self.target // max(1, self.held["tokens"])

    @property
    def taken(self) -> StockFacts:
        held, passes = self.held, self.whole_passes
        return {
            "items": passes * held["items"] + self.sample["items"],
            "tokens": passes * held["tokens"] + self.sample["tokens"],
            "records": passes * held["records"] + self.sample["records"],
        }

    def draws(self, rule: MixingRule) -> Iterator["Draw"]:
        """Pass after pass. A source of one small chunk gives several passes per draw."""
        whole_passes = self.whole_passes
        passes = whole_passes + bool(self.sample["items"])
        stocks = [stock for stock in self.stocks if stock.measured.facts["items"]]
        step = max(1, rule.chunk_bytes // bytes_of(self.held)) if len(stocks) == 1 else 1
        for first_pass in range(0, passes, step):
            stop_pass, first_item = min(first_pass + step, passes), 0
            threshold = self.sample["threshold"] if stop_pass > whole_passes else None
            for stock in stocks:
                yield Draw(stock.chunk, salt_of(rule.seed, self.name), first_item, first_pass, stop_pass, threshold)
                first_item += stock.measured.facts["items"]


class Draw(NamedTuple):
    """Some passes over a chunk. With a threshold, the last of them takes only the sample."""

    chunk: Chunk
    salt: int
    first_item: int
    first_pass: int
    stop_pass: int
    threshold: int | None
    # Tells apart draws that differ only in the form of their items, such as the two directions of pairs.
    variant: int = 0

    def load(self) -> Records:
        return self.with_places()[0]

    def with_places(self) -> tuple[Records, Array]:
        """The items, and for each a key whose order is a uniform shuffle of the whole output."""
        items = self.chunk.load()
        keys = sampling_keys(self.salt, self.first_item, len(items))
        rows = np.tile(np.arange(len(items)), self.stop_pass - self.first_pass)
        passes = np.repeat(np.arange(self.first_pass, self.stop_pass, dtype=np.uint64), len(items))
        if self.threshold is not None:
            chosen = (passes < self.stop_pass - 1) | (keys[rows] < np.uint64(self.threshold))
            rows, passes = rows[chosen], passes[chosen]
        places = _scrambled(keys[rows] + _scrambled(passes + np.uint64((self.variant + 1) << 48)))
        is_one_whole_pass = self.threshold is None and self.stop_pass == self.first_pass + 1
        return (items if is_one_whole_pass else items.take(rows)), places


def totals_of(stocks: Sequence[Stock]) -> StockFacts:
    facts = [stock.measured.facts for stock in stocks]
    return {
        "items": sum(each["items"] for each in facts),
        "tokens": sum(each["tokens"] for each in facts),
        "records": sum(each["records"] for each in facts),
    }


def bytes_of(items: StockFacts) -> int:
    return items["tokens"] * _BYTES_PER_TOKEN + items["items"] * _BYTES_PER_ITEM


def salt_of(seed: int, source: str) -> int:
    return xxhash.xxh3_64_intdigest(f"{seed} {source}".encode())


def sampling_keys(salt: int, first_item: int, count: int) -> Array:
    """No two items of a source get the same key."""
    return _scrambled(_scrambled(np.arange(first_item, first_item + count, dtype=np.uint64)) ^ np.uint64(salt))


def _scrambled(numbers: Array) -> Array:
    """The last step of SplitMix64: a one-to-one map in which every bit of the input affects every bit of the result."""
    numbers = (numbers ^ (numbers >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    numbers = (numbers ^ (numbers >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    scrambled: Array = numbers ^ (numbers >> np.uint64(31))
    return scrambled


def choose_sample(measured: Sequence[Receipt[StockFacts]], salt: int, tokens: int) -> SampleFacts:
    """The items with the lowest keys whose tokens come nearest to `tokens`, which is less than the source holds.

    A histogram of tokens by key finds the bin in which the threshold lies, so only that bin's items are sorted.
    """
    shift = np.uint64(64 - _BIN_BITS)
    tokens_by_bin = np.zeros(1 << _BIN_BITS)
    for keys, measures in _measures(measured, salt):
        tokens_by_bin += np.bincount((keys >> shift).astype(np.int64), measures[:, 1], len(tokens_by_bin))
    last_bin = int(np.searchsorted(np.cumsum(tokens_by_bin), tokens, side="right"))

    below, near_keys, near_measures = np.zeros(3, np.int64), [], []
    for keys, measures in _measures(measured, salt):
        below += measures[keys >> shift < last_bin].sum(axis=0)
        near_keys.append(keys[keys >> shift == last_bin])
        near_measures.append(measures[keys >> shift == last_bin])
    keys = np.concatenate(near_keys)
    order = np.argsort(keys)
    totals = np.cumsum([below, *np.concatenate(near_measures)[order]], axis=0)
    best = int(np.abs(totals[:, 1] - tokens).argmin())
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
