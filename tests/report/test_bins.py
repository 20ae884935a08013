import json

import numpy as np
import pytest

from shardmill.report.plots import MOST_BINS, Bins


def sample(rng):
    """Integers or reals of any size and spread, often with an outlier or with one value throughout."""
    size = rng.choice([1, 2, 10, 500])
    if rng.random() < 0.4:
        return rng.integers(-3, 10 ** rng.integers(1, 13), size) // rng.choice([1, 100])
    values = rng.choice([0, -654.1, 1e12]) + rng.choice([0, 1, 1]) * rng.normal(0, 10.0 ** rng.integers(-9, 9), size)
    values[0] += rng.choice([0, 0, 1e30, -1e6])
    return values.astype(rng.choice([np.float32, np.float64]))


def test_any_sharding_and_order_give_the_same_total():
    rng = np.random.default_rng(0)
    for _ in range(300):
        values = sample(rng)
        # Sorted, the shards have ranges and so bin widths of their own.
        arranged = np.sort(values) if rng.random() < 0.5 else rng.permutation(values)
        shards = np.split(arranged, np.sort(rng.integers(0, len(values) + 1, rng.integers(8))))
        stored = [json.loads(json.dumps(vars(Bins.of(shard)))) for shard in shards]
        assert Bins.total(rng.permutation(stored)) == Bins.of(values)


@pytest.mark.parametrize("most", [MOST_BINS, 24, 2])
def test_counts_are_numpys_on_the_same_edges(most):
    rng = np.random.default_rng(most)
    for _ in range(300):
        values = sample(rng)
        bins = Bins.of(values).coarsened(most)
        assert bins.counts == np.histogram(values.astype(float), bins.edges)[0].tolist()
        assert sum(bins.counts) == len(values)
        assert len(bins.counts) <= most
        assert 0 not in (bins.counts[0], bins.counts[-1])


def test_values_that_are_not_finite_are_left_out():
    assert Bins.of(np.array([np.nan, 1.5, np.inf, -np.inf])) == Bins.of(np.array([1.5]))
    assert Bins.total([vars(Bins.of(np.array([np.nan])))]).coarsened(8).counts == []
