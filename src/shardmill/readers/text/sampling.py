"""--sample: which files are opened, and which of their rows are read."""

from typing import Any

import numpy as np

from shardmill.ragged import offsets_of
from shardmill.readers.text.base import TextShard
from shardmill.storage.cache import Cache
from shardmill.storage.inputs.finding import InputFile
from shardmill.storage.workspace import Workspace

# Every file that is opened must be decompressed, and read through to number its lines.
_MOST_BYTES = 256 << 20
_FEWEST_FILES = 2


def sampled_files(space: Workspace[Any], found: list[InputFile]) -> list[InputFile]:
    count = max(_FEWEST_FILES, len(found) * _MOST_BYTES // max(1, sum(file.size for file in found)))
    if not getattr(space.options, "sample", 0) or space.reads_evaluation_sets or count >= len(found):
        return found
    space.warnings.append(f"The sample is from {count:,} of the {len(found):,} files, which are evenly spaced.")
    return [found[number] for number in np.linspace(0, len(found) - 1, count, dtype=int)]


def sampled(space: Workspace[Any], by_source: dict[str, list[TextShard]]) -> dict[str, list[TextShard]]:
    """Each source gives the same number of rows, if it has as many."""
    if not (size := -(-space.options.sample // len(by_source))):
        return by_source
    return {name: some_rows(space, shards, size) for name, shards in by_source.items()}


def some_rows(space: Workspace[Any], shards: list[TextShard], size: int) -> list[TextShard]:
    """The same rows, however the input is cut. A sample is not sampled again."""
    if shards[0].only is not None:
        return shards
    firsts = offsets_of(space.with_cache(_rows_in, shards))
    rows = np.sort(np.random.default_rng(0).choice(firsts[-1], min(size, firsts[-1]), replace=False))
    of_shards = zip(shards, np.split(rows, np.searchsorted(rows, firsts[1:-1])), firsts, strict=False)
    return [shard._replace(only=tuple((own - first).tolist())) for shard, own, first in of_shards]


def _rows_in(cache: Cache, shard: TextShard) -> int:
    if all(rows := [piece.rows for piece in shard.inputs[0].pieces]):
        return sum(rows)
    try:
        return sum(lines for _, lines in shard.inputs[0].piece_digests(cache))
    finally:
        shard.inputs[0].release()
