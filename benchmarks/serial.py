"""The steps that one process does, at the sizes of docs/scaling.md. One parsed shard stands for all."""

import resource
import shutil
import time
from collections.abc import Callable

import numpy as np

from benchmarks import atoms
from benchmarks.harness import report, scratch
from shardmill.atoms.plan import plan_atoms
from shardmill.formats.indexed import write_index
from shardmill.options.atoms import AtomsOptions
from shardmill.runtime.settings import load_options
from shardmill.storage.workspace import Workspace
from shardmill.tasks.atoms import parse, split

DOCUMENTS = 250_000_000
FRAMES = 10_000_000


def _seconds(step: Callable[[], object]) -> float:
    began = time.perf_counter()
    step()
    return time.perf_counter() - began


def main() -> None:
    folder = scratch("serial")
    sizes = [np.full(DOCUMENTS // 10_000, 2500, np.int32)] * 10_000
    with (folder / "corpus.idx").open("wb") as stream:
        seconds = _seconds(lambda: write_index(stream, sizes, DOCUMENTS, "megatron", "<u2"))
    report(f"index of {DOCUMENTS:,} documents", seconds, "s")

    job = atoms.job("molecular", 0.8)
    keys = {"energy_key": "energy", "forces_key": "forces"}
    given = {"train_file": str(job.folder), "h5_prefix": f"{folder}/", "shard_size": "256MB", **keys}
    space = Workspace(load_options(AtomsOptions, given))
    [head] = plan_atoms(space).heads
    [only] = head.inputs
    parsed = [parse(only.shard, only.readers, head.checks, []).execute(space.cache)] * (FRAMES // int(job.amount))
    work = split(
        parsed,
        [],
        roles=["train"] * len(parsed),
        file_sizes=[int(job.amount)] * len(parsed),
        filters=[],
        checks=head.checks,
        rule=head.split,
        shard_bytes=space.options.shard_bytes,
        shards_per_set=0,
        engine="auto",
    )
    report(f"split of {FRAMES:,} frames", _seconds(lambda: work.execute(space.cache)), "s")
    report("  its process", resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3, "MB")
    shutil.rmtree(folder)
