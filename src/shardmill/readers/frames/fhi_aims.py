"""The output of FHI-aims, of which ASE alone refuses the whole if the run was stopped."""

import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from shardmill.readers.frames.ase_files import AseReader
from shardmill.readers.frames.whole_files import ExpectedFrames

_ENERGY = b"| Total energy uncorrected"
_STEP_START = b"Begin self-consistency loop"
# One of these follows the labels of every step.
_STEP_ENDS = (b"Have a nice day", b"Atomic structure (and velocities)", b"Geometry optimization: Attempting")


class AimsReader(AseReader):
    """The output of FHI-aims."""

    @classmethod
    def recognises(cls, name: str, head: Callable[[], bytes]) -> bool:
        return b"Invoking FHI-aims" in head()

    def contents(self, path: Path) -> tuple[ExpectedFrames, Iterator[Any]]:
        content = path.read_bytes()
        end = max(map(content.rfind, _STEP_ENDS))
        finished = content.count(_ENERGY, 0, max(0, end))
        return ExpectedFrames(finished + (content.rfind(_STEP_START) > end), finished), self.images(path)

    def images(self, path: Path) -> Iterator[Any]:
        from ase.io.aims import get_aims_out_chunks, get_header_chunk

        with path.open(encoding="latin-1") as stream, warnings.catch_warnings(action="ignore"):
            for chunk in get_aims_out_chunks(stream, get_header_chunk(stream)):
                yield chunk.atoms
