"""Scatter frames into buckets by their slots, and gather a bucket from every shard."""

from collections.abc import Iterable, Iterator
from dataclasses import fields
from itertools import pairwise

import numpy as np

from shardmill.formats.frames import Frames
from shardmill.ragged import Array, offsets_of

_ROW_SHAPES = {"positions": (-1, 3), "forces": (-1, 3)}
_NAMES = ("slots", *(field.name for field in fields(Frames)))


def scatter(frames: Frames, slots: Array, bucket_edges: Array) -> Iterator[bytes]:
    """One packet for each bucket, so that a bucket costs one ranged read of each shard."""
    order = np.argsort(slots)
    for start, stop in pairwise(np.searchsorted(slots[order], bucket_edges).tolist()):
        rows = order[start:stop]
        yield _pack({"slots": slots[rows], **frames.take(rows).columns()}) if len(rows) else b""


def gather(packets: Iterable[bytes]) -> Frames:
    parts = [_unpack(packet) for packet in packets if packet]
    slots = np.concatenate([part["slots"] for part in parts])
    return Frames.concatenate([Frames.load(part.__getitem__) for part in parts]).take(np.argsort(slots))


def _pack(columns: dict[str, Array]) -> bytes:
    """The size of each column and of its items, then the columns."""
    sizes = np.array([(columns[name].nbytes, columns[name].itemsize) for name in _NAMES], "<i8")
    return b"".join([sizes.tobytes(), *(columns[name].tobytes() for name in _NAMES)])


def _unpack(packet: bytes) -> dict[str, Array]:
    sizes = np.frombuffer(packet, "<i8", 2 * len(_NAMES)).reshape(-1, 2)
    starts = (sizes.nbytes + offsets_of(sizes[:, 0])).tolist()
    kinds = {"slots": "<i", "headers": "V", "config_types": "S", "heads": "S", "numbers": "u"}
    return {
        name: np.frombuffer(packet, f"{kinds.get(name, '<f')}{item}", size // item, start).reshape(
            _ROW_SHAPES.get(name, -1)
        )
        for name, (size, item), start in zip(_NAMES, sizes.tolist(), starts, strict=False)
    }
