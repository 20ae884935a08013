"""The HDF5 shards that MACE trains on: two writers that are equal in value, and a reader."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from shardmill.formats.frames.base import CHECKED_FRAMES, FrameFormat
from shardmill.formats.mace_hdf5.direct import write_directly
from shardmill.formats.mace_hdf5.structures import BATCH, DROP_LAST, FRAME_PREFIX, NONE
from shardmill.frames.batch import ABSENT, FURTHER_PROPERTIES, INTEGER, PROPERTIES, Frames, shaped
from shardmill.options.common import Engine
from shardmill.ragged import Array
from shardmill.storage.files import locate
from shardmill.storage.urls import is_local

# A frame is a few kilobytes in one place, so reading far ahead would be wasted under a shuffle.
_REMOTE_BLOCK = 256 << 10
_FRAME_PARTS = ("atomic_numbers", "positions", "cell", "pbc", "weight", "config_type", "properties", "property_weights")


class ShardFile(FrameFormat):
    """MACE's HDF5 shards, a folder per set.

    It reads MACE's own shards too. Each process opens a file for itself.
    """

    file_name = "{set}/{stem}_{number}.h5"
    file_kind = "MACE shard"
    divides_tests = True
    loaded_names = r"(/[^./][^/]*)+"
    # Its loader gives every frame to the last head.
    mace_supports = ("training", "test_dir")

    @classmethod
    def write(cls, path: Path, chunks: Iterable[Frames], set_size: int, engine: Engine) -> None:
        write = _write_with_h5py if engine == "reference" else write_directly
        # MACE marks every file of a set whose size is odd.
        write(path, chunks, drop_last=set_size % 2 == 1)

    def __init__(self, url: str) -> None:
        super().__init__(url)
        self._batch: Any = None
        self._opened_by: int | None = None
        self._length = 0

    def __reduce__(self) -> tuple[type["ShardFile"], tuple[str]]:
        return type(self), (self.url,)

    def __len__(self) -> int:
        self._open()
        return self._length

    def frame(self, index: int) -> dict[str, Any]:
        self._open()
        frame = stored_values(self._batch[f"{FRAME_PREFIX}{index}"])
        return {name: frame[name] for name in _FRAME_PARTS}

    def close(self) -> None:
        if self._opened_by == os.getpid():
            self._batch.file.close()
        self._batch = self._opened_by = None

    def check(self, sample: int = CHECKED_FRAMES) -> None:
        """Every frame's name is there, and a sample spread from the first to the last reads in full."""
        try:
            fault = self._fault(sample)
        # h5py reports damage under any of these, by where the library meets it.
        except (OSError, KeyError, RuntimeError, ValueError, TypeError, AttributeError) as error:
            fault = "no such file" if isinstance(error, FileNotFoundError) else str(error).partition("\n")[0][:200]
        finally:
            self.close()
        if fault:
            raise self._damaged(fault)

    def _fault(self, sample: int) -> str | None:
        count = len(self)
        if list(self._batch.file) != [BATCH]:
            return f"it holds more than {BATCH}, and MACE takes every root key for a batch"
        if not count:
            return "it has no frames"
        seen = np.zeros(count, bool)

        def note(name: bytes) -> None:
            digits = name.rpartition(b"_")[2]
            if digits.isdigit() and int(digits) < count and name == f"{FRAME_PREFIX}{int(digits)}".encode():
                seen[int(digits)] = True

        # One pass over the index; iterating over the group would search it afresh for each name.
        self._batch.id.links.iterate(note)
        if not seen.all():
            return f"{FRAME_PREFIX}{seen.argmin()} is missing"
        for index in self._sample(sample):
            if fault := _frame_fault(self.frame(index)):
                return f"{FRAME_PREFIX}{index} {fault}"
        return None

    def _open(self) -> None:
        if self._opened_by == os.getpid():
            return
        import h5py

        source: Any = self.url
        if not is_local(self.url):
            filesystem, path = locate(self.url)
            source = filesystem.open(path, "rb", block_size=_REMOTE_BLOCK, cache_type="blockcache")
        self._batch = h5py.File(source, "r")[BATCH]
        self._length = len(self._batch)
        self._opened_by = os.getpid()


def stored_values(group: Any) -> dict[str, Any]:
    """All that an `h5py.Group` holds. Its low-level calls spare the making of an object for each small dataset."""
    from h5py import h5d, h5o, h5s

    def value_of(stored: Any) -> Any:
        if not isinstance(stored, h5d.DatasetID):
            names: list[bytes] = []
            stored.links.iterate(names.append)
            return {name.decode(): value_of(h5o.open(stored, name)) for name in names}
        stored.read(h5s.ALL, h5s.ALL, array := np.empty(stored.shape, stored.dtype))
        if not isinstance(value := array[()], bytes):
            return value
        return None if value == NONE.encode() else value.decode()

    return dict(value_of(group.id))


def _frame_fault(frame: dict[str, Any]) -> str | None:
    for part in ("properties", "property_weights"):
        if missing := [name for name in PROPERTIES if name not in frame[part]]:
            return f"lacks {part}/{missing[0]}"
    atoms = np.size(frame["atomic_numbers"])
    shapes = {"atomic_numbers": (atoms,), "positions": (atoms, 3), "cell": (3, 3), "pbc": (3,), "weight": ()}
    values = frame | {"forces": frame["properties"]["forces"]}
    if values["forces"] is not None:
        shapes["forces"] = (atoms, 3)
    for name, shape in shapes.items():
        if np.shape(values[name]) != shape:
            return f"has {name} of shape {np.shape(values[name])}, not {shape}"
    return None


def _write_with_h5py(path: Path, chunks: Iterable[Frames], drop_last: bool) -> None:
    """The plain writer: a dataset at a time."""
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
            value = shaped(header["properties"][name][None])[0]
        datasets[f"properties/{name}"] = value
        datasets[f"property_weights/{name}"] = shaped(header["weights"][name][None])[0]
    for label, value, weight in frames.further_of(row):
        datasets[f"properties/{label.name}"] = value
        datasets[f"property_weights/{label.name}"] = weight
    if not frames.heads[row]:
        datasets["property_weights/head"] = 1.0
    return datasets
