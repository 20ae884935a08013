"""Datasets and groups, each for all the frames of a block at once: stamp a template, then fill in what differs.

The work goes by name and form, not by frame, so any mixture of labels and sizes costs about the same.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from shardmill.formats.mace_hdf5 import structures as hdf5
from shardmill.ragged import Array, offsets_of, positions_of


class Region:
    """Bytes of the file from `start` on, zero until they are put."""

    def __init__(self, start: int, size: int) -> None:
        self.start = start
        self.data = np.zeros(size, np.uint8)

    def put(self, addresses: Array, values: Array | bytes) -> None:
        """A row of `values` at each address, or the same bytes at all of them."""
        if not len(addresses):
            return
        rows = np.frombuffer(values, np.uint8)[None] if isinstance(values, bytes) else np.ascontiguousarray(values)
        width = rows.nbytes // len(rows)
        # One item starts at every byte, so that NumPy copies each row whole.
        items = np.ndarray(len(self.data) - width + 1, f"V{width}", self.data, strides=(1,))
        items[addresses - self.start] = rows.reshape(-1).view(np.uint8).view(f"V{width}")


class Object(Protocol):
    """One object in each of some frames of a block."""

    @property
    def sizes(self) -> Array | int: ...

    def write(self, region: Region, addresses: Array) -> None: ...


class Compact:
    """A dataset of one shape, whose values lie within its header."""

    def __init__(self, values: Array) -> None:
        self.values = values
        self.header, self.values_at = hdf5.dataset(values.dtype, values.shape[1:], compact=True)
        self.sizes = len(self.header)

    def write(self, region: Region, addresses: Array) -> None:
        region.put(addresses, self.header)
        region.put(addresses + self.values_at, self.values)


class PerAtom:
    """A dataset with one row per atom, whose values follow its header."""

    def __init__(self, values: Array, atoms: Array) -> None:
        self.values, self.atoms = values, atoms.astype("<i8")
        self.header, self.extent_at = hdf5.dataset(values.dtype, (0, *values.shape[1:]), compact=False)
        self.row_size = values.itemsize * int(np.prod(values.shape[1:]))
        self.sizes = len(self.header) + aligned(self.atoms * self.row_size)

    def write(self, region: Region, addresses: Array) -> None:
        starts = addresses + len(self.header)
        extents = np.stack([np.where(self.atoms, starts, hdf5.UNDEFINED), self.atoms * self.row_size], axis=1)
        region.put(addresses, self.header)
        region.put(addresses + hdf5.FIRST_DIMENSION_AT, self.atoms)
        region.put(addresses + self.extent_at, extents)
        origins = np.repeat(starts - offsets_of(self.atoms)[:-1] * self.row_size, self.atoms)
        region.put(origins + np.arange(len(origins)) * self.row_size, self.values)


@dataclass(frozen=True)
class Member:
    """The frames in `rows` link `name` to an object each, or all to the one at an address."""

    name: str
    rows: Array | slice
    target: Object | int


class Group:
    """A group in every frame, followed by its members."""

    def __init__(self, count: int, members: list[Member]) -> None:
        self.members = members
        self.opening = hdf5.object_header(*hdf5.GROUP_MESSAGES)
        self.messages = np.full(count, len(hdf5.GROUP_MESSAGES), "<u2")
        self.header_sizes = np.full(count, len(self.opening))
        self.sizes = np.zeros(count, np.int64)
        for member in members:
            self.messages[member.rows] += 1
            self.header_sizes[member.rows] += len(hdf5.link(member.name)[0])
            if not isinstance(member.target, int):
                self.sizes[member.rows] += member.target.sizes
        self.sizes += self.header_sizes

    def write(self, region: Region, addresses: Array) -> None:
        region.put(addresses, self.opening)
        region.put(addresses + hdf5.MESSAGE_COUNT_AT, self.messages)
        region.put(addresses + hdf5.MESSAGES_SIZE_AT, (self.header_sizes - hdf5.HEADER_PREFIX_SIZE).astype("<u4"))
        next_link, next_object = addresses + len(self.opening), addresses + self.header_sizes
        for member in self.members:
            rows, target = member.rows, member.target
            link, address_at = hdf5.link(member.name, target if isinstance(target, int) else 0)
            region.put(next_link[rows], link)
            if not isinstance(target, int):
                region.put(next_link[rows] + address_at, next_object[rows])
                target.write(region, next_object[rows])
                next_object[rows] += target.sizes
            next_link[rows] += len(link)


def aligned(sizes: Array) -> Array:
    rounded: Array = (sizes + 7) & -8
    return rounded


# With a short config_type and no head, these fill the smallest collection, which a reader always loads whole.
TEXTS_PER_COLLECTION = 200


def text_heap(texts: Array, start: int) -> tuple[Region, Array]:
    """Global heap collections that hold an "S" array, and each text's reference to its own object in them."""
    lengths = np.strings.str_len(texts)
    offsets = offsets_of(hdf5.HEAP_OBJECT.itemsize + aligned(lengths))
    collection, rank = np.divmod(np.arange(len(texts)), TEXTS_PER_COLLECTION)
    bounds = np.append(offsets[:-1:TEXTS_PER_COLLECTION], offsets[-1])
    used = hdf5.COLLECTION.itemsize + np.diff(bounds)
    sizes = np.maximum(used + hdf5.HEAP_OBJECT.itemsize, hdf5.SMALLEST_COLLECTION)
    starts = start + offsets_of(sizes)[:-1]
    objects = (starts + hdf5.COLLECTION.itemsize - bounds[:-1])[collection] + offsets[:-1]

    region = Region(start, int(sizes.sum()))
    region.put(starts, _records(hdf5.COLLECTION, hdf5.COLLECTION_TAG, sizes))
    region.put(objects, _records(hdf5.HEAP_OBJECT, rank + 1, lengths))
    region.put(starts + used, _records(hdf5.HEAP_OBJECT, 0, sizes - used))
    characters = positions_of(np.arange(len(texts)) * texts.itemsize, lengths)
    region.data[positions_of(objects + hdf5.HEAP_OBJECT.itemsize - start, lengths)] = texts.view(np.uint8)[characters]
    return region, _records(hdf5.TEXT_REFERENCE, lengths, starts[collection], rank + 1)


def _records(dtype: np.dtype[np.void], *columns: Array | bytes | int) -> Array:
    records = np.zeros(np.shape(columns[-1]), dtype)
    for name, column in zip(dtype.names or (), columns, strict=True):
        records[name] = column
    return records
