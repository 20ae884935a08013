"""The stages that mix sources and shuffle their items, for `corpus` and `tlm`."""

from collections.abc import Mapping, Sequence

from shardmill.arrange.exchange import KEY, Bucket, Partition, PileFacts, write_pile
from shardmill.arrange.mixing import (
    NO_SAMPLE,
    Draw,
    MixingRule,
    Mixture,
    Portion,
    SampleFacts,
    Unit,
    check_size,
    choose_sample,
    salt_of,
    totals_of,
)
from shardmill.arrange.records import Stock, StockFacts
from shardmill.runtime.run import Run
from shardmill.runtime.stage import stage
from shardmill.storage.cache import Receipt, Sink
from shardmill.tasks.exchange import into_buckets


def mix(run: Run, sources: Mapping[str, list[Stock]], rule: MixingRule) -> Mixture:
    """In: the training items of each source. Out: which of them the output takes, and how often."""
    tokens = rule.targets({name: totals_of(stocks)["tokens"] for name, stocks in sources.items()})

    def portions_of(targets: Mapping[str, int], unit: Unit) -> list[Portion]:
        """A source is taken whole as many times as fit in its target. The remainder is a sample of it."""
        shares = {name: divmod(targets[name], totals_of(stocks)[unit]) for name, stocks in sources.items()}
        remainders = {name: remainder for name, (_, remainder) in shares.items() if remainder}
        samples = run.each(
            sample([stock.measured for stock in sources[name]], salt_of(rule.seed, name), size, unit)
            for name, size in remainders.items()
        )
        sample_of = {name: each.facts for name, each in zip(remainders, samples, strict=True)}
        return [
            Portion(name, sources[name], tokens[name], passes, sample_of.get(name, NO_SAMPLE))
            for name, (passes, _) in shares.items()
        ]

    portions = portions_of(tokens, "tokens")
    if sum(portion.taken["items"] for portion in portions) < rule.least_items:
        portions = portions_of(rule.item_targets(portions), "items")
    check_size(portions, rule)
    return Mixture(rule, portions)


@stage(version=1, batch=8)
def sample(sink: Sink, measured: Sequence[Receipt[StockFacts]], salt: int, size: int, unit: Unit) -> SampleFacts:
    """In: the sizes of a source's items. Out: the hash threshold below which items add up to about `size`."""
    return choose_sample(measured, salt, size, unit)


def shuffle(run: Run, draws: Sequence[Draw], mixture: Mixture) -> list[Bucket]:
    """In: all items of a mixture. Out: the same items in one uniformly random order."""
    # A bucket may be twice the size of a shard, since sorting takes less memory than tokenizing.
    bucket_bytes = 2 * mixture.rule.chunk_bytes
    partition = Partition.of_hashes(mixture.size_in_bytes, bucket_bytes)
    piles = run.each(scatter(draw, partition.cuts()) for draw in draws)
    return [bucket for bucket in into_buckets(run, piles, partition, bucket_bytes) if bucket.packets]


@stage(version=2, batch=4)
def scatter(sink: Sink, draw: Draw, cuts: list[int]) -> PileFacts:
    """In: some items. Out: a pile of them, divided by their positions in the shuffled output."""
    items, places = draw.with_places()
    return write_pile(sink, items.with_arrays(**{KEY: places}), cuts)
