"""The kernel that finds the wanted values in comment lines, and two that gather values as text."""

import numpy as np

from shardmill.jit import kernel
from shardmill.ragged import Array
from shardmill.readers.frames.keys import MAX_LISTED_KEYS, MAX_LISTED_LENGTH

# Twice as many keys as are listed are remembered, in a table that stays half empty.
_REMEMBERED = 2 * MAX_LISTED_KEYS
_SLOTS = 2 * _REMEMBERED
_PLAIN, _SPACE, _EQUALS, _OPENER, _ESCAPE, _MAYBE_SPACE, _CONTROL, _LINE_END = range(8)
_BRACKET, _EQUALS_SIGN = b"[="


def _byte_tables() -> tuple[Array, Array, Array]:
    classes, closers = np.zeros((2, 256), np.uint8)
    classes[:32] = _CONTROL
    # Every whitespace character beyond ASCII begins with one of these.
    classes[list(b"\xc2\xe1\xe2\xe3")] = _MAYBE_SPACE
    for members, kind in ((b" \t\r", _SPACE), (b"=", _EQUALS), (b"\"'{[", _OPENER), (b"\\", _ESCAPE)):
        classes[list(members)] = kind
    classes[ord("\n")] = _LINE_END
    closers[list(b"\"'{[")] = list(b"\"'}]")
    return classes, closers, np.frombuffer(bytes(range(256)).lower(), np.uint8).copy()


_CLASSES, _CLOSERS, _LOWER = _byte_tables()


def new_key_memory() -> Array:
    """Hashes of the keys met so far, and at the end their number."""
    return np.zeros(_SLOTS + 1, np.int64)


@kernel
def _is_new(memory: Array, hashed: int) -> bool:
    slot = (hashed >> 20) % _SLOTS
    while memory[slot] != 0 and memory[slot] != hashed:
        slot = (slot + 1) % _SLOTS
    if memory[slot] == hashed or memory[_SLOTS] == _REMEMBERED:
        return False
    memory[slot] = hashed
    memory[_SLOTS] += 1
    return True


@kernel
def _scan_value(data: Array, at: int) -> tuple[int, int]:
    """Where a value ends, or -1, and its margin: 0 if bare, 1 if quoted whole, -1 if it needs rewriting."""
    start, margin, filled = at, 0, False
    while True:
        kind = _CLASSES[data[at]]
        if kind in (_PLAIN, _EQUALS):
            filled, margin = kind == _PLAIN, -1 if margin else 0
        elif kind == _ESCAPE and _CLASSES[data[at + 1]] < _MAYBE_SPACE:
            at, filled, margin = at + 1, True, -1
        elif kind == _OPENER:
            opener, margin = data[at], 1 if at == start else -1
            at += 1
            while data[at] != _CLOSERS[opener]:
                if _CLASSES[data[at]] == _ESCAPE:
                    at, margin = at + 1, -1
                if _CLASSES[data[at]] >= _CONTROL or (opener == _BRACKET and data[at] == _BRACKET):
                    return -1, 0
                at, filled = at + 1, True
        else:
            # Whether an empty value takes the next word is for `split_header` to say.
            return (at if filled and kind in (_SPACE, _LINE_END) else -1), margin
        at += 1


@kernel
def _inner_pairs(data: Array, start: int, stop: int, wanted: Array, ends: Array) -> tuple[bool, bool]:
    """Whether a value has an `=` somewhere after a space, and whether it has one right after a wanted key."""
    after_space = after_key = False
    for at in range(start, stop):
        if data[at] != _EQUALS_SIGN:
            continue
        before = at - 1
        while before >= start and data[before] != _EQUALS_SIGN:
            after_space |= _CLASSES[data[before]] in (_SPACE, _MAYBE_SPACE)
            before -= 1
        for role in range(len(ends) - 1):
            length, matched = ends[role + 1] - ends[role], 0
            while matched < length <= at - start and data[at - length + matched] == wanted[ends[role] + matched]:
                matched += 1
            after_key |= matched == length
    return after_space, after_key


@kernel
def find_values(
    data: Array,
    starts: Array,
    wanted: Array,
    ends: Array,
    memory: Array,
    sure: Array,
    has_new_keys: Array,
    spans: Array,
) -> None:
    """Set `spans[role, frame]` to the value of the key `wanted[ends[role]:ends[role + 1]]`, or clear `sure`.

    No scan passes the line's LF. A line stays sure only if it is plain words and `key=value` pairs
    with no empty part, where `split_header` neither joins nor drops anything, and each wanted
    value is one run of the line's bytes. Among equal keys the choice is that of `KeyFinder`.
    """
    roles = len(ends) - 1
    is_exact = np.zeros(roles, np.bool_)
    for frame in range(len(starts)):
        at = starts[frame]
        is_exact[:] = False
        while sure[frame]:
            while _CLASSES[data[at]] == _SPACE:
                at += 1
            key, hashed = at, 1
            while _CLASSES[data[at]] == _PLAIN:
                hashed, at = (hashed ^ data[at]) * 0x100000001B3, at + 1
            kind, length = _CLASSES[data[at]], at - key
            if kind == _LINE_END:
                break
            if kind == _SPACE:
                continue
            value = at + 1
            at, margin = _scan_value(data, value) if kind == _EQUALS else (-1, 0)
            if at < 0 or not 0 < length <= MAX_LISTED_LENGTH:
                sure[frame] = False
                break
            holds_a_pair, holds_a_wanted_key = _inner_pairs(data, value, at, wanted, ends)
            sure[frame] &= margin == 1 or not holds_a_pair
            has_new_keys[frame] |= _is_new(memory, hashed) | holds_a_wanted_key
            for role in range(roles):
                if ends[role + 1] - ends[role] != length:
                    continue
                matched, exact = 0, True
                while matched < length and _LOWER[data[key + matched]] == _LOWER[wanted[ends[role] + matched]]:
                    exact &= data[key + matched] == wanted[ends[role] + matched]
                    matched += 1
                if matched == length and (exact or not is_exact[role]):
                    spans[role, frame, 0], spans[role, frame, 1], is_exact[role] = value + margin, at - margin, exact
                    sure[frame] &= margin >= 0


@kernel
def copy_texts(data: Array, spans: Array, sure: Array, texts: Array) -> None:
    """Each sure frame's span into its row of `texts`, if the row holds it."""
    for frame in range(len(spans)):
        length = spans[frame, 1] - spans[frame, 0]
        sure[frame] &= length <= texts.shape[1]
        for column in range(length if sure[frame] else 0):
            texts[frame, column] = data[spans[frame, 0] + column]


@kernel
def group_texts(data: Array, spans: Array, sure: Array, groups: Array, firsts: Array) -> int:
    """Number the distinct texts of the sure frames, and return how many there are.

    `firsts` gets the first frame of each. A frame whose text finds no room there stops being sure.
    """
    found = 0
    for frame in range(len(spans)):
        if not sure[frame]:
            continue
        start, length, group = spans[frame, 0], spans[frame, 1] - spans[frame, 0], 0
        while group < found:
            other, matched = spans[firsts[group], 0], 0
            if spans[firsts[group], 1] - other == length:
                while matched < length and data[start + matched] == data[other + matched]:
                    matched += 1
                if matched == length:
                    break
            group += 1
        if group == len(firsts):
            sure[frame] = False
            continue
        if group == found:
            firsts[found], found = frame, found + 1
        groups[frame] = group
    return found
