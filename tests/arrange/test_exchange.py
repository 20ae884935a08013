from contextlib import nullcontext
from io import BytesIO

import numpy as np
import pytest

from shardmill.arrange.exchange import FAN, KEY, Packet, Partition, write_pile
from shardmill.arrange.records import Records
from shardmill.ragged import Ragged
from shardmill.runtime.run import Run, run_inline
from shardmill.runtime.stage import stage
from shardmill.tasks.arrange import into_buckets

PER_SHARD = 100


def records_of(shard):
    rng = np.random.default_rng(shard)
    # Few distinct keys, so that ties occur.
    keys = rng.integers(0, 1 << 12, PER_SHARD, np.uint64) << np.uint64(52)
    numbers = shard * PER_SHARD + np.arange(PER_SHARD)
    return Records({KEY: keys, "number": numbers}, {"row": Ragged.from_rows([[n] * (n % 4) for n in numbers])})


@stage(version=1)
def pile(sink, shard, cuts):
    return write_pile(sink, records_of(shard), cuts)


def exchanged(cache, shards, bucket_bytes):
    run = Run(run_inline, 1, cache, lambda *_: nullcontext(lambda done: None))
    partition = Partition.of_hashes(shards, 1)
    piles = run.each(pile(shard, partition.cuts()) for shard in range(shards))
    return [bucket.load() for bucket in into_buckets(run, piles, partition, bucket_bytes) if bucket.packets]


@pytest.mark.parametrize("shards", [1, 3, FAN + 1, 40])
def test_the_buckets_are_a_stable_sort_of_all_records(cache, shards):
    everything = Records.concatenate([records_of(shard) for shard in range(shards)])
    expected = everything.take(np.argsort(everything.arrays[KEY], kind="stable"))
    found = Records.concatenate(exchanged(cache, shards, 10_000))
    assert found.arrays["number"].tolist() == expected.arrays["number"].tolist()
    assert found.ragged["row"].tolist() == expected.ragged["row"].tolist()


def test_records_come_back_from_their_bytes():
    arrays = {"text": np.array([b"a\nb", b""]), "none": np.zeros((2, 0)), "turned": np.arange(6.0).reshape(3, 2).T}
    arrays["fields"] = np.ones(2, [("flag", "?"), ("cell", "<f8", (3, 3))])
    records, stream = Records(arrays, {"row": Ragged.from_rows([[], []])}), BytesIO()
    records.write(stream)
    found = Records.read(stream.getvalue())
    for name, array in arrays.items():
        np.testing.assert_array_equal(found.arrays[name], array, strict=True)
    assert found.ragged["row"].tolist() == [[], []]


def test_reads_grow_with_the_shards_and_not_with_their_square(cache, monkeypatch):
    reads, read = [], Packet.read
    monkeypatch.setattr(Packet, "read", lambda packet: reads.append(packet) or read(packet))
    exchanged(cache, 32, 16_000)
    few = len(reads)
    exchanged(cache, 128, 16_000)
    assert len(reads) - few < 6 * few
    assert len(reads) - few <= 128 * 2 * FAN
