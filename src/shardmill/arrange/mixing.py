"""How much of each source goes into the output, and in which order.

Every item has a number within its source. Whether it is sampled, and where a shuffle puts it, are hashes of that
number and the seed, so neither depends on how the input was cut into shards. A sample is the items whose sampling keys
are below a threshold.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import xxhash

from shardmill.arrange.records import RECORDS, Chunk, Records, SizedChunk, SizeFacts
from shardmill.errors import InputError
from shardmill.formats.indexed import dtype_for
from shardmill.options.mixture import UNNAMED_SOURCE, MixtureOptions
from shardmill.ragged import Array
from shardmill.report.plots import Bars, Plot
from shardmill.report.summary import Counts
from shardmill.storage.cache import Receipt
from shardmill.storage.publishing.staging import check_room
from shardmill.storage.workspace import Workspace
from shardmill.text.frozen import FrozenTokenizer

NO_TRAINING_DOCUMENTS = "--valid_fraction leaves no document to train on. Lower it."

_BYTES_PER_TOKEN, _BYTES_PER_ITEM = 4, 24
_BIN_BITS = 16
# Models gain little from text that they have seen more often than this.
_MOST_PASSES = 4
_SHARE_TOLERANCE = 0.01

Unit = Literal["items", "tokens"]


class SampleFacts(SizeFacts):
    """Of the items whose sampling key is below the threshold."""

    threshold: int
    tokens_by_chunk: list[int]


NO_SAMPLE: SampleFacts = {"threshold": 0, "items": 0, "tokens": 0, "records": 0, "tokens_by_chunk": []}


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


def choose_sample(measured: Sequence[Receipt[SizeFacts]], salt: int, size: int, unit: Unit) -> SampleFacts:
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
    by_chunk = [int(measures[keys < np.uint64(threshold), 1].sum()) for keys, measures in _measures(measured, salt)]
    return {"threshold": threshold, "items": items, "tokens": tokens, "records": records, "tokens_by_chunk": by_chunk}


def _measures(measured: Sequence[Receipt[SizeFacts]], salt: int) -> Iterator[tuple[Array, Array]]:
    """For each chunk, its items' keys, and a row for each item: 1, its tokens and its records."""
    first_item = 0
    for receipt in measured:
        sizes = receipt["sizes"]
        ones = np.ones(len(sizes), np.int64)
        records = receipt[RECORDS] if RECORDS in receipt.blobs else ones
        yield sampling_keys(salt, first_item, len(sizes)), np.column_stack([ones, sizes, records])
        first_item += len(sizes)


@dataclass(frozen=True)
class MixingRule:
    # Empty where the shares follow from `alpha`.
    weights: dict[str, float]
    alpha: float
    # 0 for the sum of the sources.
    total_tokens: int
    # The set is enlarged to this many items, if it would have fewer.
    least_items: int
    max_passes: int
    seed: int
    shuffles: bool
    chunk_bytes: int
    # For each folder that the run writes to, the bytes that a token of the output takes there.
    bytes_per_token: dict[str, int]

    def targets(self, sizes: Mapping[str, int]) -> dict[str, int]:
        """The tokens to take from each source, given how many each has."""
        for name, size in sizes.items():
            if not size and name == UNNAMED_SOURCE:
                raise InputError(NO_TRAINING_DOCUMENTS)
            if not size:
                raise InputError(f"The source `{name}` has no records left to train on. Remove it from --sources.")
        if not self.weights and self.alpha == 1 and not self.total_tokens:
            return dict(sizes)
        largest = max(sizes.values())
        weights = self.weights or {name: (size / largest) ** self.alpha for name, size in sizes.items()}
        total = self.total_tokens or sum(sizes.values())
        return {name: round(total * (weights[name] / sum(weights.values()))) for name in sizes}

    def item_targets(self, shares: Sequence["Share"]) -> dict[str, int]:
        """Exactly `least_items` in all, with the same shares of the tokens."""
        items = np.cumsum([each.tokens * each.held["items"] / each.held["tokens"] for each in shares])
        counts = np.diff(np.rint(items * (self.least_items / items[-1])), prepend=0)
        return {share.name: int(count) for share, count in zip(shares, counts, strict=True)}


def mixing_rule(space: Workspace[Any], tokenizer: FrozenTokenizer, least_items: int) -> MixingRule:
    options: MixtureOptions = space.options
    width = np.dtype(dtype_for(tokenizer.vocab_size)).itemsize
    return MixingRule(
        weights=options.weight_by_source,
        alpha=options.alpha,
        total_tokens=options.token_budget,
        least_items=least_items,
        max_passes=options.max_passes,
        seed=options.seed,
        shuffles=options.shuffles,
        chunk_bytes=options.shard_bytes,
        # Shuffling leaves a copy of the tokens in the cache.
        bytes_per_token={space.output.prefix: width, space.cache.url: width * options.shuffles},
    )


@dataclass(frozen=True)
class Share:
    """What the output takes from one source: some whole passes over it, and then a sample."""

    name: str
    chunks: list[SizedChunk]
    # The tokens that its weight asks for.
    tokens: int
    whole_passes: int
    sample: SampleFacts

    @property
    def held(self) -> SizeFacts:
        return totals_of(self.chunks)

    @property
    def taken(self) -> SizeFacts:
        held, passes = self.held, self.whole_passes
        return {
            "items": passes * held["items"] + self.sample["items"],
            "tokens": passes * held["tokens"] + self.sample["tokens"],
            "records": passes * held["records"] + self.sample["records"],
        }

    @property
    def passes(self) -> float:
        return self.taken["tokens"] / self.held["tokens"]

    def in_passes(self, rule: MixingRule) -> Iterator["Passes"]:
        """Pass after pass. A source of one small chunk gives several passes at a time."""
        whole_passes = self.whole_passes
        passes = whole_passes + bool(self.sample["items"])
        chunks = [(n, sized) for n, sized in enumerate(self.chunks) if sized.measured.facts["items"]]
        step = max(1, rule.chunk_bytes // bytes_of(self.held)) if len(chunks) == 1 else 1
        salt = salt_of(rule.seed, self.name)
        for first_pass in range(0, passes, step):
            stop_pass, first_item = min(first_pass + step, passes), 0
            threshold = self.sample["threshold"] if stop_pass > whole_passes else None
            for number, (chunk, measured) in chunks:
                tokens = (min(stop_pass, whole_passes) - first_pass) * measured.facts["tokens"]
                tokens += 0 if threshold is None else self.sample["tokens_by_chunk"][number]
                yield Passes(chunk, salt, first_item, first_pass, stop_pass, threshold, tokens)
                first_item += measured.facts["items"]


class Passes(NamedTuple):
    """Some passes over a chunk. With a threshold, the last of them takes only the sample."""

    chunk: Chunk
    salt: int
    first_item: int
    first_pass: int
    stop_pass: int
    threshold: int | None
    tokens: int
    # Tells apart passes that differ only in the form of their items, such as the two directions of pairs.
    variant: int = 0

    @property
    def is_whole_chunk(self) -> bool:
        return self.threshold is None and self.stop_pass == self.first_pass + 1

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
        places = scrambled(keys[rows] + scrambled(passes + np.uint64((self.variant + 1) << 48)))
        return (items if self.is_whole_chunk else items.take(rows)), places


def check_size(shares: Sequence[Share], rule: MixingRule) -> None:
    """Before anything is written, refuse a mixture that is empty, or so large that it must be a mistake."""
    if not any(share.taken["items"] for share in shares):
        raise InputError(f"--total_tokens {rule.total_tokens:,} is too few for a single record. Raise it.")
    for share in shares:
        if share.passes > rule.max_passes:
            source = "The input" if share.name == UNNAMED_SOURCE else f"The source `{share.name}`"
            raise InputError(
                f"{source} has {share.held['tokens']:,} tokens, and would be repeated {share.passes:,.0f} times, "
                f"which is more than --max_passes {rule.max_passes:,}. Give it more text, ask for less, or raise that."
            )
    tokens = sum(share.taken["tokens"] for share in shares)
    check_room(f"A set of {tokens:,} tokens", {url: tokens * size for url, size in rule.bytes_per_token.items()})


def totals_of(chunks: Sequence[SizedChunk]) -> SizeFacts:
    facts = [sized.measured.facts for sized in chunks]
    return {
        "items": sum(each["items"] for each in facts),
        "tokens": sum(each["tokens"] for each in facts),
        "records": sum(each["records"] for each in facts),
    }


def bytes_of(items: SizeFacts) -> int:
    return items["tokens"] * _BYTES_PER_TOKEN + items["items"] * _BYTES_PER_ITEM


@dataclass(frozen=True)
class Mixture:
    rule: MixingRule
    shares: list[Share]

    @property
    def passes(self) -> list[Passes]:
        """The output before any shuffle: one source after another."""
        return [each for share in self.shares for each in share.in_passes(self.rule)]

    @property
    def size_in_bytes(self) -> int:
        return sum(bytes_of(share.taken) for share in self.shares)

    def counted(self, before: Counts) -> Counts:
        changes = [share.taken["records"] - share.held["records"] for share in self.shares]
        not_sampled = -sum(change for change in changes if change < 0)
        repeated = sum(change for change in changes if change > 0)
        dropped = Counter(before.dropped) + Counter(not_sampled=not_sampled)
        return Counts(before.read, before.kept + sum(changes), dict(dropped), repeated)

    def details(self) -> dict[str, Any]:
        if self._is_trivial:
            return {}
        sources = {
            share.name: {
                "records": share.taken["records"],
                "tokens": share.taken["tokens"],
                "share": self._share(share),
                "passes": share.passes,
            }
            for share in self.shares
        }
        return {"sources": sources}

    @property
    def takes_each_once(self) -> bool:
        return all(share.taken == share.held for share in self.shares)

    def plots(self) -> list[Plot]:
        taken = {share.name: share.taken["tokens"] for share in self.shares}
        return [Bars("Sources", "tokens", taken, whole=sum(taken.values()))] if len(taken) > 1 else []

    def warnings(self) -> list[str]:
        warnings = []
        remedy = (
            "With more text, --match would need fewer passes."
            if self.rule.least_items
            else "Lower its weight or --total_tokens."
        )
        wanted_tokens = sum(share.tokens for share in self.shares)
        for share in self.shares:
            if share.passes > _MOST_PASSES:
                warnings.append(
                    f"The output holds {share.passes:,.1f} passes over the source `{share.name}`. Models gain "
                    f"little from more than {_MOST_PASSES}. {remedy}"
                )
            wanted = share.tokens / wanted_tokens
            if abs(self._share(share) - wanted) > _SHARE_TOLERANCE * wanted:
                warnings.append(
                    f"The source `{share.name}` has {self._share(share):.2%} of the tokens, but {wanted:.2%} was "
                    "requested. Records are never split, and this output holds too few of them to come closer."
                )
        return warnings

    @property
    def _is_trivial(self) -> bool:
        return self.shares[0].name == UNNAMED_SOURCE and not self.rule.total_tokens and not self.rule.least_items

    def _share(self, share: Share) -> float:
        return share.taken["tokens"] / sum(each.taken["tokens"] for each in self.shares)
