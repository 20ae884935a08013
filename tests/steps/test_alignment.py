import lzma

import numpy as np
import pytest

from shardmill.steps.pairs.checks import find_shifted, find_unrelated

LINES = 1997


def lengths_of(data):
    return np.array([len(line.strip()) for line in data.split(b"\n")[:-1]])


@pytest.fixture(scope="module")
def ntrex(shared_data):
    """English, and each of 96 translations."""
    many = [
        lengths_of(lzma.decompress((shared_data / f"ntrex/many.{side}.xz").read_bytes())) for side in ("src", "trg")
    ]
    return lengths_of((shared_data / "ntrex/eng.txt").read_bytes()), np.concatenate(many).reshape(-1, LINES)


def test_clean_translations_raise_no_alarm(ntrex):
    english, translations = ntrex
    assert [find_shifted(english, other) for other in translations] == [[]] * 96
    assert find_shifted(*translations.reshape(2, -1)) == []


@pytest.mark.parametrize(("shift", "size"), [(1, 600), (-1, 600), (3, 600), (-20, 600), (1, 100)])
def test_a_planted_slip_is_found_in_every_language(ntrex, shift, size):
    english, translations = ntrex
    for other in translations:
        slipped = other.copy()
        slipped[700 + shift : 700 + size + shift] = other[700 : 700 + size]
        [slip] = find_shifted(english, slipped)
        assert slip.shift == shift
        assert abs(slip.start - 700) <= 5
        assert abs(slip.stop - 700 - size) <= 5


def test_translations_are_related_and_a_shuffled_stretch_is_not(ntrex):
    english, translations = ntrex
    rng = np.random.default_rng(0)
    assert find_unrelated(*translations.reshape(2, -1), []) == []
    for other in translations:
        assert find_unrelated(english, other, []) == []
        by_length = np.argsort(english)
        assert find_unrelated(english[by_length], other[by_length], []) == []
        shuffled = other.copy()
        rng.shuffle(shuffled[700:1300])
        [stretch] = find_unrelated(english, shuffled, [])
        assert np.allclose([stretch.start, stretch.stop], [700, 1300], atol=200)


def test_slips_at_both_ends_and_side_by_side(ntrex):
    english, translations = ntrex
    slipped = np.insert(translations[0], [0, 900], 80)[:LINES]
    first, second = find_shifted(english, slipped)
    assert (first.shift, second.shift) == (1, 2)
    assert np.allclose([first.start, first.stop, second.start, second.stop], [0, 900, 900, LINES], atol=30)


@pytest.mark.parametrize("seed", range(20))
def test_lengths_that_say_nothing_raise_no_alarm(seed):
    rng = np.random.default_rng(seed)
    count = int(rng.integers(0, 3000))
    unrelated = rng.integers(20, 300, (2, count))
    with_blanks = unrelated * (rng.random((2, count)) > 0.01)
    periodic = np.tile(np.arange(count) % 7 + 1, (2, 1))
    for source, target in (unrelated, with_blanks, periodic, np.sort(unrelated), np.full((2, count), seed)):
        assert find_shifted(source, target) == []
