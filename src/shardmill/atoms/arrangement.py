"""The output as one sequence of frames, cut into sets, shard files and buckets.

A frame's slot is its place in that sequence. A bucket is a run of slots that is small enough for memory. The exchange
sorts the frames by slot, and so brings those of each bucket together.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from shardmill.atoms.split import even_edges
from shardmill.ragged import Array

# About what a frame takes as xyz, so that --shard_size means much the same on both sides.
_BYTES_PER_ATOM = 100
_BYTES_PER_FRAME = 300


class Hdf5File(NamedTuple):
    name: str
    first_bucket: int
    stop_bucket: int
    # MACE marks every file of a set whose size is odd.
    drop_last: bool

    @property
    def buckets(self) -> slice:
        return slice(self.first_bucket, self.stop_bucket)


@dataclass(frozen=True)
class Arrangement:
    slots: Array  # of each input frame; -1 for one that is not written
    bucket_edges: Array
    files: list[Hdf5File]


def arrange(sets: Mapping[str, Array], atoms: Array, shard_bytes: int, shards_a_set: int) -> Arrangement:
    """`sets` maps the stem of each set's files, such as `train/train`, to its frames in order."""
    slots = np.full(len(atoms), -1, np.int64)
    edges, files = [0], []

    def parts_for(frames: Array) -> int:
        return -(-(int(atoms[frames].sum()) * _BYTES_PER_ATOM + len(frames) * _BYTES_PER_FRAME) // shard_bytes)

    for stem, frames in sets.items():
        slots[frames] = edges[-1] + np.arange(len(frames))
        for number, (start, stop) in enumerate(pairwise(even_edges(len(frames), shards_a_set or parts_for(frames)))):
            first = len(edges) - 1
            buckets = parts_for(frames[start:stop]) if shards_a_set else 1
            edges += [edges[first] + edge for edge in even_edges(stop - start, buckets)[1:]]
            files.append(Hdf5File(f"{stem}_{number}.h5", first, len(edges) - 1, drop_last=len(frames) % 2 == 1))
    return Arrangement(slots, np.array(edges), files)
