from contextlib import nullcontext

import numpy as np
import pytest

from shardmill.arrange import repeats
from shardmill.arrange.repeats import repeats_of, shards_and_rows, write_keys
from shardmill.runtime.run import Run, run_inline
from shardmill.runtime.stage import stage
from shardmill.tasks.repeats import find_overlap, find_repeats


@stage(version=1)
def hashed(sink, hashes):
    """Only every other row has a record."""
    write_keys(sink, "line", np.array(hashes, np.uint64).reshape(-1, 2), 2 * np.arange(len(hashes)))
    return {}


def random_shards(rng, count, distinct):
    known = np.random.default_rng(0).integers(0, 1 << 64, (distinct, 2), np.uint64)
    # Different records that agree in 64 of their bits.
    known[1::2, 0], known[2::2, 1] = known[:-1:2, 0], known[1:-1:2, 1]
    return [list(map(tuple, rng.choice(known, rng.choice([0, 5, 30])).tolist())) for _ in range(count)]


def places_of(shards):
    return [([number, 2 * row], value) for number, shard in enumerate(shards) for row, value in enumerate(shard)]


@pytest.mark.parametrize("distinct", [3, 400, 1_000_000])
@pytest.mark.parametrize(("per_task", "is_exchanged"), [(1 << 22, False), (100, False), (12, True)])
@pytest.mark.parametrize("has_originals", [False, True])
def test_repeats_are_those_that_a_plain_search_finds(
    cache, monkeypatch, has_originals, per_task, is_exchanged, distinct
):
    monkeypatch.setattr(repeats, "RECORDS_PER_TASK", per_task)
    rng = np.random.default_rng(1)
    shards, originals = random_shards(rng, 40, distinct), random_shards(rng, 7, distinct)
    firsts = {value: place for place, value in reversed(places_of(originals if has_originals else shards))}
    expected = [
        (place, firsts[value])
        for place, value in places_of(shards)
        if (value in firsts if has_originals else firsts[value] != place)
    ]

    run = Run(run_inline, 1, cache, lambda *_: nullcontext(lambda done: None))
    stored, known = run.each(map(hashed, shards)), run.each(map(hashed, originals))
    found = find_overlap(run, known, "line", stored, "line") if has_originals else find_repeats(run, stored, "line")

    assert ("repartition" in run.stage_counts()) == is_exchanged
    assert found.count == len(expected)
    assert not expected or found.first == expected[0]
    for number in range(len(shards)):
        wanted = [(row, *first) for (shard, row), first in expected if shard == number]
        for parts in found.parts_for(number), found.found:
            columns = repeats_of(parts, number, "rows"), *shards_and_rows(repeats_of(parts, number, "originals"))
            assert sorted(zip(*(column.tolist() for column in columns), strict=True)) == wanted
