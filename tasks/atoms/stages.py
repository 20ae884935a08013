"""The stages of the atoms flow."""

import json
from collections import Counter
from collections.abc import Iterator

import numpy as np

from shardmill.atoms import buckets, dataset_statistics, reading
from shardmill.atoms import tally as tallying
from shardmill.atoms.checks.measures import measure
from shardmill.atoms.labels import LABELS
from shardmill.atoms.neighbours import TooManyImages, count_neighbours
from shardmill.atoms.reading.xyz import TUNED_FROM_BYTES
from shardmill.formats.frames import Frames
from shardmill.formats.mace_hdf5 import write_shard
from shardmill.options.common import Engine
from shardmill.ragged import offsets_of
from shardmill.report.bins import Bins
from shardmill.runtime.stages.stage import stage
from shardmill.storage import files
from shardmill.storage.cache.receipts import Facts, Receipt, Sink
from shardmill.storage.inputs.shards import Shard
from shardmill.tasks.atoms.split import FILTERED, slots_of
from shardmill.tasks.atoms.survey import survey


def frames_of(parsed: Receipt) -> Frames:
    return Frames.load(parsed.__getitem__)


@stage(version=2)
def parse(sink: Sink, shard: Shard, ase_name: str, keys: reading.Keys, engine: Engine, skip: bool) -> Facts:
    """`ase_name` is the file's name where the format is not xyz: ASE goes by it."""
    if ase_name:
        parsed = reading.parse_with_ase(shard, ase_name, keys, skip)
    else:
        parsed = reading.parse_xyz(shard, keys, engine, skip)
    frames = parsed.frames
    for name, column in frames.columns().items():
        sink.array(name, column)
    sink.array("atoms", frames.headers["atoms"])
    sink.array("lines", frames.headers["line"])
    sink.array("ordinals", parsed.ordinals)
    # A shard too small for the parser's kernels does not load numba for this either.
    is_small = sum(piece.stop - piece.start for piece in shard.pieces) < TUNED_FROM_BYTES
    for name, column in measure(frames, "reference" if is_small else engine).items():
        sink.array(name, column)
    isolated = np.flatnonzero((frames.headers["atoms"] == 1) & (frames.config_types == b"IsolatedAtom"))
    return {
        "frames": len(frames),
        "piece_frames": parsed.piece_frames,
        "dropped": Counter(reason for _, reason in parsed.dropped),
        "first_dropped": [row for row, _ in parsed.dropped[:1]],
        "header_keys": parsed.header_keys,
        "column_keys": parsed.column_keys,
        "labelled": {label: int(frames.has(label).sum()) for label in LABELS},
        "isolated": [
            {
                "row": row,
                "element": int(frames.numbers[frames.offsets[row]]),
                "energy": float(frames.energies[row]),
                "labels": [label for label in LABELS if frames.take(np.array([row])).has(label)[0]],
            }
            for row in isolated.tolist()
        ],
    }


@stage(version=2, batch=4)
def scatter(sink: Sink, parsed: Receipt, order: Receipt, number: int) -> Facts:
    """Also surveys the frames, as it has them at hand along with their sets."""
    frames, slots = frames_of(parsed), slots_of(order, number)
    with sink.part_path("packets") as path, path.open("wb") as stream:
        packets = buckets.scatter(frames, slots, order["bucket_edges"])
        sink.array("offsets", offsets_of([stream.write(packet) for packet in packets]))
    sink.array("dropped_max_force", parsed["ordinals"][slots == FILTERED])
    return survey(frames, parsed, order, number)


@stage(version=1, batch=4, publishes=True)
def write(
    sink: Sink, scattered: list[Receipt], span: tuple[int, int], odd: bool, weights: dict[str, float], engine: Engine
) -> Facts:
    """One HDF5 file, of the buckets in `span`."""
    threads = files.threads_for(sink.stem)
    offsets = files.in_threads(
        lambda shard: shard.blobs["offsets"].array(span[0], span[1] + 1).tolist(), scattered, threads
    )

    def packet(shard: int, bucket: int) -> bytes:
        return files.read_range(scattered[shard].blobs["packets"].url, *offsets[shard][bucket : bucket + 2])

    def chunks() -> Iterator[Frames]:
        for bucket in range(span[1] - span[0]):
            wanted = [(shard, bucket) for shard in range(len(scattered))]
            frames = buckets.gather(files.in_threads(lambda where: packet(*where), wanted, threads))
            for name, weight in weights.items():
                frames.headers["weight"][frames.config_types == name.encode()] *= weight
            yield frames

    with sink.part_path("h5") as path:
        write_shard(path, chunks(), odd, engine)
    return {}


@stage(version=1)
def neighbours(sink: Sink, parsed: Receipt, r_max: float, engine: Engine) -> Facts:
    frames = frames_of(parsed)
    try:
        counts = count_neighbours(frames, r_max, engine)
    except TooManyImages as error:
        # Only the flow knows which file this content came from.
        return {"refused": {"row": int(frames.headers["line"][error.frame]), "cause": str(error)}}
    for name in ("pairs", "connected", "closest"):
        sink.array(name, counts[name])
    return {}


@stage(version=2, batch=8)
def tally(sink: Sink, parsed: Receipt, order: Receipt, number: int, counted: Receipt | None) -> Facts:
    slots, sizes = slots_of(order, number), order.facts["sets"]
    train = (slots >= 0) & (slots < sizes["train"])
    valid = (slots >= sizes["train"]) & (slots < sizes["train"] + sizes["val"])
    near = {name: counted[name] for name in ("pairs", "connected")} if counted else None
    neighbours_an_atom = (near["pairs"] / parsed["atoms"])[train] if near else np.zeros(0)
    return tallying.tally(frames_of(parsed), train, valid, near) | {"neighbours": vars(Bins.of(neighbours_an_atom))}


@stage(version=2, publishes=True)
def statistics(
    sink: Sink, tallies: list[Receipt], isolated: dict[int, float], rule: dataset_statistics.StatisticsRule
) -> Facts:
    sums = [shard.facts for shard in tallies]
    content, warnings = dataset_statistics.statistics(sums, isolated, rule)
    sink.part("json", json.dumps(content).encode())
    return {"content": content, "warnings": warnings, "fit": dataset_statistics.fit_rank(sums, isolated, rule)}
