"""The plain writer: h5py, a dataset at a time."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from shardmill.formats.frames import ABSENT, FURTHER_PROPERTIES, INTEGER, PROPERTIES, SHAPES, Frames
from shardmill.formats.mace_hdf5.names import BATCH, DROP_LAST, FRAME_PREFIX, NONE
from shardmill.ragged import Array


def write_with_h5py(path: Path, chunks: Iterable[Frames], drop_last: bool) -> None:
    import h5py

    with h5py.File(path, "w") as file:
        file.attrs[DROP_LAST] = drop_last
        batch = file.create_group(BATCH)
        written = 0
        for frames in chunks:
            for row in range(len(frames)):
                group = batch.create_group(f"{FRAME_PREFIX}{written}")
                for name, value in _datasets(frames, row).items():
                    group[name] = value
                written += 1


def _datasets(frames: Frames, row: int) -> dict[str, Any]:
    header = frames.headers[row]
    atoms = slice(frames.offsets[row], frames.offsets[row + 1])
    datasets = {
        "atomic_numbers": frames.numbers[atoms].astype(np.int64),
        "positions": frames.positions[atoms],
        "cell": header["cell"],
        "pbc": header["pbc"],
        "weight": header["weight"],
        "config_type": frames.config_types[row].decode(),
    }
    for name in PROPERTIES + FURTHER_PROPERTIES:
        value: str | Array
        if name == "head":
            value = frames.heads[row].decode()
        elif (form := header["properties"][name]["form"]) == ABSENT:
            if name in FURTHER_PROPERTIES:
                continue
            value = NONE
        elif name in ("forces", "charges"):
            value = getattr(frames, name)[atoms].astype(np.int32 if form & INTEGER else np.float64)
        else:
            value = _shaped(header["properties"][name])
        datasets[f"properties/{name}"] = value
        datasets[f"property_weights/{name}"] = _shaped(header["weights"][name])
    for label, value, weight in frames.further_of(row):
        datasets[f"properties/{label.name}"] = value
        datasets[f"property_weights/{label.name}"] = weight
    if not frames.heads[row]:
        datasets["property_weights/head"] = 1.0
    return datasets


def _shaped(slot: Any) -> Array:
    form = int(slot["form"])
    shape = SHAPES[form & ~INTEGER]
    values: Array = slot["values"][: int(np.prod(shape))].reshape(shape)
    return values.astype(np.int64) if form & INTEGER else values
