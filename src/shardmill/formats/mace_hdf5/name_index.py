"""The index of the one large group: its names in a local heap, and a B-tree over them, built from the leaves up."""

from collections.abc import Iterator
from typing import BinaryIO

import numpy as np

from shardmill.formats.mace_hdf5 import structures as hdf5
from shardmill.formats.mace_hdf5.names import FRAME_PREFIX
from shardmill.ragged import Array

# The heap's bytes before the first name. Those to spare let a few frames be added without moving it.
_RESERVED = 128
_NAMES_PER_WRITE, _NODES_PER_WRITE = 1 << 15, 1 << 12


def write_name_index(file: BinaryIO, addresses: Array) -> tuple[int, int]:
    """Index frame `j` at `addresses[j]`. Gives the addresses of the tree's root and of the heap."""
    count = len(addresses)
    name_size = (len(f"{FRAME_PREFIX}{count}") + 8) & -8
    heap = file.tell()
    file.write(hdf5.local_heap(heap, _RESERVED, count * name_size))
    for start in range(0, count, _NAMES_PER_WRITE):
        numbers = np.arange(start, min(start + _NAMES_PER_WRITE, count)).astype("S")
        file.write(np.strings.add(FRAME_PREFIX.encode(), numbers).astype(f"S{name_size}").tobytes())

    order = _in_text_order(count)
    bounds = _shared_evenly(count, 2 * hdf5.LEAF_K) if count else np.zeros(1, np.int64)
    children = file.tell() + np.arange(len(bounds) - 1) * hdf5.SYMBOL_NODE.itemsize
    for _, nodes, filled, items in _nodes(hdf5.SYMBOL_NODE, hdf5.SYMBOL_TAG, bounds):
        nodes["slots"]["name"][filled] = _RESERVED + order[items] * name_size
        nodes["slots"]["address"][filled] = addresses[order[items]]
        file.write(nodes.tobytes())

    # Child i holds the names above keys[i], up to keys[i + 1]. Offset 0 is the empty name, which is below all.
    keys = np.append(0, _RESERVED + order[bounds[1:] - 1] * name_size)
    level = 0
    while level == 0 or len(children) > 1:
        children, keys = _write_level(file, level, children, keys)
        level += 1
    return int(children[0]), heap


def _write_level(file: BinaryIO, level: int, children: Array, keys: Array) -> tuple[Array, Array]:
    bounds = _shared_evenly(len(children), 2 * hdf5.INTERNAL_K)
    addresses = file.tell() + np.arange(len(bounds) - 1) * hdf5.TREE_NODE.itemsize
    left, right = np.append(hdf5.UNDEFINED, addresses[:-1]), np.append(addresses[1:], hdf5.UNDEFINED)
    for part, nodes, filled, items in _nodes(hdf5.TREE_NODE, hdf5.TREE_TAG, bounds):
        nodes["level"], nodes["left"], nodes["right"] = level, left[part], right[part]
        nodes["below"] = keys[bounds[part]]
        nodes["slots"]["child"][filled] = children[items]
        nodes["slots"]["greatest"][filled] = keys[1:][items]
        file.write(nodes.tobytes())
    return addresses, keys[bounds]


def _nodes(dtype: np.dtype[np.void], tag: bytes, bounds: Array) -> Iterator[tuple[slice, Array, Array, slice]]:
    """A level in parts: which nodes, their blank records, the slots to fill, and the items that go in those."""
    for start in range(0, len(bounds) - 1, _NODES_PER_WRITE):
        stop = min(start + _NODES_PER_WRITE, len(bounds) - 1)
        nodes = np.zeros(stop - start, dtype)
        nodes["tag"], nodes["used"] = tag, np.diff(bounds[start : stop + 1])
        filled = np.arange(dtype["slots"].shape[0]) < nodes["used"][:, None]
        yield slice(start, stop), nodes, filled, slice(bounds[start], bounds[stop])


def _shared_evenly(items: int, capacity: int) -> Array:
    """Bounds of the fewest nodes that hold the items. The format wants each at least half full, unless it is alone."""
    nodes = max(1, -(-items // capacity))
    return np.arange(nodes + 1) * items // nodes


def _in_text_order(count: int) -> Array:
    """0, 1, 10, 100, 11, 2: numbers padded with zeros on the right sort as text, and ties keep the shorter first."""
    padded = np.arange(count)
    for digits in range(1, len(str(count))):
        padded[: 10**digits] *= 10
    return padded.argsort(kind="stable")
