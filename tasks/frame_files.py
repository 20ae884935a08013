"""The stages that write the sets of the atoms flow in each format."""

from shardmill.arrange.exchange import Bucket
from shardmill.atoms.data_files import data_files
from shardmill.atoms.order import Order, frames_to_write
from shardmill.atoms.plan import Head
from shardmill.formats.frames import FRAME_FORMATS
from shardmill.options.common import Engine
from shardmill.runtime.run import Run
from shardmill.runtime.stage import stage
from shardmill.storage.blobs import Files
from shardmill.storage.cache import NoFacts, Sink
from shardmill.tables import identity_of


def write_sets(run: Run, head: Head, order: Order, buckets: list[Bucket]) -> Files:
    """In: the buckets. Out: the same shards in each format."""
    files: Files = {}
    for name in head.options.format:
        kind, sizes = FRAME_FORMATS.load(name), order.facts["sets"]
        code = [kind.version, *identity_of(kind)]
        written = run.each(
            write(buckets[first:stop], name, code, sizes[set_name], head.type_weights, head.options.engine)
            for set_name, first, stop in order.facts["shards"]
        )
        files |= data_files(kind, order, written)
    return files


@stage(version=4, batch=4, publishes=True)
def write(
    sink: Sink,
    buckets: list[Bucket],
    format_name: str,
    format_code: object,
    set_size: int,
    type_weights: dict[str, float],
    engine: Engine,
) -> NoFacts:
    """In: consecutive buckets. Out: one shard of the output, in one format. `format_code` is only for the cache key."""
    with sink.part_path("part") as path:
        FRAME_FORMATS.load(format_name).write(path, frames_to_write(buckets, type_weights), set_size, engine)
    return {}
