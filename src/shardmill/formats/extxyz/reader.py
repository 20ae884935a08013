"""Read frames back from an extxyz file that we wrote."""

import io
from array import array
from functools import cached_property
from typing import Any

import numpy as np

from shardmill.formats.ase_keys import Structure, as_stored
from shardmill.formats.extxyz.spelling import XYZ_KEYS
from shardmill.formats.frame_file import FrameFile
from shardmill.ragged import Array
from shardmill.storage import files


class XyzFile(FrameFile):
    """The first use reads the file through, and keeps eight bytes per frame."""

    format = "extxyz"

    def __len__(self) -> int:
        return len(self._edges) - 1

    def close(self) -> None:
        """No file stays open between reads."""

    @cached_property
    def _edges(self) -> Array:
        edges, start, rest, line = array("q"), 0, b"", 0
        for block in files.read_blocks(self.url, 0, files.stat(self.url)[0]):
            text = rest + block
            starts = np.append(0, np.flatnonzero(np.frombuffer(text, np.uint8) == 10) + 1)
            # `line` is the next frame's first line, counted from the start of `text`.
            while line < len(starts) - 1:
                if not (count := text[starts[line] : starts[line + 1]].strip()).isdigit() or len(count) > 18:
                    raise self._damaged(f"frame {len(edges) + 1} does not begin with its number of atoms")
                edges.append(start + starts[line])
                line += int(count) + 2
            start, rest, line = start + int(starts[-1]), text[starts[-1] :], line - (len(starts) - 1)
        if line or rest:
            raise self._damaged("its last frame is cut short")
        return np.array([*edges, start])

    def _frame(self, index: int) -> dict[str, Any]:
        from ase.io.extxyz import read_xyz

        text = files.read_range(self.url, int(self._edges[index]), int(self._edges[index + 1])).decode()
        atoms = next(read_xyz(io.StringIO(text), 0))
        arrays = {key: values for key, values in atoms.arrays.items() if key not in ("numbers", "positions")}
        results = getattr(atoms.calc, "results", {})
        # ASE renames a column called `charge`.
        info = {"charge" if key == "charges" else key: value for key, value in results.items()} | atoms.info
        return as_stored(Structure(atoms.numbers, atoms.positions, atoms.cell.array, atoms.pbc, info, arrays), XYZ_KEYS)
