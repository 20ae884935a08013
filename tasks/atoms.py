"""The stages of the atoms flow."""

import json
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from shardmill.atoms import buckets, dataset_statistics, reading
from shardmill.atoms import tally as tallying
from shardmill.atoms.arrangement import arrange
from shardmill.atoms.labels import LABELS
from shardmill.atoms.neighbours import TooManyImages, count_neighbours
from shardmill.atoms.split import SplitRule, by_config_type, hold_out, shuffle_both
from shardmill.errors import InputError
from shardmill.formats.frames import Frames
from shardmill.formats.mace_hdf5 import write_shard
from shardmill.options.common import Engine
from shardmill.ragged import Array, offsets_of
from shardmill.runtime.stage import stage
from shardmill.storage import files
from shardmill.storage.receipts import Facts, Receipt, Sink
from shardmill.storage.shards import Shard

# MACE lists the validation frames in a file only from this many on.
_FEWEST_LISTED = 10


def frames_of(parsed: Receipt) -> Frames:
    return Frames.load(parsed.__getitem__)


@stage(version=1)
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
    isolated = np.flatnonzero((frames.headers["atoms"] == 1) & (frames.config_types == b"IsolatedAtom"))
    return {
        "frames": len(frames),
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


@stage(version=1)
def split(
    sink: Sink, parsed: list[Receipt], roles: list[str], rule: SplitRule, shard_bytes: int, shards: int, engine: Engine
) -> Facts:
    firsts = offsets_of([shard.facts["frames"] for shard in parsed]).tolist()

    def frames_in(role: str) -> Array:
        runs = [np.zeros(0, np.int64)]
        for shard, own, (first, last) in zip(parsed, roles, pairwise(firsts), strict=True):
            if own == role:
                isolated = [atom["row"] for atom in shard.facts["isolated"] if role == "train"]
                runs.append(np.delete(np.arange(first, last), isolated))
        return np.concatenate(runs)

    train, valid = frames_in("train"), frames_in("valid")
    if not len(train):
        raise InputError("--train_file has no frame to train on, other than isolated atoms and broken frames.")
    if "valid" not in roles:
        staying, held = hold_out(len(train), rule)
        train, valid = train[staying], train[held]
        if len(held) >= _FEWEST_LISTED:
            with sink.part_path("valid_indices") as path:
                held.tofile(path, sep="\n")
                with path.open("a") as stream:
                    stream.write("\n")
    shuffle_both(train, valid, rule, engine == "auto")
    sets = {"train/train": train, "val/val": valid}
    if "test" in roles:
        types = [shard["config_types"] for shard, role in zip(parsed, roles, strict=True) if role == "test"]
        by_type = by_config_type(frames_in("test"), np.concatenate(types))
        sets |= {f"test/{name}/{name}": frames for name, frames in by_type.items()}
    atoms = np.concatenate(files.in_threads(lambda shard: shard["atoms"], parsed))
    arrangement = arrange(sets, atoms, shard_bytes, shards)
    sink.array("slots", arrangement.slots)
    sink.array("bucket_edges", arrangement.bucket_edges)
    sizes = {stem.rpartition("/")[0]: len(frames) for stem, frames in sets.items()}
    return {"sets": sizes, "files": arrangement.files, "firsts": firsts}


def slots_of(order: Receipt, number: int) -> Array:
    """The slots of the frames of one parse shard."""
    return order.blobs["slots"].array(*order.facts["firsts"][number : number + 2])


@stage(version=1, batch=4)
def scatter(sink: Sink, parsed: Receipt, order: Receipt, number: int) -> Facts:
    with sink.part_path("packets") as path, path.open("wb") as stream:
        packets = buckets.scatter(frames_of(parsed), slots_of(order, number), order["bucket_edges"])
        sink.array("offsets", offsets_of([stream.write(packet) for packet in packets]))
    return {}


@stage(version=1, batch=4, publishes=True)
def write(
    sink: Sink, scattered: list[Receipt], span: tuple[int, int], odd: bool, weights: dict[str, float], engine: Engine
) -> Facts:
    """One HDF5 file, of the buckets in `span`."""
    offsets = files.in_threads(lambda shard: shard.blobs["offsets"].array(span[0], span[1] + 1).tolist(), scattered)

    def packet(shard: int, bucket: int) -> bytes:
        return files.read_range(scattered[shard].blobs["packets"].url, *offsets[shard][bucket : bucket + 2])

    def chunks() -> Iterator[Frames]:
        for bucket in range(span[1] - span[0]):
            wanted = [(shard, bucket) for shard in range(len(scattered))]
            frames = buckets.gather(files.in_threads(lambda where: packet(*where), wanted))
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


@stage(version=1, batch=8)
def tally(sink: Sink, parsed: Receipt, order: Receipt, number: int, counted: Receipt | None) -> Facts:
    slots, sizes = slots_of(order, number), order.facts["sets"]
    train = (slots >= 0) & (slots < sizes["train"])
    valid = (slots >= sizes["train"]) & (slots < sizes["train"] + sizes["val"])
    near = {name: counted[name] for name in ("pairs", "connected")} if counted else None
    return tallying.tally(frames_of(parsed), train, valid, near)


@stage(version=1, publishes=True)
def statistics(
    sink: Sink, tallies: list[Receipt], isolated: dict[int, float], rule: dataset_statistics.StatisticsRule
) -> Facts:
    content, warnings = dataset_statistics.statistics([shard.facts for shard in tallies], isolated, rule)
    sink.part("json", json.dumps(content).encode())
    return {"content": content, "warnings": warnings}
