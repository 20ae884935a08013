"""The value that each frame has under `--split_by`, as a 64-bit hash of its text. No atom of an xyz file is read."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, pairwise
from typing import Any, Literal

import numpy as np
from xxhash import xxh3_64_intdigest

from shardmill.atoms.reading import xyz
from shardmill.atoms.reading.header import split_header
from shardmill.atoms.reading.keys import SeenKeys, Spellings
from shardmill.atoms.reading.other_formats import frame_values
from shardmill.atoms.reading.several_files import named_files
from shardmill.ragged import Array, offsets_of
from shardmill.storage.inputs.lines import split_lines
from shardmill.storage.inputs.shards import Shard


class KeyMissing(Exception):
    """`frame` is the place, among the frames that were asked for, of the first without the key."""

    def __init__(self, frame: int, keys: Iterable[str]) -> None:
        seen = SeenKeys()
        seen.note(keys, [])
        self.frame, self.keys = frame, list(seen.header)
        super().__init__(frame, self.keys)


def xyz_groups(shard: Shard, first_lines: Array, key: str, engine: Literal["auto", "reference"]) -> Array:
    """Of the frames at `first_lines`, which the parser has found sound."""
    comments = split_lines(shard).texts.take(first_lines + 1)
    groups, spans = np.zeros(len(comments), np.uint64), np.zeros((1, len(comments), 2), np.int64)
    sure = np.ones(len(comments), bool)
    if engine == "auto" and len(comments.data) >= xyz.TUNED_FROM_BYTES:
        from shardmill.atoms.reading.header_kernel import find_values, new_key_memory

        data, wanted = (np.frombuffer(text, np.uint8) for text in (comments.data, key.encode(errors="surrogatepass")))
        find_values(data, comments.starts, wanted, offsets_of([len(wanted)]), new_key_memory(), sure, ~sure, spans)
    sure &= spans[0, :, 1] > spans[0, :, 0]
    groups[sure] = [xxh3_64_intdigest(comments.data[start:stop]) for start, stop in spans[0, sure].tolist()]
    for frame, comment in zip(np.flatnonzero(~sure).tolist(), comments.take(~sure).strings(), strict=True):
        groups[frame] = _group(frame, split_header(comment), key)
    return groups


def ase_groups(shard: Shard, file_name: str, indices: Array, key: str, piece_frames: Sequence[int] = ()) -> Array:
    """A shard of several files needs `piece_frames`, as the parser counted them."""
    edges = pairwise(offsets_of(piece_frames)) if piece_frames else [(0, np.inf)]
    values = chain.from_iterable(
        _values_at(file, name, set((indices[(indices >= first) & (indices < stop)] - first).tolist()))
        for (file, name), (first, stop) in zip(named_files(shard, file_name), edges, strict=True)
    )
    return np.array([_group(frame, list(found.items()), key) for frame, found in enumerate(values)], np.uint64)


def _values_at(file: Shard, name: str, wanted: set[int]) -> Iterator[dict[str, Any]]:
    # What follows the last of them may be damaged.
    frames = islice(frame_values(file, name), max(wanted, default=-1) + 1)
    return (found for index, found in enumerate(frames) if index in wanted)


def _group(frame: int, pairs: Sequence[tuple[str, object]], key: str) -> int:
    names = [name for name, _ in pairs]
    if (index := Spellings(names).find(key)) is None:
        raise KeyMissing(frame, names)
    value = pairs[index][1]
    text = " ".join(map(str, value.ravel().tolist())) if isinstance(value, np.ndarray) else str(value)
    return xxh3_64_intdigest(text.encode(errors="surrogatepass"))
