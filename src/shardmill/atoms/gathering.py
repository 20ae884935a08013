"""The frames of one HDF5 file, read bucket by bucket from the packets of every shard."""

from collections.abc import Iterator, Sequence
from functools import partial

from shardmill.atoms import buckets
from shardmill.formats.frames import Frames
from shardmill.storage import files
from shardmill.storage.cache.receipts import Receipt


def gathered(scattered: Sequence[Receipt], span: tuple[int, int]) -> Iterator[Frames]:
    """One chunk of frames for each bucket in `span`, so that only one bucket is in memory."""
    first, stop = span
    threads = files.threads_for(scattered[0].blobs["packets"].url)
    offsets = files.in_threads(lambda shard: shard.blobs["offsets"].array(first, stop + 1).tolist(), scattered, threads)

    def packet(bucket: int, shard: int) -> bytes:
        return files.read_range(scattered[shard].blobs["packets"].url, *offsets[shard][bucket : bucket + 2])

    for bucket in range(stop - first):
        yield buckets.gather(files.in_threads(partial(packet, bucket), range(len(scattered)), threads))


def weighted(frames: Frames, type_weights: dict[str, float]) -> Frames:
    """Multiplies each frame's weight, in place, by that of its config_type."""
    for config_type, weight in type_weights.items():
        frames.headers["weight"][frames.config_types == config_type.encode()] *= weight
    return frames
