"""Frames on their way through the exchange, as records whose key is their slot in the output."""

from collections.abc import Iterable, Iterator

import numpy as np

from shardmill.arrange.exchange import KEY, Bucket
from shardmill.arrange.records import Records
from shardmill.frames.batch import Frames
from shardmill.ragged import Array, Ragged, offsets_of, positions_of


def as_records(frames: Frames, slots: Array) -> Records:
    """Every column of the frames that are written."""
    columns = frames.columns()
    per_frame = {name: column for name, column in columns.items() if not frames.is_per_atom(name)}
    per_atom = {name: Ragged(column, frames.offsets) for name, column in columns.items() if frames.is_per_atom(name)}
    records = Records({KEY: slots.astype(np.uint64), **per_frame}, per_atom)
    return records if (slots >= 0).all() else records.take(np.flatnonzero(slots >= 0))


def columns_of(records: Records) -> dict[str, Array]:
    """As `Frames.columns` gives them. A column that only some shards had is zero for the frames of the others."""
    atoms = records.ragged["numbers"].lengths
    per_frame = {name: column for name, column in records.arrays.items() if name != KEY}
    return per_frame | {name: _for_every_atom(column, atoms) for name, column in records.ragged.items()}


def _for_every_atom(column: Ragged, atoms: Array) -> Array:
    offsets = offsets_of(atoms)
    if len(column.values) == offsets[-1]:
        return column.values
    values = np.zeros((offsets[-1], *column.values.shape[1:]), column.values.dtype)
    values[positions_of(offsets[:-1], column.lengths)] = column.values
    return values


def as_frames(records: Records) -> Frames:
    columns = columns_of(records)
    return Frames.load(columns.__getitem__, columns)


def gathered(buckets: Iterable[Bucket], type_weights: dict[str, float]) -> Iterator[Frames]:
    """The frames as they are to be written, with only one bucket in memory. Every output format reads these."""
    for bucket in buckets:
        frames = as_frames(bucket.load())
        for config_type, weight in type_weights.items():
            frames.headers["weight"][frames.config_types == config_type.encode()] *= weight
        yield frames
