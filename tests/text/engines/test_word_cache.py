import random

import numpy as np
import pytest

from shardmill.ragged import Ragged, Texts
from shardmill.text.engines import word_cache
from shardmill.text.engines.word_cache import WordCache, batches_of_words


class Speller:
    """A model whose ids are a word's bytes, and which remembers what it was asked."""

    def __init__(self):
        self.asked = []

    def __call__(self, words):
        self.asked += words.strings()
        return Ragged.from_rows([word.encode() for word in words.strings()])


def words_of(text):
    (batch,) = batches_of_words(Texts.from_strings([text]))
    return batch.words


def spell(cache, text, speller):
    return bytes(cache.encode(words_of(text), speller).values.tolist()).decode()


def test_cuts_come_before_a_space_that_follows_no_whitespace():
    assert words_of(" a  b\n c\u3000 d\0 é ").strings() == [" a", "  b\n c\u3000 d\0", " é", " "]


def test_each_word_is_encoded_once():
    cache, speller = WordCache(), Speller()
    for text in "a b a b a\0", "a b c":
        assert spell(cache, text, speller) == text
    assert speller.asked == ["a", " b", " a", " a\0", " c"]


@pytest.mark.parametrize(("slots", "arena_bytes"), [(256, 1 << 20), (1 << 14, 4096)])
def test_a_full_cache_forgets_and_keeps_its_size(slots, arena_bytes):
    cache, speller, generator = WordCache(slots, arena_bytes), Speller(), random.Random(1)
    size = cache.nbytes
    for _ in range(100):
        text = " ".join(str(generator.randrange(600)) * generator.choice([1, 15]) for _ in range(40))
        assert spell(cache, text, speller) == text
        assert cache.nbytes == size
    assert len(speller.asked) > len(set(speller.asked))


def test_a_batch_larger_than_the_cache():
    cache = WordCache(16, 256)
    text = " ".join(map(str, range(1000))) + "x" * 100_000
    assert spell(cache, text, Speller()) == text
    assert cache.nbytes == 16 * 8 + 256


def test_words_with_equal_hashes_stay_apart(monkeypatch):
    """Runs the lookup as Python, with a hash under which everything collides."""

    def same(left, left_start, right, right_start, length):
        return left.tobytes()[left_start:][:length] == right.tobytes()[right_start:][:length]

    monkeypatch.setattr(word_cache, "_look_up", word_cache._look_up.py_func)
    monkeypatch.setattr(word_cache, "_hash", lambda *_: np.int64(0))
    monkeypatch.setattr(word_cache, "_same", same)
    monkeypatch.setattr(word_cache, "prefetch", lambda *_: None)
    cache = WordCache(64, 4096)
    for text in "ab ab ac a abc", "ac abc ad ab":
        assert spell(cache, text, Speller()) == text


def test_a_failure_leaves_the_cache_usable():
    def fail(words):
        raise OSError

    cache = WordCache()
    with pytest.raises(OSError):  # noqa: PT011
        spell(cache, "one two", fail)
    assert spell(cache, "six two one", Speller()) == "six two one"
