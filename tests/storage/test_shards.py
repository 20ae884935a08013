"""Seeded properties of cutting and line reading, against plain Python."""

import random

import pytest

from helpers.inputs import open_texts
from shardmill.ragged import Texts
from shardmill.storage.inputs import lines
from shardmill.storage.inputs.lines import read_lines, stripped
from shardmill.storage.inputs.shards import cut

SPACES = [chr(code) for code in range(0x110000) if chr(code).isspace()]


def random_files(rng, folder, cache, counts):
    lines = []
    for number, count in enumerate(counts):
        own = ["".join(rng.choices("ab é水\r\u2028", k=rng.choice([0, 1, 5, 60]))) for _ in range(count - 1)]
        own.append("last")
        folder.mkdir(exist_ok=True)
        text = rng.choice(["", "\ufeff"]) + "\n".join(own) + rng.choice(["", "\n"])
        (folder / f"{number:02}").write_bytes(text.encode())
        lines += own
    return open_texts(folder, cache), lines


@pytest.mark.parametrize("seed", range(25))
def test_shards_hold_every_line_once_and_stay_near_their_size(tmp_path, cache, seed):
    rng = random.Random(seed)
    sources, lines = random_files(rng, tmp_path / "in", cache, rng.choices([1, 3, 80], k=rng.randint(1, 9)))
    size = rng.choice([1, 30, 400, 10**6])
    shards = cut(sources, size)
    assert [line for shard in shards for line in read_lines(shard).texts.strings()] == lines
    assert all(sum(map(len, shard.contents())) <= size + 181 for shard in shards)
    assert len(shards) == 1 or size < 10**6


@pytest.mark.parametrize("seed", range(25))
def test_both_sides_are_cut_at_the_same_line(tmp_path, cache, monkeypatch, seed):
    rng = random.Random(seed)
    monkeypatch.setattr(lines, "_BLOCK", rng.choice([7, 64, 4096]))
    counts = rng.choices([1, 3, 80], k=rng.randint(1, 5))
    left, left_lines = random_files(rng, tmp_path / "a", cache, counts)
    right, right_lines = random_files(rng, tmp_path / "b", cache, rng.choice([counts, [sum(counts)]]))
    size = rng.choice([1, 100, 900])
    pairs = []
    indexes = ([lines.index_lines(cache, source) for source in side] for side in (left, right))
    for both in lines.cut_aligned(*indexes, size, keep_blank=False):
        pairs += zip(*(read_lines(shard).texts.strings() for shard in both), strict=True)
        assert all(sum(map(len, shard.contents())) <= size + 181 for shard in both)
    assert pairs == list(zip(left_lines, right_lines, strict=True))


def test_stripping_equals_str_strip():
    rng = random.Random(0)
    alphabet = [*SPACES, *" " * 20, *"aé水\u200b\u3001\u2010\u1680\U0001f600\u0885"]
    strings = ["".join(rng.choices(alphabet, k=rng.randint(0, 12))) for _ in range(20_000)]
    assert stripped(Texts.from_strings(strings)).strings() == [string.strip() for string in strings]
