"""What is measured of every frame while it is parsed, and those measures over all shards."""

from collections.abc import Callable, Collection, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Self, TypeVar

import numpy as np
from ase.data import chemical_symbols

from shardmill.frames.batch import HEADER, Frames
from shardmill.frames.geometry import Geometry, state_hashes, structure_hashes
from shardmill.frames.neighbours import overlaps
from shardmill.options.common import Engine
from shardmill.ragged import Array, offsets_of, positions_of
from shardmill.steps.base import Columns, Step
from shardmill.storage import files
from shardmill.storage.cache import Receipt

Result = TypeVar("Result")

SAMPLE_SIZE = 8192
# One read takes in gaps of up to this many atoms.
_LARGEST_GAP = 4096


def common_measures(frames: Frames, engine: Engine) -> Columns:
    """What several steps or the split need. NaN stands for an absent label.

    `compositions` has a column for each of `elements`, which alone has no row per frame. A verdict can also read
    `config_types`, `heads` and `unconverged`, and that of a filter `number_in_file`.
    """
    # An array without a column could not be read back.
    elements, counts = frames.compositions if len(frames) else (np.zeros(1, int), np.zeros((0, 1), int))
    # A free atom lies several eV above any bound one, and is meant to.
    is_bound = (frames.atoms > 1) | frames.headers["pbc"].any(axis=1)
    largest_squares = np.maximum.reduceat(frames.force_squares, frames.offsets[:-1])
    hashes, geometry = structure_hashes(frames), Geometry.of(frames.headers, frames.numbers, frames.positions)
    return {
        "atoms": frames.atoms,
        "elements": elements,
        "compositions": counts.astype(np.min_scalar_type(counts.max(initial=0))),
        "energy_per_atom": np.where(frames.has("energy") & is_bound, frames.energies / frames.atoms, np.nan),
        "largest_force": np.where(frames.has("forces"), np.sqrt(largest_squares), np.nan),
        "overlap": overlaps(frames, engine),
        "hashes": hashes[:, 0],
        "identities": hashes,
        "states": state_hashes(frames),
        "sketches": geometry.sketches(),
        "steps": geometry.steps(),
    }


class LazyColumns(dict[str, Array]):
    """The columns that are stored under `names`, each read at first use."""

    def __init__(self, load: Callable[[str], Array], names: Collection[str] = ()) -> None:
        self._load, self._names = load, names

    def __missing__(self, name: str) -> Array:
        self[name] = self._load(name)
        return self[name]

    def of_step(self, step: Step) -> Columns:
        """Its own measures, which are stored as `STEP/NAME`, and the common ones."""
        columns, prefix = LazyColumns(self.__getitem__), f"{step.name}/"
        # A verdict takes the number of frames from the first column.
        columns["atoms"] = self["atoms"]
        columns.update({name.removeprefix(prefix): self[name] for name in self._names if name.startswith(prefix)})
        return columns


def columns_of(shard: Receipt[Any]) -> LazyColumns:
    return LazyColumns(shard.__getitem__, shard.blobs)


def column_of(shards: Sequence[Receipt[Any]], name: str) -> Array:
    return np.concatenate(files.in_threads(lambda shard: shard[name], shards))


def input_places(shards: Sequence[Receipt[Any]]) -> Array:
    """Each frame's place in the whole input, with the broken ones counted."""
    starts = offsets_of([sum(shard.facts["piece_frames"]) for shard in shards])[:-1]
    places: Array = column_of(shards, "ordinals") + np.repeat(starts, [shard.facts["frames"] for shard in shards])
    return places


def sample_of(frames: Array, size: int = SAMPLE_SIZE) -> Array:
    """The same frames, however they are sharded."""
    return np.sort(np.random.default_rng(0).choice(frames, min(len(frames), size), replace=False))


class AllFrames:
    """The parsed shards as one table. `file_sizes` counts the frames of each file, broken ones too."""

    def __init__(self, shards: Sequence[Receipt[Any]], file_sizes: list[int]) -> None:
        self.shards = shards
        # The number of each shard's first frame, and then the total.
        self.firsts: list[int] = offsets_of([shard.facts["frames"] for shard in shards]).tolist()
        self.atoms, self.input_places, self._file_starts = self["atoms"], input_places(shards), offsets_of(file_sizes)
        self.file_numbers = np.searchsorted(self._file_starts[1:], self.input_places, side="right")

    def __getitem__(self, name: str) -> Array:
        return column_of(self.shards, name)

    def with_measures(self, measured: Sequence[Receipt]) -> Self:
        """`measured` has further columns for each shard, or is empty."""
        frames = copy(self)
        if measured:
            frames.shards = [
                replace(shard, blobs=shard.blobs | more.blobs)
                for shard, more in zip(self.shards, measured, strict=True)
            ]
        return frames

    def by_shard(self, work: Callable[[LazyColumns, slice], Result]) -> list[Result]:
        """`work` gets each shard's columns, and the numbers of its frames."""

        def of_shard(number: int) -> Result:
            frames = slice(*self.firsts[number : number + 2])
            columns = columns_of(self.shards[number])
            columns["number_in_file"] = 1 + self.input_places[frames] - self._file_starts[self.file_numbers[frames]]
            return work(columns, frames)

        return files.in_threads(of_shard, range(len(self.shards)))

    def take(self, frames: Array) -> LazyColumns:
        """The columns of a few frames, which are in order. Their `compositions` have every element."""
        by_shard = zip(
            self.shards, np.split(frames, np.searchsorted(frames, self.firsts[1:-1])), self.firsts, strict=False
        )
        parts = [(shard, numbers - first) for shard, numbers, first in by_shard]
        parts = [(shard, rows) for shard, rows in parts if len(rows)] or parts[:1]

        def read(name: str, part: tuple[Receipt[Any], Array]) -> Array:
            shard, rows = part
            values: Array = shard[name][rows]
            if name != "compositions":
                return values
            counts = np.zeros((len(rows), len(chemical_symbols)), values.dtype)
            counts[:, shard["elements"]] = values
            return counts

        columns = LazyColumns(
            lambda name: np.concatenate(files.in_threads(partial(read, name), parts)), parts[0][0].blobs
        )
        columns["elements"] = np.arange(len(chemical_symbols))
        return columns

    def atoms_of(self, frames: Array, *names: str) -> list[Array]:
        """The headers of some frames, which are in order, and then these columns of their atoms."""
        shards = np.searchsorted(self.firsts, frames, side="right") - 1
        is_apart = (np.diff(shards) > 0) | (np.diff(self._offsets[frames]) > _LARGEST_GAP)

        def read(places: Array) -> list[Array]:
            wanted, number = frames[places], shards[places[0]]
            blobs, first = self.shards[number].blobs, self.firsts[number]
            starts = self._offsets[wanted] - self._offsets[first]
            atoms = positions_of(starts - starts[0], self.atoms[wanted])
            headers = blobs["headers"].array(int(wanted[0] - first), int(wanted[-1] - first + 1))[wanted - wanted[0]]
            span = int(starts[0]), int(starts[0] + atoms[-1] + 1)
            return [headers, *(blobs[name].array(*span)[atoms] for name in names)]

        parts = files.in_threads(read, np.split(np.arange(len(frames)), np.flatnonzero(is_apart) + 1))
        headers, *columns = map(np.concatenate, zip(*parts, strict=True))
        return [headers.view(HEADER), *columns]

    @cached_property
    def _offsets(self) -> Array:
        return offsets_of(self.atoms)
