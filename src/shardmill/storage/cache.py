"""The stage cache. A result is found by the content of its inputs, and is checked before every use.

A stage writes its files to a `Sink`. What it leaves behind is a `Receipt`, which vouches for those files.
"""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, fields, is_dataclass, replace
from pathlib import Path
from typing import Any, Generic, TypedDict

import numpy as np
from numpy.typing import DTypeLike
from typing_extensions import TypeVar

from shardmill.ragged import Array, Ragged
from shardmill.storage import files
from shardmill.storage.blobs import Blob, BlockDigests, block_digests, digest_of

# The few values that a stage returns besides its files. Each stage declares its own as a TypedDict.
# They are stored as JSON, so a tuple comes back as a list.
Facts = TypeVar("Facts", bound=Mapping[str, object], default=Mapping[str, object])
Facts_co = TypeVar("Facts_co", bound=Mapping[str, object], default=Mapping[str, object], covariant=True)
Item = TypeVar("Item")
Result = TypeVar("Result")
RECEIPT_VERSION = 1


class NoFacts(TypedDict):
    """For a stage whose files are its whole result."""


@dataclass(frozen=True)
class Receipt(Generic[Facts_co]):
    stage: str
    key: str
    blobs: dict[str, Blob]
    facts: Facts_co
    # The rest describes this run, and is not stored.
    cached: bool = False
    task_run_id: str = ""
    piece_digests: tuple[tuple[str, int], ...] = ()  # the digest and line count of each input piece

    def fingerprint(self) -> object:
        """By content, so that a stage which gives the same result again leaves later stages cached."""
        return [self.blobs, self.facts]

    def __getitem__(self, name: str) -> Array:
        return self.blobs[name].array()

    def text(self, name: str) -> str:
        return self[name].tobytes().decode()

    def ragged(self, name: str) -> Ragged:
        return Ragged(self[name], self[f"{name}_offsets"])


@dataclass
class Sink:
    """Where a stage writes. Arrays share one file; a part has its own, as it may move to the output."""

    stem: str
    _blobs: dict[str, Blob] = field(default_factory=dict)
    _open_files: ExitStack = field(default_factory=ExitStack)
    _arrays: Path | None = None

    def array(self, name: str, array: Array) -> None:
        with self.appending(name, array.dtype, array.shape[1:]) as append:
            append(array)

    @contextmanager
    def appending(
        self, name: str, dtype: DTypeLike, row_shape: tuple[int, ...] = ()
    ) -> Iterator[Callable[[Array], None]]:
        """For an array that is written a few rows at a time. Nothing else may be written meanwhile."""
        url, written = f"{self.stem}.arrays", BlockDigests()
        self._arrays = self._arrays or self._open_files.enter_context(files.writing(url))

        def append(rows: Array) -> None:
            written.update(data := _bytes_of(rows.astype(dtype, copy=False)))
            stream.write(data)

        with self._arrays.open("ab") as stream:
            start = stream.tell()
            yield append
        self._blobs[name] = Blob(url, start, written.size, written.digests, np.dtype(dtype).str, row_shape)

    def ragged(self, name: str, rows: Ragged) -> None:
        self.array(name, rows.values)
        self.array(f"{name}_offsets", rows.offsets)

    @contextmanager
    def part_path(self, name: str) -> Iterator[Path]:
        with files.writing(url := self._part_url(name)) as path:
            yield path
            size = path.stat().st_size
            self._blobs[name] = Blob(url, 0, size, block_digests(str(path), 0, size))

    def part(self, name: str, data: bytes | Array | Blob) -> None:
        """A blob of an earlier stage is not copied until it is published."""
        if isinstance(data, Blob):
            self._blobs[name] = replace(data, dtype="|u1", row_shape=(), is_borrowed=True)
            return
        content, written = memoryview(data) if isinstance(data, bytes) else _bytes_of(data), BlockDigests()
        written.update(content)
        with files.writing(url := self._part_url(name)) as path:
            path.write_bytes(content)
        self._blobs[name] = Blob(url, 0, written.size, written.digests)

    def _part_url(self, name: str) -> str:
        # `clean` knows a file of the cache by its key and one word.
        return f"{self.stem}." + re.sub(r"\W", "_", name.lstrip("."))

    def __enter__(self) -> "Sink":
        return self

    def __exit__(self, *error: Any) -> None:
        self._open_files.__exit__(*error)

    def finished_blobs(self) -> dict[str, Blob]:
        stamps = {url: files.stat(url)[1] for url in {blob.url for blob in self._blobs.values()}}
        return {name: replace(blob, stamp=stamps[blob.url]) for name, blob in self._blobs.items()}


def _bytes_of(array: Array) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def _fingerprint(value: Any) -> object:
    if hasattr(value, "fingerprint"):
        return value.fingerprint()
    if is_dataclass(value):
        return {each.name: getattr(value, each.name) for each in fields(value)}
    raise TypeError(f"a {type(value).__name__} cannot be part of a cache key")


def key_of(*ingredients: object) -> str:
    return digest_of(json.dumps([RECEIPT_VERSION, ingredients], default=_fingerprint).encode())


@dataclass(frozen=True)
class Cache:
    """Receipts name files relative to the cache or the output, so both may be moved."""

    url: str
    output_prefix: str
    # Tells apart the outputs that share a cache; empty for a cache inside its output.
    owner: str = ""
    # The stage and key of each result that was fetched through this very object.
    fetched: set[tuple[str, str]] = field(default_factory=set, init=False, repr=False, compare=False)

    def __reduce__(self) -> tuple[type["Cache"], tuple[str, str, str]]:
        return Cache, (self.url, self.output_prefix, self.owner)

    def with_fetched(self, step: Callable[["Cache", Item], Result], item: Item) -> tuple[Result, set[tuple[str, str]]]:
        """A step's result with what it fetched, which would otherwise stay in the worker that took the step."""
        fresh_cache = replace(self)
        return step(fresh_cache, item), fresh_cache.fetched

    def fetch(self, stage: str, key: str, compute: Callable[[Sink], Facts]) -> Receipt[Facts]:
        self.fetched.add((stage, key))
        if receipt := self.find(stage, key):
            return receipt
        with Sink(f"{self.url}/{stage}/{key}") as sink:
            facts = compute(sink)
        # Through JSON, so that a fresh receipt equals the one that a rerun reads.
        receipt = Receipt(stage, key, sink.finished_blobs(), json.loads(json.dumps(facts)))
        self.save(receipt)
        return receipt

    def find(self, stage: str, key: str) -> Receipt[Any] | None:
        stored = read_record(self._receipt_url(stage, key), key=key)
        if stored is None:
            return None
        blobs = {name: self._blob_from(entry) for name, entry in stored["blobs"].items()}
        if not all(blob.is_intact() for blob in blobs.values()):
            return None
        return Receipt(stage, key, blobs, stored["facts"], cached=True)

    def save(self, receipt: Receipt) -> None:
        blobs = {name: self._entry_for(blob) for name, blob in receipt.blobs.items()}
        url = self._receipt_url(receipt.stage, receipt.key)
        write_record(url, {"blobs": blobs, "facts": receipt.facts}, key=receipt.key)

    def remove(self, receipt: Receipt) -> None:
        for url in (self._receipt_url(receipt.stage, receipt.key), *{blob.url for blob in receipt.blobs.values()}):
            files.remove(url)

    def holds(self, url: str) -> bool:
        return url.startswith(f"{self.url}/")

    def _receipt_url(self, stage: str, key: str) -> str:
        return f"{self.url}/{stage}/{key}.receipt"

    def _entry_for(self, blob: Blob) -> dict[str, Any]:
        published = not self.holds(blob.url)
        name = blob.url.removeprefix(self.output_prefix if published else f"{self.url}/")
        return vars(blob) | {"url": name, "published": published}

    def _blob_from(self, entry: dict[str, Any]) -> Blob:
        root = self.output_prefix if entry["published"] else f"{self.url}/"
        stored = root + entry["url"], entry["start"], entry["size"], tuple(entry["digests"])
        return Blob(*stored, entry["dtype"], tuple(entry["row_shape"]), entry["stamp"], entry.get("is_borrowed", False))


def write_record(url: str, value: object, *, key: str = "") -> None:
    """Small JSON below a checksum. That also covers `key`, so a record is not valid under another key."""
    body = json.dumps(value).encode()
    files.write_bytes(url, _checksum(key, body) + b"\n" + body)


def read_record(url: str, *, key: str = "") -> Any:
    """The stored value, or None if the record is missing or damaged."""
    try:
        checksum, _, body = files.read_bytes(url).partition(b"\n")
    except FileNotFoundError:
        return None
    return json.loads(body) if checksum == _checksum(key, body) else None


def _checksum(key: str, body: bytes) -> bytes:
    return digest_of(key.encode() + body).encode()
