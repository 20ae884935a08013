"""What each step of a job asks of the store, at a given number of shards of one size.

The output and the cache lie in memory://, which shardmill treats as an object store. The input is not counted.
"""

import io
import os
import pickle
import random
import uuid
from collections import Counter, defaultdict
from contextlib import chdir, redirect_stderr
from importlib import import_module
from threading import Lock
from unittest.mock import patch

from helpers.stage_jobs import JOBS as STAGE_JOBS
from helpers.support import write_lines
from shardmill.arrange import packing, repeats
from shardmill.runtime.stage import Work
from shardmill.storage import files

_WORDS_PER_LINE = 100

# The stages that are counted together. The rounds of `repartition` count towards the step that they belong to.
_STEPS = {
    "duplicates": ["duplicates", "overlap", "partition_hashes", "match_hashes", "collect_repeats"],
    "near duplicates": ["apply_step", "partition_keys", "match_keys", "cluster", "follow_links"],
    "mixing": ["select", "sample"],
    "shuffle": ["scatter"],
    "packing and writing": ["blocks", "binarize", "write", "index"],
}
_STEP_OF_STAGE = {stage: step for step, stages in _STEPS.items() for stage in stages}
_OTHER_STAGES, _OUTSIDE_STAGES = "other stages", "planning and publishing"


def _write_text(folder, records):
    """Each line is a stretch of one long text. So many are repeats, and near repeats form chains across the shards."""
    rng = random.Random(0)
    words = rng.choices([f"{number:03}" for number in range(100)], k=8 * records + _WORDS_PER_LINE)
    for stem in "train", "valid":
        starts = rng.choices(range(0, 8 * records, 4), k=records)
        for suffix in "asm", "eqn":
            write_lines(folder / f"{stem}.{suffix}", [" ".join(words[at : at + _WORDS_PER_LINE]) for at in starts])
    (folder / "words.json").write_text(STAGE_JOBS["tlm"]["inputs"]["tokenizer.json"])
    return (folder / "train.asm").stat().st_size


def _write_frames(folder, records):
    """A frame is as long as the shuffle expects it to be, so there are about as many buckets as shards."""
    rng = random.Random(0)
    headers = [f"REF_energy={-rng.random():.6f}".ljust(470) for _ in range(records)]
    lines = [f"2\n{header}\nH 0 0 0\nH 0 0 {1 + rng.random():.6f}" for header in headers]
    return write_lines(folder / "train.xyz", lines).stat().st_size


_SHUFFLED = {"dedup": True, "shuffle": True}
_MIXED = {"sources": ["a=train.asm", "b=valid.asm"], "weights": ["a=2", "b=1"], "tokenizer": "words.json"}
_PAIRS = {"input_src": "train.asm", "input_trg": "train.eqn", "bos_token": "<s>", "eos_token": "</s>"}
# How to write the input, into how many files of equal size the shards are divided, and the options.
JOBS = {
    "corpus": (_write_text, 2, _SHUFFLED | _MIXED | {"near_dedup": True, "pack": "whole", "seq_len": 256}),
    "tlm": (_write_text, 1, _SHUFFLED | _PAIRS | {"model_name": "words.json"}),
    "asm": (_write_text, 1, {"input": ".", "tokenizer": "none", "only_source": True}),
    "atoms": (_write_frames, 1, {"train_file": "train.xyz"}),
}


class _Meter:
    def __init__(self):
        self.costs = defaultdict(Counter)
        self._step = self._latest_step = _OUTSIDE_STAGES
        self._lock = Lock()
        # Reading a packet counts towards the exchange that wrote it.
        self._step_of_pile = {}
        self._execute, self._locate = Work.execute, files.locate

    def add(self, path="", **amounts):
        step = self._step_of_pile.setdefault(path, self._step) if path.endswith(".packets") else self._step
        with self._lock:
            self.costs[step].update(amounts)

    def execute(self, unit, cache):
        if unit.stage.name != "repartition":
            self._latest_step = _STEP_OF_STAGE.get(unit.stage.name, _OTHER_STAGES)
        self._step = self._latest_step
        self.add(arguments=len(pickle.dumps((unit.args, unit.kwargs))))
        try:
            return self._execute(unit, cache)
        finally:
            self._step = _OUTSIDE_STAGES

    def locate(self, url):
        filesystem, path = self._locate(url)
        return filesystem if files.is_local(url) else _CountingStore(filesystem, self), path


class _CountingStore:
    """Each call of the file system is one request."""

    def __init__(self, filesystem, meter):
        self._filesystem, self._meter = filesystem, meter

    def __getattr__(self, name):
        self._meter.add(requests=1)
        return getattr(self._filesystem, name)

    def cat_file(self, path, **limits):
        self._meter.add(path, requests=1)
        data = self._filesystem.cat_file(path, **limits)
        self._meter.add(path, bytes=len(data))
        return data

    def put_file(self, local_path, path):
        self._meter.add(path, requests=1, bytes=os.path.getsize(local_path))
        self._filesystem.put_file(local_path, path)


def costs(flow, folder, shards, records_per_shard):
    """For each step: its `requests`, the `bytes` that it reads and writes, and the bytes of its tasks' `arguments`."""
    write_input, file_count, options = JOBS[flow]
    shards_per_file = shards // file_count
    shard_bytes = write_input(folder, shards_per_file * records_per_shard) // shards_per_file
    meter, output = _Meter(), f"memory://{uuid.uuid4().hex}"
    options = options | ({"h5_prefix": f"{output}/"} if flow == "atoms" else {"output": output})
    with (
        chdir(folder),
        redirect_stderr(io.StringIO()),
        patch.object(Work, "execute", lambda unit, cache: meter.execute(unit, cache)),
        patch.object(files, "locate", meter.locate),
        # As at full size, the tasks that look for repeats and those that pack grow in number with the shards.
        patch.object(repeats, "RECORDS_PER_TASK", records_per_shard),
        patch.object(packing, "WINDOW_TOKENS", records_per_shard * _WORDS_PER_LINE),
    ):
        run = getattr(import_module(f"shardmill.flows.{flow}"), flow)
        run(**options, shard_size=f"{shard_bytes}B", runner="inline")
    files.remove_tree(output)
    return meter.costs
