"""The output of FHI-aims, of which ASE alone refuses the whole if the run was stopped."""

import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from shardmill.readers.frames.ase_files import AseReader
from shardmill.readers.frames.whole_files import ExpectedFrames

_ENERGY = "| Total energy uncorrected"
_STEP_START = b"Begin self-consistency loop"
# One of these follows the labels of every step.
_STEP_ENDS = (b"Have a nice day", b"Atomic structure (and velocities)", b"Geometry optimization: Attempting")


class AimsReader(AseReader):
    """The output of FHI-aims."""

    @classmethod
    def recognises(cls, name: str, head: Callable[[], bytes]) -> bool:
        return b"Invoking FHI-aims" in head()

    def contents(self, path: Path) -> tuple[ExpectedFrames, Iterator[Any]]:
        """The energies do not count the steps, since a restarted SCF loop and a numerical stress print more."""
        content = path.read_bytes()
        unfinished = content.find(_STEP_START, max(0, *map(content.rfind, _STEP_ENDS)))
        if unfinished >= 0:
            path.write_bytes(content := content[:unfinished])
        steps = list(self.images(path)) if _ENERGY.encode() in content else []
        return ExpectedFrames(len(steps) + (unfinished >= 0)), iter(steps)

    def images(self, path: Path) -> Iterator[Any]:
        from ase.io.aims import get_aims_out_chunks, get_header_chunk

        with path.open(encoding="latin-1") as stream, warnings.catch_warnings(action="ignore"):
            for chunk in get_aims_out_chunks(stream, get_header_chunk(stream)):
                # A relaxation ends with a structure that has no labels.
                if any(_ENERGY in line for line in chunk.lines):
                    yield chunk.atoms
