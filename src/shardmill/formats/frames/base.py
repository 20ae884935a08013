"""What an output format of frames is: its file names, its writer, its reader, and who can train on it."""

import re
import zlib
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from shardmill.errors import InputError
from shardmill.formats.frames.ase_keys import MACE_KEYS
from shardmill.frames.batch import Frames
from shardmill.options.common import Engine
from shardmill.ragged import Array
from shardmill.storage.urls import absolute

CHECKED_FRAMES = 32
# To train on the format, to tell heads apart in it, and to read a test set from one file or from a folder of sets.
# `in_memory` is what it does only with data that it loads whole: estimate E0s, and balance it against replay data.
MaceFeature = Literal["training", "heads", "test_file", "test_dir", "in_memory"]


class TrainerData(NamedTuple):
    """What a trainer's settings say of an output."""

    # The paths of the sets. `valid` is empty if there is none.
    train: str
    valid: str
    labels: Collection[str]
    elements: list[int]


class Fault(NamedTuple):
    row: int
    cause: str


def first_fault(*rules: tuple[Array, str]) -> Fault | None:
    """Each rule marks the frames that break it."""
    return next((Fault(int(marks.argmax()), cause) for marks, cause in rules if marks.any()), None)


class FrameFormat(ABC):
    """The class names and writes the files. An instance reads one, at a path or fsspec URL, and opens it at first use.

    A new format needs `file_name`, `write`, `__len__` and `frame`. A set is `train`, `val`, `test` or `test/TYPE`.
    """

    # Raise it whenever the same frames give other bytes.
    version: ClassVar[int] = 1
    # `{set}` is a shard's set, `{stem}` the last part of that, and `{number}` counts the set's shards. Without
    # `{number}`, the shards of a set are joined into one file.
    file_name: ClassVar[str]
    # What messages call such a file.
    file_kind: ClassVar[str] = "file of frames"
    # Whether each config_type of the test frames is a set of its own.
    divides_tests: ClassVar[bool] = False
    # If the trainer is given a set's folder: a pattern for what it loads there, so that no other such file is left.
    loaded_names: ClassVar[str] = ""
    # The key that a label is stored under, where that is not its name.
    keys: ClassVar[Mapping[str, str]] = MACE_KEYS
    # Whether a frame of a local file is read much faster than from MACE's HDF5. A loader then prefers this format.
    is_quick_to_read: ClassVar[bool] = False
    # What mace_run_train can do with the format. Empty if it cannot read it.
    mace_supports: ClassVar[Collection[MaceFeature]] = ()

    @classmethod
    @abstractmethod
    def write(cls, path: Path, chunks: Iterable[Frames], set_size: int, engine: Engine) -> None:
        """Write one shard of a set of `set_size` frames. The bytes must not depend on how it is divided into chunks."""

    @classmethod  # noqa: B027
    def require(cls, what: str, kept_labels: Collection[str] = ()) -> None:
        """Raise an `InputError` if `what` needs a library that is missing, or if one of the labels cannot be stored."""

    @classmethod
    def fault_in(cls, frames: Frames) -> Fault | None:
        """A frame that the trainer would refuse. It ends the run."""
        return None

    @classmethod
    def left_out(cls, frames: Frames) -> set[str]:
        """The labels and weights of these frames for which the format has no place."""
        return set()

    @classmethod
    def trainer_settings(cls, data: TrainerData) -> dict[str, Any]:
        """For each trainer besides MACE, the settings with which it loads the data."""
        return {}

    @classmethod
    def name_of(cls, set_name: str, number: int, shards: int) -> str:
        return cls.file_name.format(set=set_name, stem=set_name.rpartition("/")[2], number=number)

    @classmethod
    def path_of(cls, set_name: str) -> str:
        """What a trainer is given: the set's folder, or its one file."""
        name = cls.name_of(set_name, 0, 1)
        return name.rpartition("/")[0] if "{number}" in cls.file_name else name

    @classmethod
    def pattern_of(cls, split: str) -> str:
        """A regular expression for the names of all the files of `train`, `val` or `test`."""
        if split == "test" and cls.divides_tests:
            return cls._pattern(f"test/(?P<{cls.__name__}>[^/]+)", f"(?P={cls.__name__})", r"\d+")
        return cls._pattern(split, split, r"\d+")

    @classmethod
    def owns(cls, name: str) -> bool:
        return name.endswith("." + cls.file_name.rpartition(".")[2])

    @classmethod
    def place_of(cls, name: str) -> tuple[str, int] | None:
        """The set and the number that a file's name stands for."""
        found = cls.owns(name) and re.fullmatch(cls._pattern("(?P<set>.+)", "[^/]+", r"(?P<number>\d+)"), name)
        return (found["set"], int(found.groupdict().get("number", 0))) if found else None

    @classmethod
    def _pattern(cls, set_name: str, stem: str, number: str) -> str:
        return cls.file_name.replace(".", r"\.").format(set=set_name, stem=stem, number=number)

    def __init__(self, url: str) -> None:
        self.url = absolute(url)

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def frame(self, index: int) -> dict[str, Any]:
        """With the keys of MACE's HDF5. `ase_keys.as_stored` makes that of a structure in ASE's terms."""

    def close(self) -> None:  # noqa: B027
        """Let go of the file. A later use opens it again."""

    def __getitem__(self, index: int) -> dict[str, Any]:
        if not -len(self) <= index < len(self):
            raise IndexError(f"frame {index} of a file that has {len(self)}")
        with self._naming_damage(f"frame {index % len(self) + 1}: "):
            return self.frame(index % len(self))

    def check(self, sample: int = CHECKED_FRAMES) -> None:
        """Every frame is there, and a sample spread from the first to the last reads in full."""
        try:
            if not len(self):
                raise self._damaged("it has no frames")
            for index in self._sample(sample):
                self[index]
        finally:
            self.close()

    def _sample(self, size: int) -> list[int]:
        return sorted(set(np.linspace(0, len(self) - 1, size).astype(int).tolist()))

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
        return InputError(f"{self.url}: not a readable {self.file_kind}: {fault}. Write it again.")


class System(NamedTuple):
    """Frames that share a folder, and those of them that are in one chunk."""

    folder: str
    frames: int
    # The atomic numbers of the frame that came first in the input.
    numbers: Array
    rows: slice
    starts_here: bool


class FormatOfSystems(FrameFormat):
    """A format with a folder for each kind of frame. Every format of the run is then ordered by system."""

    @classmethod
    @abstractmethod
    def systems_of(cls, frames: Frames) -> Array:
        """Each frame's system, as bytes. The first word names the folder, which gets a number if it is shared."""

    @classmethod
    @abstractmethod
    def parts(cls, frames: Frames, systems: list[System], elements: list[int]) -> Iterator[tuple[str, bytes]]:
        """The name of each file that these frames add to, and what they add. `elements` are those of all sets."""

    @classmethod
    def write(cls, path: Path, chunks: Iterable[Frames], set_size: int, engine: Engine) -> None:
        raise TypeError("a shard of systems is many files, which `parts` gives")
