import numpy as np
import pytest

from shardmill.arrange.packing import best_fit


def plain_best_fit(lengths, capacity):
    rooms = []
    for length in sorted(lengths, reverse=True):
        fitting = [room for room in rooms if room >= length]
        if fitting:
            rooms[rooms.index(min(fitting))] -= length
        else:
            rooms.append(capacity - length)
    return sorted(capacity - room for room in rooms)


@pytest.mark.parametrize("seed", range(20))
def test_best_fit_fills_items_as_the_plain_algorithm_does(seed):
    lengths = np.random.default_rng(seed).integers(1, 31, 80)
    filled = np.bincount(best_fit(lengths, np.arange(80), 30), lengths)
    assert sorted(filled[filled > 0]) == plain_best_fit(lengths.tolist(), 30)


def test_web_like_lengths_fill_99_per_cent():
    lengths = np.minimum(np.random.default_rng(0).lognormal(6, 1.1, 5000).astype(int) + 1, 2048)
    assert lengths.sum() / (2048 * len(np.unique(best_fit(lengths, np.arange(5000), 2048)))) > 0.99


@pytest.mark.parametrize("seed", range(20))
def test_copies_never_share_an_item(seed):
    rng = np.random.default_rng(seed)
    origins = rng.integers(0, rng.integers(1, 30), 80)
    lengths = rng.integers(1, 16, 30)[origins]
    items = best_fit(lengths, origins, 30)
    assert len(set(zip(items.tolist(), origins.tolist(), strict=True))) == 80
    assert np.bincount(items, lengths).max() <= 30
