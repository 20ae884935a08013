"""The stages that write the sets of the atoms flow in each format."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TypedDict

import numpy as np

from shardmill.arrange.exchange import Bucket
from shardmill.atoms.data_files import Systems, data_files
from shardmill.atoms.inputs import Locator
from shardmill.atoms.order import Order, frames_to_write, weighted
from shardmill.atoms.parsed import ParsedShard, frames_of
from shardmill.atoms.plan import Head
from shardmill.errors import InputError
from shardmill.formats.frames import FRAME_FORMATS
from shardmill.formats.frames.base import FormatOfSystems
from shardmill.frames.batch import Frames
from shardmill.options.common import Engine
from shardmill.runtime.run import Run
from shardmill.runtime.stage import stage
from shardmill.storage.blobs import Files
from shardmill.storage.cache import NoFacts, Receipt, Sink
from shardmill.tables import identity_of


class Written(TypedDict):
    # The slot of a frame that the format cannot take, and the cause. The shard is then unfinished.
    fault: tuple[int, str] | None
    left_out: list[str]
    # In a format of systems, the file that each part belongs to.
    files: list[str]


def _code_of(format_name: str) -> object:
    """Only for the cache key."""
    kind = FRAME_FORMATS.load(format_name)
    return [kind.version, *identity_of(kind)]


def name_systems(run: Run, head: Head, parsed: list[ParsedShard]) -> Sequence[Receipt]:
    """In: all parsed shards. Out: the system of each frame, if a format has systems."""
    names = [name for name in head.options.format if issubclass(FRAME_FORMATS.load(name), FormatOfSystems)][:1]
    return run.each(systems(shard, name, _code_of(name), head.type_weights) for name in names for shard in parsed)


@stage(version=1, batch=8)
def systems(
    sink: Sink, parsed: ParsedShard, format_name: str, format_code: object, type_weights: dict[str, float]
) -> NoFacts:
    """In: a parsed shard. Out: the name of each frame's system."""
    kind, frames = FRAME_FORMATS.load(format_name), weighted(frames_of(parsed), type_weights)
    assert issubclass(kind, FormatOfSystems)
    sink.array("systems", kind.systems_of(frames) if len(frames) else np.zeros(0, "S1"))
    return {}


def write_sets(run: Run, head: Head, locator: Locator, order: Order, buckets: list[Bucket]) -> tuple[Files, list[str]]:
    """In: the buckets. Out: the same shards in each format, and a warning for what a format leaves out."""
    files: Files = defaultdict(list)
    sizes, edges, warnings = order.facts["sets"], order["bucket_edges"].tolist(), []
    for name in head.options.format:
        kind = FRAME_FORMATS.load(name)
        table = Systems.part_of(order) if issubclass(kind, FormatOfSystems) else None
        shared = name, _code_of(name), table, head.type_weights, head.options.engine
        written = run.each(
            write(buckets[first:stop], edges[first], sizes[set_name], *shared)
            for set_name, first, stop in order.facts["shards"]
        )
        if fault := next(filter(None, (shard.facts["fault"] for shard in written)), None):
            raise InputError(f"{locator.place_of(int((order['slots'] == fault[0]).argmax()))}: {fault[1]}")
        if left_out := sorted({label for shard in written for label in shard.facts["left_out"]}):
            warnings.append(f"--format {name} has no place for {', '.join(left_out)}, so its files have none.")
        for shard in written:
            for number, file in enumerate(shard.facts["files"]):
                files[file].append(shard.blobs[f"part{number}"])
        files |= {} if table else data_files(kind, order, written)
    return dict(files), warnings


@stage(version=5, batch=4, publishes=True)
def write(
    sink: Sink,
    buckets: list[Bucket],
    first_slot: int,
    set_size: int,
    format_name: str,
    format_code: object,
    table: Receipt | None,
    type_weights: dict[str, float],
    engine: Engine,
) -> Written:
    """In: consecutive buckets, and the table of any systems. Out: one shard of the output, in one format."""
    kind, facts = FRAME_FORMATS.load(format_name), Written(fault=None, left_out=[], files=[])

    def sound_chunks() -> Iterator[tuple[int, Frames]]:
        slot = first_slot
        for frames in frames_to_write(buckets, type_weights):
            if fault := kind.fault_in(frames):
                facts["fault"] = slot + fault.row, fault.cause
                return
            facts["left_out"] = sorted({*facts["left_out"], *kind.left_out(frames)})
            yield slot, frames
            slot += len(frames)

    if table and issubclass(kind, FormatOfSystems):
        all_systems = Systems.of(table)
        elements = np.unique(all_systems.numbers.values).tolist()
        for slot, frames in sound_chunks():
            for file, data in kind.parts(frames, all_systems.within(slot, slot + len(frames)), elements):
                sink.part(f"part{len(facts['files'])}", data)
                facts["files"].append(file)
    else:
        with sink.part_path("part") as path:
            kind.write(path, (frames for _, frames in sound_chunks()), set_size, engine)
    return facts
