"""What the readers of extxyz and aselmdb have in common. They are used like a `ShardFile`."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from shardmill.errors import InputError
from shardmill.storage.stores.urls import absolute

CHECKED_FRAMES = 32


class FrameFile(ABC):
    """A file at a path or fsspec URL, opened at first use."""

    format: str

    def __init__(self, url: str) -> None:
        self.url = absolute(url)

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def _frame(self, index: int) -> dict[str, Any]: ...

    @abstractmethod
    def close(self) -> None:
        """Let go of the file. A later use opens it again."""

    def __getitem__(self, index: int) -> dict[str, Any]:
        if not -len(self) <= index < len(self):
            raise IndexError(f"frame {index} of a file that has {len(self)}")
        with self._naming_damage(f"frame {index % len(self) + 1}: "):
            return self._frame(index % len(self))

    def check(self) -> None:
        """Every frame is there, and a sample spread from the first to the last reads in full."""
        try:
            if not len(self):
                raise self._damaged("it has no frames")
            for index in np.unique(np.linspace(0, len(self) - 1, CHECKED_FRAMES).astype(int)).tolist():
                self[index]
        finally:
            self.close()

    @contextmanager
    def _naming_damage(self, place: str = "") -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, LookupError, TypeError, AssertionError, StopIteration, zlib.error) as error:
            # ASE's own XYZError is an OSError too, but has no number.
            if isinstance(error, FileNotFoundError) or getattr(error, "errno", None):
                raise
            raise self._damaged(place + str(error).partition("\n")[0][:200]) from None

    def _damaged(self, fault: str) -> InputError:
        return InputError(f"{self.url}: not a readable {self.format} file: {fault}. Write it again.")
