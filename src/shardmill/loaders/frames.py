"""Frames from an output in any format, and batches of them with their atoms laid end to end."""

import weakref
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset

from shardmill.errors import InputError
from shardmill.formats.frame_sets import format_of, open_frames
from shardmill.formats.frames.base import FrameFormat
from shardmill.frames.batch import FROM_VOIGT
from shardmill.loaders.outputs import Stamped, published
from shardmill.options.keywords import Location
from shardmill.outputs.locating import data_sets
from shardmill.ragged import Array, offsets_of
from shardmill.storage import files

Frame = dict[str, Any]

# Well under the usual limits on a process's open files.
MOST_OPEN_SHARDS = 64
# -1 stands for the number of atoms.
_LABEL_SHAPES = {
    "energy": (),
    "forces": (-1, 3),
    "stress": (3, 3),
    "virials": (3, 3),
    "dipole": (3,),
    "charges": (-1,),
    "polarizability": (3, 3),
    "total_charge": (),
    "total_spin": (),
}
_WEIGHED_BY_COMPONENT = ("dipole", "polarizability")


class _OpenShards:
    """The shards that this process used last. A pickled copy starts with none."""

    def __init__(self) -> None:
        self._files: OrderedDict[str, FrameFormat] = OrderedDict()
        # HDF5 would close a remote file through Python after Python has ended, and crash.
        weakref.finalize(self, _close_down_to, self._files, 0)

    def __reduce__(self) -> tuple[type["_OpenShards"], tuple[()]]:
        return type(self), ()

    def get(self, shard: Stamped, name: str) -> FrameFormat:
        if shard.url not in self._files:
            shard.check()
            _close_down_to(self._files, MOST_OPEN_SHARDS - 1)
            self._files[shard.url] = open_frames(shard.url, name)
        self._files.move_to_end(shard.url)
        return self._files[shard.url]


def _close_down_to(shards: OrderedDict[str, FrameFormat], most: int) -> None:
    while len(shards) > most:
        shards.popitem(last=False)[1].close()


class AtomFrames(Dataset[Frame]):
    """The frames of `train`, `val`, `test` or `test/TYPE`, in the order of the shards, as `ShardFile` gives them."""

    def __init__(self, output: Location, split: str = "train") -> None:
        prefix, self._names = _shard_names(output, "val" if split == "valid" else split)
        self._shards = [Stamped(prefix + name) for name in self._names]
        self._offsets = offsets_of(np.array([_frames_in(prefix + name, name) for name in self._names]))
        self._open = _OpenShards()

    def __len__(self) -> int:
        return int(self._offsets[-1])

    def __getitem__(self, index: int) -> Frame:
        index = range(len(self))[index]
        number = int(self._offsets.searchsorted(index, "right")) - 1
        return self._open.get(self._shards[number], self._names[number])[index - int(self._offsets[number])]


def _shard_names(output: Location, split: str) -> tuple[str, list[str]]:
    prefix, record = published(output)
    names = record["files"] if record else [f"{split}/{name}" for name in files.list_files(prefix + split)]
    formats = {name: kind for name in names if (kind := format_of(name))}
    # On a store, a format without an index would first be downloaded whole.
    quick = [name for name, kind in formats.items() if kind.is_quick_to_read and files.is_local(prefix)]
    for sets in data_sets(quick), data_sets(formats):
        if shards := [name for each in sets if f"{each}/".startswith(f"{split}/") for name in sets[each]]:
            return prefix, shards
    remedy = f"The splits are {', '.join(sets)}." if sets else "Give the --h5_prefix of an atoms run."
    raise InputError(f"{prefix}{split} has no frames. {remedy}")


def _frames_in(url: str, name: str) -> int:
    shard = open_frames(url, name)
    try:
        return len(shard)
    except (OSError, KeyError) as error:
        raise InputError(f"{url}: not a readable MACE shard: {error}. Write it again.") from None
    finally:
        shard.close()


@dataclass(frozen=True)
class FrameCollator:
    """Every batch has every label. Where a frame lacks one, the value and its `_weight` are zero."""

    dtype: torch.dtype = torch.float64

    def __call__(self, frames: Sequence[Frame]) -> dict[str, Any]:
        sizes = np.array([len(frame["atomic_numbers"]) for frame in frames])
        real = {
            "positions": np.concatenate([frame["positions"] for frame in frames]),
            "cell": np.stack([frame["cell"] for frame in frames]),
            "weight": np.stack([frame["weight"] for frame in frames]),
        }
        for name, shape in _LABEL_SHAPES.items():
            values, weights = zip(*(_label(frame, name) for frame in frames), strict=True)
            real[name] = np.concatenate(values) if -1 in shape else np.stack(values)
            real[f"{name}_weight"] = np.stack(weights)
        return {
            "atomic_numbers": torch.tensor(np.concatenate([frame["atomic_numbers"] for frame in frames])).long(),
            "batch": torch.arange(len(frames)).repeat_interleave(torch.tensor(sizes)),
            "ptr": torch.tensor(offsets_of(sizes)),
            "pbc": torch.tensor(np.stack([frame["pbc"] for frame in frames])),
            **{name: torch.tensor(values, dtype=self.dtype) for name, values in real.items()},
            "config_type": [frame["config_type"] for frame in frames],
            "head": [frame["properties"].get("head") for frame in frames],
        }


def _label(frame: Frame, name: str) -> tuple[Array, Array]:
    shape = tuple(len(frame["atomic_numbers"]) if size == -1 else size for size in _LABEL_SHAPES[name])
    weight_shape = shape if name in _WEIGHED_BY_COMPONENT else ()
    if (value := frame["properties"].get(name)) is None:
        return np.zeros(shape), np.zeros(weight_shape)
    weight = frame["property_weights"][name]
    return _shaped(value, shape), _shaped(weight, weight_shape) if np.ndim(weight) else np.full(weight_shape, weight)


def _shaped(value: Any, shape: tuple[int, ...]) -> Array:
    values = np.asarray(value, float)
    return values[FROM_VOIGT] if values.shape == (6,) and shape == (3, 3) else values.reshape(shape)
