"""A trie over code points, held in one open-addressed table of int64s.

A node packs, from the top: its parent's slot, its character, one plus the value of the string that ends
there (0 if none does), and whether it has children. A node is named by its slot; slot 0 is the root.
"""

from collections.abc import Mapping

import numpy as np

from shardmill.jit import inlined, kernel
from shardmill.ragged import Array, offsets_of
from shardmill.text.engines.intrinsics import prefetch
from shardmill.text.engines.pipeline import code_points

ROOT = 0

_BITS = 21
_MOST_SLOTS = 1 << _BITS
_VALUE_MASK = (1 << _BITS - 1) - 1
_NO_EDGE = -1


class TooLargeError(Exception):
    """The strings or their values do not fit a node's fields."""


def build_trie(values: Mapping[str, int]) -> Array:
    """Earlier strings are the quicker to find."""
    chars, offsets = code_points("".join(values)), offsets_of([len(string) for string in values])
    numbers = np.fromiter(values.values(), np.int64, len(values))
    nodes = np.zeros(min(_MOST_SLOTS, 4 << len(chars).bit_length()), np.int64)
    nodes[ROOT] = _NO_EDGE
    if numbers.max(initial=0) >= _VALUE_MASK or not _insert(nodes, chars, offsets, numbers):
        raise TooLargeError
    return nodes


@inlined
def _home(nodes: Array, parent: int, char: int) -> int:
    return (parent * 0x9E3779B1 + char * 0x85EBCA6B) >> 11 & len(nodes) - 1


@inlined
def prefetch_walk(nodes: Array, chars: Array, start: int, depth: int) -> None:
    """Request the nodes on a path, guessing that each is in its home slot. `chars` must be long enough."""
    slot = ROOT
    for position in range(start, start + depth):
        slot = _home(nodes, slot, chars[position])
        prefetch(nodes, 8 * slot)


@inlined
def _probe(nodes: Array, parent: int, char: int) -> int:
    """The slot that holds this edge, or the free one where it belongs."""
    edge, mask = parent << _BITS | char, len(nodes) - 1
    slot = _home(nodes, parent, char)
    while nodes[slot] >> _BITS != edge and nodes[slot]:
        slot = (slot + 1) & mask
    return slot


@inlined
def child(nodes: Array, parent: int, char: int) -> tuple[int, int]:
    """The child's slot and node. The node is 0 if there is no such child."""
    slot = _probe(nodes, parent, char)
    return slot, nodes[slot]


@inlined
def value_of(node: int) -> int:
    """The value of the string that ends at a node, or -1."""
    return (node >> 1 & _VALUE_MASK) - 1


@inlined
def has_children(node: int) -> bool:
    return node & 1 == 1


@kernel
def _insert(nodes: Array, chars: Array, offsets: Array, values: Array) -> bool:
    """False if the table gets too full. Every node has a value or a child, so none is 0."""
    count = 0
    for string in range(len(values)):
        parent = ROOT
        for position in range(offsets[string], offsets[string + 1]):
            slot = _probe(nodes, parent, chars[position])
            count += nodes[slot] == 0
            if 4 * count > 3 * len(nodes):
                return False
            is_last = position + 1 == offsets[string + 1]
            nodes[slot] |= (parent << _BITS | chars[position]) << _BITS
            nodes[slot] |= (values[string] + 1) << 1 if is_last else 1
            parent = slot
    return True
