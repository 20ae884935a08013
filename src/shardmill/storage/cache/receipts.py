"""What a stage leaves behind: its files, and the receipt that vouches for them."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Generic, TypedDict

import numpy as np
from typing_extensions import TypeVar

from shardmill.ragged import Array, Ragged
from shardmill.storage import files
from shardmill.storage.blobs import Blob, block_digests

# The few values that a stage returns besides its files. Each stage declares its own as a TypedDict.
# They are stored as JSON, so a tuple comes back as a list.
Facts = TypeVar("Facts", bound=Mapping[str, object], default=Mapping[str, object])
Facts_co = TypeVar("Facts_co", bound=Mapping[str, object], default=Mapping[str, object], covariant=True)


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
        url = f"{self.stem}.arrays"
        self._arrays = self._arrays or self._open_files.enter_context(files.writing(url))
        with self._arrays.open("ab") as stream:
            start = stream.tell()
            stream.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        digests = block_digests(str(self._arrays), start, array.nbytes)
        self._blobs[name] = Blob(url, start, array.nbytes, digests, array.dtype.str, array.shape[1:])

    def ragged(self, name: str, rows: Ragged) -> None:
        self.array(name, rows.values)
        self.array(f"{name}_offsets", rows.offsets)

    @contextmanager
    def part_path(self, name: str) -> Iterator[Path]:
        url = f"{self.stem}.{name}"
        with files.writing(url) as path:
            yield path
            size = path.stat().st_size
            self._blobs[name] = Blob(url, 0, size, block_digests(str(path), 0, size))

    def part(self, name: str, data: bytes | Array) -> None:
        with self.part_path(name) as path:
            path.write_bytes(data if isinstance(data, bytes) else np.ascontiguousarray(data).data)

    def __enter__(self) -> "Sink":
        return self

    def __exit__(self, *error: Any) -> None:
        self._open_files.__exit__(*error)

    def finished_blobs(self) -> dict[str, Blob]:
        stamps = {url: files.stat(url)[1] for url in {blob.url for blob in self._blobs.values()}}
        return {name: replace(blob, stamp=stamps[blob.url]) for name, blob in self._blobs.items()}
