"""Reading outputs back: random items through the loaders, and `verify`."""

import random
import sys
import time

from benchmarks import atoms
from benchmarks.distinct_text import write_documents
from benchmarks.harness import SCRATCH, flow, report, timed
from helpers.makers import PYTHIA
from shardmill.loaders import AtomFrames, CorpusItems

OUTPUT = SCRATCH / "out"


def _random_reads(dataset: CorpusItems | AtomFrames, reads: int) -> float:
    """Per second, from a dataset that has read nothing yet."""
    numbers, began = random.Random(0).choices(range(len(dataset)), k=reads), time.perf_counter()
    for number in numbers:
        dataset[number]
    return reads / (time.perf_counter() - began)


def main() -> None:
    job = ["--input", write_documents(0.5), "--tokenizer", PYTHIA, "--shuffle", "--pack", "whole", "--seq_len", 2048]
    for number, name in enumerate(["megatron", "parquet"]):
        flow("corpus", *job, "--format", name, fresh=not number, runs=1)
        least = 10_000 if name == "parquet" else None
        report(f"CorpusItems: 30,000 random items of {name}", _random_reads(CorpusItems(OUTPUT), 30_000), "/s", least)

    frames = atoms.job("molecular", 0.3).flags[: -len(atoms.STATISTICS)]
    for formats in ["hdf5"], ["hdf5", "extxyz"]:
        flow("atoms", *frames, "--format", *formats, output_flag="--h5_prefix", runs=1)
        report(
            f"AtomFrames: 2,000 random frames of {' and '.join(formats)}", _random_reads(AtomFrames(OUTPUT), 2000), "/s"
        )
    seconds = []
    for shards in 16, 256:
        flow("atoms", *frames, "--num_process", shards // 2, output_flag="--h5_prefix", runs=1)
        seconds.append(timed(sys.executable, "-m", "flows", "verify", OUTPUT).seconds)
    report(f"verify on 256 HDF5 shards, relative to 16 ({seconds[0]:.1f} s)", seconds[1] / seconds[0], "×", at_most=2)
