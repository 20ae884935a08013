"""The HDF5 structures that a shard is made of. Sections are those of the HDF5 File Format Specification, version 3.0.

Addresses and lengths are 8 bytes. A structure that recurs is a template, with zeros where its copies differ.
"""

import struct
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np

from shardmill.ragged import Array

UNDEFINED = -1  # as an address: all ones


def _padded(data: bytes) -> bytes:
    return data + bytes(-len(data) % 8)


# III.C: the entry of one link. Cache type 0, so that the object's header is the only authority.
ENTRY = np.dtype([("name", "<i8"), ("address", "<i8"), ("cache", "V24")])

# II.A: twice each K is a node's capacity. These are the library's defaults, as they also bind groups added later.
LEAF_K, INTERNAL_K = 4, 16
SUPERBLOCK_SIZE = 96


def superblock(root: int, end: int) -> bytes:
    versions_and_sizes = bytes([0, 0, 0, 0, 0, 8, 8, 0])
    fields = struct.pack("<HH4x4q", LEAF_K, INTERNAL_K, 0, UNDEFINED, end, UNDEFINED)
    return b"\x89HDF\r\n\x1a\n" + versions_and_sizes + fields + struct.pack("<qq24x", 0, root)


# III.A.1: a node of a group's B-tree. Each child comes with the heap offset of the greatest name below it.
_BRANCHES = np.dtype(([("child", "<i8"), ("greatest", "<i8")], (2 * INTERNAL_K,)))
_SIBLINGS = [("left", "<i8"), ("right", "<i8")]
TREE_NODE = np.dtype(
    [("tag", "S5"), ("level", "u1"), ("used", "<u2"), *_SIBLINGS, ("below", "<i8"), ("slots", _BRANCHES)]
)
TREE_TAG = b"TREE\0"

# III.B: what the lowest nodes point to.
SYMBOL_NODE = np.dtype([("tag", "S6"), ("used", "<u2"), ("slots", ENTRY, (2 * LEAF_K,))])
SYMBOL_TAG = b"SNOD\1\0"

LOCAL_HEAP_HEADER_SIZE = 32


def local_heap(address: int, reserved: int, names_size: int) -> bytes:
    """III.D: all that precedes the names. Of `reserved` bytes, 8 are the empty name and the rest one free block."""
    header = b"HEAP" + struct.pack("<4x3q", reserved + names_size, 8, address + LOCAL_HEAP_HEADER_SIZE)
    return header + struct.pack("<8xqq", 1, reserved - 8).ljust(reserved, b"\0")


# III.E: a collection of texts. Its objects count from 1, and object 0 is the free space that ends it.
COLLECTION = np.dtype([("tag", "S8"), ("size", "<i8")])
COLLECTION_TAG = b"GCOL\1"
SMALLEST_COLLECTION = 4096
HEAP_OBJECT = np.dtype([("index", "<u8"), ("size", "<i8")])
# The value of a text dataset: its length, and its heap ID.
TEXT_REFERENCE = np.dtype([("length", "<u4"), ("collection", "<i8"), ("index", "<u4")])

# IV.A.1.a
HEADER_PREFIX_SIZE, MESSAGE_COUNT_AT, MESSAGES_SIZE_AT = 16, 2, 8


def object_header(*messages: bytes, references: int = 1) -> bytes:
    body = b"".join(messages)
    return struct.pack("<BxHII4x", 1, len(messages), references, len(body)) + body


def _message(kind: int, data: bytes) -> bytes:
    return struct.pack("<HH4x", kind, len(_padded(data))) + _padded(data)


# IV.A.2.d: the datatypes that h5py chooses for these values.
def _integer(size: int, signed: bool = True) -> bytes:
    return struct.pack("<BB2xIHH", 0x10, 8 * signed, size, 0, 8 * size)


DATATYPES = {
    np.dtype("<i4"): _integer(4),
    np.dtype("<i8"): _integer(8),
    np.dtype("<f8"): struct.pack("<BBBxIHH4BI", 0x11, 0x20, 63, 8, 0, 64, 52, 11, 0, 52, 1023),
    np.dtype("?"): struct.pack("<BHxI", 0x18, 2, 1) + _integer(1) + _padded(b"FALSE") + _padded(b"TRUE") + b"\0\1",
    TEXT_REFERENCE: struct.pack("<BBBxI", 0x19, 1, 1, TEXT_REFERENCE.itemsize) + _integer(1, signed=False),
}

# In a dataset's header, after the prefix and the dataspace message's own 16 bytes.
FIRST_DIMENSION_AT = HEADER_PREFIX_SIZE + 16


def _dataspace(shape: tuple[int, ...]) -> bytes:
    """IV.A.2.b"""
    return struct.pack(f"<BB6x{len(shape)}q", 1, len(shape), *shape)


def dataset(dtype: np.dtype, shape: tuple[int, ...], compact: bool, references: int = 1) -> tuple[bytes, int]:
    """The header, and where in it the values go if it is compact, or else their address and size."""
    size = dtype.itemsize * int(np.prod(shape))
    # IV.A.2.i: version 3, and the class.
    start, rest = (struct.pack("<BBH", 3, 0, size), bytes(size)) if compact else (bytes([3, 1]), bytes(16))
    # IV.A.2.f: the default fill value. Compact storage can only be allocated early.
    fill = struct.pack("<4BI", 2, 1 if compact else 2, 2, 1, 0)
    messages = _message(1, _dataspace(shape)), _message(3, DATATYPES[dtype]), _message(5, fill)
    header = object_header(*messages, _message(8, start + rest), references=references)
    return header, len(header) - len(_padded(start + rest)) + len(start)


# IV.A.2.c and IV.A.2.k: they open a group whose links are messages in its own header.
GROUP_MESSAGES = _message(2, struct.pack("<2xqq", UNDEFINED, UNDEFINED)), _message(10, bytes(2))


def link(name: str, address: int = 0) -> tuple[bytes, int]:
    """IV.A.2.g: a hard link, and where in it the address is."""
    start = bytes([1, 0, len(name)]) + name.encode("ascii")
    return _message(6, start + struct.pack("<q", address)), 8 + len(start)


def flag_attribute(name: str, value: bool) -> bytes:
    """IV.A.2.m"""
    parts = name.encode("ascii") + b"\0", DATATYPES[np.dtype("?")], _dataspace(())
    return _message(12, struct.pack("<Bx3H", 1, *map(len, parts)) + b"".join(map(_padded, parts)) + bytes([value]))


def symbol_table(tree: int, heap: int) -> bytes:
    """The Symbol Table message, which makes a group of a B-tree and a local heap."""
    return _message(17, struct.pack("<qq", tree, heap))


# What MACE calls the parts of a shard.
BATCH = "config_batch_0"
FRAME_PREFIX = "config_"
DROP_LAST = "drop_last"
# The text that stands in for an absent property.
NONE = "None"


# The heap's bytes before the first name. Those to spare let a few frames be added without moving it.
_RESERVED = 128
_NAMES_PER_WRITE, _NODES_PER_WRITE = 1 << 15, 1 << 12


def write_name_index(file: BinaryIO, addresses: Array) -> tuple[int, int]:
    """Index frame `j` at `addresses[j]`. Gives the addresses of the tree's root and of the heap.

    The frames' names are in a local heap, with a B-tree over them that is built from the leaves up.
    """
    count = len(addresses)
    name_size = (len(f"{FRAME_PREFIX}{count}") + 8) & -8
    heap = file.tell()
    file.write(local_heap(heap, _RESERVED, count * name_size))
    for start in range(0, count, _NAMES_PER_WRITE):
        numbers = np.arange(start, min(start + _NAMES_PER_WRITE, count)).astype("S")
        file.write(np.strings.add(FRAME_PREFIX.encode(), numbers).astype(f"S{name_size}").tobytes())

    order = _in_text_order(count)
    bounds = _shared_evenly(count, 2 * LEAF_K) if count else np.zeros(1, np.int64)
    children = file.tell() + np.arange(len(bounds) - 1) * SYMBOL_NODE.itemsize
    for _, nodes, filled, items in _nodes(SYMBOL_NODE, SYMBOL_TAG, bounds):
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
    bounds = _shared_evenly(len(children), 2 * INTERNAL_K)
    addresses = file.tell() + np.arange(len(bounds) - 1) * TREE_NODE.itemsize
    left, right = np.append(UNDEFINED, addresses[:-1]), np.append(addresses[1:], UNDEFINED)
    for part, nodes, filled, items in _nodes(TREE_NODE, TREE_TAG, bounds):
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
