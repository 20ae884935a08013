"""The tuned writer: HDF5's bytes, emitted with NumPy.

The file is an opening of fixed size, then blocks of frames, each after its texts, then the index of frame names.
A frame's groups and datasets lie together, so that a shuffled reader touches few pages. The only object that frames
share is the text "None": every other value can be edited in place without changing another frame.
"""

from array import array
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np

from shardmill.formats.frames import FURTHER_PROPERTIES, INTEGER, PROPERTIES, SCALAR, SHAPES, Frames
from shardmill.formats.further_labels import Label
from shardmill.formats.mace_hdf5 import structures as hdf5
from shardmill.formats.mace_hdf5.name_index import write_name_index
from shardmill.formats.mace_hdf5.names import BATCH, DROP_LAST, NONE
from shardmill.formats.mace_hdf5.objects import Compact, Group, Member, PerAtom, Region, text_heap
from shardmill.ragged import Array, offsets_of, positions_of

# A block ends with the frame that reaches either. It is then about 8 MB.
BLOCK_FRAMES, BLOCK_ATOMS = 2000, 1 << 16

_NONE_ADDRESS = hdf5.SUPERBLOCK_SIZE + hdf5.SMALLEST_COLLECTION
_ALL = slice(None)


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
    for form, rows in _by_form(slots, among):
        shape = SHAPES[form & ~INTEGER]
        values = slots["values"][rows, : int(np.prod(shape))].reshape(len(rows), *shape)
        yield Member(name, rows, Compact(values.astype("<i8" if form & INTEGER else "<f8", copy=False)))


def _by_form(slots: Array, among: Array) -> Iterator[tuple[int, Array]]:
    forms = slots["form"][among]
    for form in np.flatnonzero(np.bincount(forms)).tolist():
        yield form, among[forms == form]
