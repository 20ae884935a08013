"""Four times the shards must cost about four times as much. A step that is quadratic costs sixteen times as much."""

import random
from contextlib import chdir
from importlib import import_module
from unittest.mock import patch

import pytest

from helpers.stage_jobs import JOBS as STAGE_JOBS
from helpers.support import write_lines
from shardmill.datasets import repeats
from shardmill.storage import files
from shardmill.storage.cache import results

RECORDS_PER_SHARD = 50
# Above 4, because the second round of an exchange has little to do at 24 shards.
MOST_GROWTH = 6


def write_text(folder, shards):
    """So few distinct lines that a good share are repeats, at any size. The vocabulary stays the same."""
    rng = random.Random(0)
    for stem in "train", "valid":
        numbers = rng.choices(range(shards * RECORDS_PER_SHARD), k=shards * RECORDS_PER_SHARD)
        lines = ["the mill " + " ".join(f"{number:04}") for number in numbers]
        for suffix in "asm", "eqn":
            write_lines(folder / f"{stem}.{suffix}", lines)
    (folder / "words.json").write_text(STAGE_JOBS["tlm"]["inputs"]["tokenizer.json"])
    return (folder / "train.asm").stat().st_size


def write_frames(folder, shards):
    """A frame is as long as the shuffle expects it to be, so there are about as many buckets as shards."""
    rng = random.Random(0)
    headers = [f"REF_energy={-rng.random():.6f}".ljust(470) for _ in range(shards * RECORDS_PER_SHARD)]
    lines = [f"2\n{header}\nH 0 0 0\nH 0 0 {1 + rng.random():.6f}" for header in headers]
    return write_lines(folder / "train.xyz", lines).stat().st_size


SHUFFLED = {"output": "out", "dedup": True, "shuffle": True}
PAIRS = {"input_src": "train.asm", "input_trg": "train.eqn", "bos_token": "<s>", "eos_token": "</s>"}
JOBS = {
    "corpus": (
        write_text,
        SHUFFLED | {"input": "train.asm", "tokenizer": "words.json", "pack": "concat", "seq_len": 16},
    ),
    "tlm": (write_text, SHUFFLED | PAIRS | {"model_name": "words.json"}),
    "asm": (write_text, {"input": ".", "output": "out", "tokenizer": "none", "only_source": True}),
    "atoms": (write_frames, {"train_file": "train.xyz", "h5_prefix": "out/"}),
}


def costs(flow, folder, shards):
    write_input, options = JOBS[flow]
    shard_bytes = write_input(folder, shards) // shards
    reads, keys, read_range, digest_of = [], [], files.read_range, results.digest_of

    def counted_read(url, start, stop):
        reads.append((url, stop - start))
        return read_range(url, start, stop)

    with (
        chdir(folder),
        patch.object(files, "read_range", counted_read),
        patch.object(results, "digest_of", lambda key: keys.append(len(key)) or digest_of(key)),
        # As at full size, the number of tasks that look for repeats grows with the shards.
        patch.object(repeats, "RECORDS_PER_TASK", RECORDS_PER_SHARD),
    ):
        getattr(import_module(f"shardmill.flows.{flow}"), flow)(
            **options, shard_size=f"{shard_bytes}B", runner="inline"
        )
    return {
        "requests": len(reads),
        # Each cut of the input reads a block of fixed size, which here is the rest of the file.
        "bytes of results": sum(size for url, size in reads if "/out/" in url),
        "bytes of cache keys": sum(keys),
    }


@pytest.mark.parametrize("flow", JOBS)
def test_costs_grow_in_proportion_to_the_shards(tmp_path, flow):
    few, many = (costs(flow, tmp_path / str(shards), shards) for shards in (24, 96))
    growth = {name: many[name] / few[name] for name in few}
    assert max(growth.values()) < MOST_GROWTH, growth
