"""The .bin/.idx pair of fairseq, and of Megatron and GPT-NeoX, whose index adds document boundaries."""

import struct
from collections.abc import Iterable
from typing import IO, Any, Literal

import numpy as np

from shardmill.errors import InputError
from shardmill.ragged import Array, offsets_of
from shardmill.storage import files

Flavour = Literal["fairseq", "megatron"]

_MAGIC = b"MMIDIDX\0\0"
_HEADER = struct.Struct("<9sQBQ")  # magic, version, dtype code, items
_COUNT = struct.Struct("<Q")
_DTYPES = {1: "|u1", 2: "|i1", 3: "<i2", 4: "<i4", 5: "<i8", 8: "<u2", 9: "<u4", 10: "<u8"}
_CODES = {dtype: code for code, dtype in _DTYPES.items()}
_ITEMS_PER_STEP = 1 << 20


def dtype_for(vocabulary: int, unsigned: bool = False) -> str:
    """fairseq 0.12 writes `unsigned`, which InfoXLM's fork of it and Megatron cannot read. All read int32."""
    return "<u2" if vocabulary < 65_500 else "<u4" if unsigned else "<i4"


def write_index(
    stream: IO[bytes],
    sizes: Iterable[Array],
    items: int,
    flavour: Flavour,
    dtype: str,
    items_per_document: Iterable[Array] | None = None,
) -> None:
    """Write the index of `items` items whose sizes come a run at a time. By default each item is one document."""
    stream.write(_HEADER.pack(_MAGIC, 1, _CODES[dtype], items))
    if flavour == "megatron":
        stream.write(_COUNT.pack(items + 1))
    first_size = stream.tell()
    done = position = 0
    for run in sizes:
        offsets = position + offsets_of(run) * np.dtype(dtype).itemsize
        stream.seek(first_size + 4 * done)
        stream.write(run.astype("<i4").tobytes())
        stream.seek(first_size + 4 * items + 8 * done)
        stream.write(offsets[:-1].astype("<i8").tobytes())
        done, position = done + len(run), int(offsets[-1])
    assert done == items
    if items_per_document is not None:
        _write_boundaries(stream, items_per_document)
    elif flavour == "megatron":
        for first in range(0, items + 1, _ITEMS_PER_STEP):
            stream.write(np.arange(first, min(first + _ITEMS_PER_STEP, items + 1), dtype="<i8").tobytes())


def _write_boundaries(stream: IO[bytes], items_per_document: Iterable[Array]) -> None:
    stream.write(_COUNT.pack(0))
    boundaries, reached = 1, 0
    for run in items_per_document:
        ends = reached + np.cumsum(run, dtype=np.int64)
        stream.write(ends.astype("<i8").tobytes())
        boundaries, reached = boundaries + len(run), reached + int(run.sum())
    stream.seek(_HEADER.size)
    stream.write(_COUNT.pack(boundaries))


class IndexedFile:
    """Reads `<prefix>.bin` through `<prefix>.idx`, in either flavour. Local files are memory-mapped."""

    def __init__(self, prefix: str) -> None:
        self.prefix = files.absolute(str(prefix))
        self._idx, self._bin = f"{self.prefix}.idx", f"{self.prefix}.bin"
        for url in (self._idx, self._bin):
            if not files.exists(url):
                raise InputError(f"{url} is missing.")
        size = files.stat(self._idx)[0]
        head = files.read_range(self._idx, 0, min(size, _HEADER.size + _COUNT.size))
        if len(head) < _HEADER.size or not head.startswith(_MAGIC):
            raise InputError(f"{self._idx} is not a memory-mapped index of fairseq or Megatron.")
        _, version, code, items = _HEADER.unpack_from(head)
        if version != 1 or code not in _DTYPES:
            raise InputError(f"{self._idx} has version {version} and dtype code {code}, not an index of tokens.")
        self.dtype = np.dtype(_DTYPES[code])
        self._items: int = items
        # The flavours share their magic, so only the length tells them apart.
        self.flavour: Flavour = "fairseq" if size == _HEADER.size + 12 * items else "megatron"
        is_megatron = self.flavour == "megatron"
        self._sizes_at = _HEADER.size + (_COUNT.size if is_megatron else 0)
        self._boundaries = int.from_bytes(head[_HEADER.size :], "little") if is_megatron else 0
        # A multimodal Megatron index ends with one more byte per item.
        if size - self._sizes_at - 12 * items - 8 * self._boundaries not in (0, items):
            raise InputError(f"{self._idx} has {size} bytes, which does not fit its {items} items.")
        self._bin_size = files.stat(self._bin)[0]
        self._maps: dict[str, Array] = {}

    def __getstate__(self) -> dict[str, Any]:
        # Another process maps the files again, where pickling a map would copy them.
        return vars(self) | {"_maps": {}}

    def __len__(self) -> int:
        return self._items

    def __getitem__(self, item: int) -> Array:
        item = range(self._items)[item]
        size, offset = int(self.sizes(item, item + 1)[0]), int(self._offsets(item, item + 1)[0])
        return self._read(self._bin, offset, size, self.dtype)

    @property
    def token_count(self) -> int:
        return self._bin_size // self.dtype.itemsize

    @property
    def document_count(self) -> int:
        return self._boundaries - 1 if self.flavour == "megatron" else self._items

    def first_token(self, item: int) -> int:
        item = range(self._items)[item]
        return int(self._offsets(item, item + 1)[0]) // self.dtype.itemsize

    def longest(self) -> int:
        steps = range(0, self._items, _ITEMS_PER_STEP)
        return max((int(self.sizes(at, min(at + _ITEMS_PER_STEP, self._items)).max()) for at in steps), default=0)

    def tokens(self, first: int, last: int) -> Array:
        """A range of the concatenated items."""
        return self._read(self._bin, first * self.dtype.itemsize, last - first, self.dtype)

    def sizes(self, first: int = 0, last: int | None = None) -> Array:
        last = self._items if last is None else last
        return self._read(self._idx, self._sizes_at + 4 * first, last - first, np.dtype("<i4"))

    def check(self) -> None:
        """Raise unless the items tile the .bin file and the documents tile the items."""
        position = 0
        for first in range(0, self._items, _ITEMS_PER_STEP):
            last = min(first + _ITEMS_PER_STEP, self._items)
            sizes = self.sizes(first, last)
            expected = position + offsets_of(sizes) * self.dtype.itemsize
            wrong_items = np.flatnonzero((sizes < 0) | (self._offsets(first, last) != expected[:-1]))
            if len(wrong_items):
                raise InputError(f"{self._idx}: item {first + wrong_items[0]} has a wrong size or offset.")
            position = int(expected[-1])
        if position != self._bin_size:
            raise InputError(f"{self._bin} has {self._bin_size} bytes, but its index describes {position}.")
        if self.flavour == "megatron" and not self._documents_tile_items():
            raise InputError(f"{self._idx}: the document boundaries do not cover the items.")

    def _documents_tile_items(self) -> bool:
        reached = None
        for first in range(0, self._boundaries, _ITEMS_PER_STEP):
            start, count = self._sizes_at + 12 * self._items + 8 * first, min(_ITEMS_PER_STEP, self._boundaries - first)
            ends = self._read(self._idx, start, count, np.dtype("<i8"))
            if (ends[0] != 0 if reached is None else ends[0] < reached) or (ends[1:] < ends[:-1]).any():
                return False
            reached = int(ends[-1])
        return reached == self._items

    def _offsets(self, first: int, last: int) -> Array:
        return self._read(self._idx, self._sizes_at + 4 * self._items + 8 * first, last - first, np.dtype("<i8"))

    def _read(self, url: str, start: int, count: int, dtype: np.dtype[Any]) -> Array:
        stop = start + count * dtype.itemsize
        if url == self._bin and not 0 <= start <= stop <= self._bin_size:
            raise InputError(f"{self._idx} points outside {self._bin}.")
        if not files.is_local(url) or not count:
            return np.frombuffer(files.read_range(url, start, stop), dtype)
        if url not in self._maps:
            self._maps[url] = np.asarray(np.memmap(url, np.uint8, "r"))
        return self._maps[url][start:stop].view(dtype)
