"""The tuned writer: HDF5's bytes, emitted with NumPy.

The file is an opening of fixed size, then blocks of frames, each after its texts, then the index of frame names.
A frame's groups and datasets lie together, so that a shuffled reader touches few pages. The only object that frames
share is the text "None": every other value can be edited in place without changing another frame.
"""

from array import array
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Protocol

import numpy as np

from shardmill.formats.mace_hdf5 import structures as hdf5
from shardmill.formats.mace_hdf5.structures import BATCH, DROP_LAST, NONE, write_name_index
from shardmill.frames.batch import FURTHER_PROPERTIES, INTEGER, PROPERTIES, SCALAR, Frames, Label, shaped
from shardmill.ragged import Array, offsets_of, positions_of

# A block ends with the frame that reaches either. It is then about 8 MB.
BLOCK_FRAMES, BLOCK_ATOMS = 2000, 1 << 16

_NONE_ADDRESS = hdf5.SUPERBLOCK_SIZE + hdf5.SMALLEST_COLLECTION
_ALL = slice(None)


# Datasets and groups, each for all the frames of a block at once: stamp a template, then fill in what differs.
#
# The work goes by name and form, not by frame, so any mixture of labels and sizes costs about the same.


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


class BlockObject(Protocol):
    """One HDF5 object in each of some frames of a block."""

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
    target: BlockObject | int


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


def write_directly(path: Path, chunks: Iterable[Frames], drop_last: bool) -> None:
    addresses, absent = array("q"), 0
    with path.open("wb") as file:
        # Left as zeros until the end, so that an unfinished file is not HDF5 at all.
        file.write(bytes(len(_opening(drop_last, absent=0, tree=0, names=0, end=0))))
        for frames in _blocks(chunks):
            heap, texts = text_heap(np.stack([frames.config_types, frames.heads], axis=1).ravel(), file.tell())
            file.write(heap.data.data)
            kept_texts = _write_kept_texts(file, frames)
            group = _frame_group(frames, config_types=texts[0::2], heads=texts[1::2], kept_texts=kept_texts)
            region = Region(file.tell(), int(group.sizes.sum()))
            starts = region.start + offsets_of(group.sizes)[:-1]
            group.write(region, starts)
            file.write(region.data.data)
            addresses.frombytes(starts.tobytes())
            absent += sum(int(np.count_nonzero(~frames.has(name))) for name in PROPERTIES if name != "head")
        tree, names = write_name_index(file, np.frombuffer(addresses, np.int64))
        end = file.tell()
        file.seek(0)
        file.write(_opening(drop_last, absent=absent, tree=tree, names=names, end=end))


def _opening(drop_last: bool, absent: int, tree: int, names: int, end: int) -> bytes:
    """The superblock, the text "None" with its count of links, the batch's header, and the root's."""
    heap, text = text_heap(np.array([NONE.encode()]), hdf5.SUPERBLOCK_SIZE)
    header, at = hdf5.dataset(text.dtype, (), compact=True, references=absent)
    none = header[:at] + text.tobytes() + header[at + text.nbytes :]
    batch, batch_address = hdf5.object_header(hdf5.symbol_table(tree, names)), _NONE_ADDRESS + len(none)
    link, _ = hdf5.link(BATCH, batch_address)
    root = hdf5.object_header(*hdf5.GROUP_MESSAGES, link, hdf5.flag_attribute(DROP_LAST, drop_last))
    return hdf5.superblock(batch_address + len(batch), end) + heap.data.tobytes() + none + batch + root


def _blocks(chunks: Iterable[Frames]) -> Iterator[Frames]:
    """The same frames, cut at places that depend on the frames alone."""
    parts: list[Frames] = []
    frames = atoms = 0
    for chunk in chunks:
        start = 0
        while start < len(chunk):
            filled = int(np.searchsorted(chunk.offsets, chunk.offsets[start] + BLOCK_ATOMS - atoms))
            stop = min(len(chunk), start + BLOCK_FRAMES - frames, filled)
            parts.append(chunk.take(np.arange(start, stop)))
            frames, atoms, start = frames + stop - start, atoms + len(parts[-1].numbers), stop
            if frames == BLOCK_FRAMES or atoms >= BLOCK_ATOMS:
                yield parts[0] if len(parts) == 1 else Frames.concatenate(parts)
                parts, frames, atoms = [], 0, 0
        # Otherwise it would stay in memory while the next one is made.
        del chunk
    if parts:
        yield Frames.concatenate(parts)


def _write_kept_texts(file: BinaryIO, frames: Frames) -> dict[Label, Array]:
    """Returns the references to them, for the frames that have each label."""
    references = {}
    for label, (present, _, values) in frames.further.items():
        if label.kind == "text":
            heap, references[label] = text_heap(values[present], file.tell())
            file.write(heap.data.data)
    return references


def _frame_group(frames: Frames, config_types: Array, heads: Array, kept_texts: dict[Label, Array]) -> Group:
    headers = frames.headers
    properties = [Member("head", _ALL, Compact(heads))]
    weights: list[Member] = []
    for name in PROPERTIES + FURTHER_PROPERTIES:
        present, weight = frames.has(name), headers["weights"][name]
        if name == "head":
            weight = weight.copy()
            weight[~present] = SCALAR, 1.0
        else:
            properties += _property(frames, name, np.flatnonzero(present))
            if name in PROPERTIES and not present.all():
                properties.append(Member(name, np.flatnonzero(~present), _NONE_ADDRESS))
        weights += _values(name, weight, np.flatnonzero(present | (name in PROPERTIES)))
    for label, further in frames.further.items():
        rows = np.flatnonzero(further.present)
        if label.per_atom:
            atoms = headers["atoms"][rows]
            values = further.values.take(positions_of(frames.offsets[rows], atoms), axis=0)
            properties.append(Member(label.name, rows, PerAtom(values, atoms)))
        else:
            properties.append(Member(label.name, rows, Compact(kept_texts.get(label, further.values[rows]))))
        weights.append(Member(label.name, rows, Compact(further.weights[rows])))
    members = [
        Member("atomic_numbers", _ALL, PerAtom(frames.numbers.astype("<i8"), headers["atoms"])),
        Member("positions", _ALL, PerAtom(frames.positions, headers["atoms"])),
        *(Member(name, _ALL, Compact(headers[name])) for name in ("cell", "pbc", "weight")),
        Member("config_type", _ALL, Compact(config_types)),
        Member("properties", _ALL, Group(len(frames), properties)),
        Member("property_weights", _ALL, Group(len(frames), weights)),
    ]
    return Group(len(frames), members)


def _property(frames: Frames, name: str, among: Array) -> Iterator[Member]:
    slots = frames.headers["properties"][name]
    if name not in ("forces", "charges"):
        yield from _values(name, slots, among)
        return
    for form, rows in _by_form(slots, among):
        values, atoms = getattr(frames, name), frames.headers["atoms"][rows]
        if len(rows) < len(frames):
            values = values.take(positions_of(frames.offsets[rows], atoms), axis=0)
        yield Member(name, rows, PerAtom(values.astype("<i4" if form & INTEGER else "<f8", copy=False), atoms))


def _values(name: str, slots: Array, among: Array) -> Iterator[Member]:
    for _, rows in _by_form(slots, among):
        yield Member(name, rows, Compact(shaped(slots[rows])))


def _by_form(slots: Array, among: Array) -> Iterator[tuple[int, Array]]:
    forms = slots["form"][among]
    for form in np.flatnonzero(np.bincount(forms)).tolist():
        yield form, among[forms == form]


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
