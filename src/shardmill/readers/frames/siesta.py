"""The output of SIESTA.

dpdata cannot read a run with the default settings or a relaxation in a fixed cell, and reverses the stress.
"""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from ase import units

from shardmill.readers.frames.builder import NOT_PRINTED, Fault, table_of
from shardmill.readers.frames.images import UNCONVERGED
from shardmill.readers.frames.whole_files import CALCULATED, ExpectedFrames, FileReader

_STEP_START = re.compile(r"^ +(?:Begin .*(?:step|move) = +\d+|Single-point calculation) *$", re.MULTILINE)
_ELEMENT = re.compile(r"Species number: +\d+.*Atomic number: +(-?\d+)")
# Lines that begin with a number. In the summary at the end of a run, `siesta:` precedes each.
_ROWS = r" *\n((?:(?:siesta:)? +-?\d.*\n)+)"
_FIRST_POSITIONS = re.compile(r"siesta: Atomic coordinates \(Bohr\) and species" + _ROWS)
_POSITIONS = re.compile(r"outcoor: Atomic coordinates \((Ang|Bohr|fractional)\):" + _ROWS)
_CELL = re.compile(r"outcell: Unit cell vectors \(Ang\):" + _ROWS)
_ENERGY = re.compile(r"siesta: E_KS\(eV\) = +(\S+)")
_FORCES = re.compile(r"siesta: Atomic forces \(eV/Ang\):" + _ROWS)
_STRESS = re.compile(r"siesta: Stress tensor \(static\) \(eV/Ang\*\*3\):" + _ROWS)


class SiestaReader(FileReader):
    """The output of SIESTA. A run of many steps needs WriteCoorStep and WriteForces."""

    has_fixed_units = True
    own_keys = CALCULATED
    library = "the reader of SIESTA"

    @classmethod
    def recognises(cls, name: str, head: Callable[[], bytes]) -> bool:
        return b"*  WELCOME TO SIESTA  *" in head()

    @classmethod
    def run_of(cls, name: str, head: Callable[[], bytes]) -> str | None:
        return name

    def contents(self, path: Path) -> tuple[ExpectedFrames, Iterator[Any]]:
        """Only what follows a step shows that it is whole."""
        parts = _STEP_START.split(path.read_text("latin-1"))
        begun = max(1, len(parts) - 1)
        return ExpectedFrames(begun, begun - (">> End of run" not in parts[-1])), self.images(path)

    def images(self, path: Path) -> Iterator[Any]:
        from ase import Atoms

        for job in path.read_text("latin-1").split("WELCOME TO SIESTA")[1:]:
            header, *steps = _STEP_START.split(job)
            start = _table(_FIRST_POSITIONS, header, 0, 4)
            numbers = np.array(_ELEMENT.findall(header), int)[start[:, 3].astype(int) - 1]
            for number, step in enumerate(steps):
                if not (energy := _ENERGY.search(step)):
                    yield Fault("cut_short", "the job ends before this step has an energy")
                    continue
                cell, moved = _table(_CELL, step, 0, 3, rows=3), _POSITIONS.search(step)
                if moved:
                    basis = {"Ang": np.eye(3), "Bohr": np.eye(3) * units.Bohr, "fractional": cell}[moved[1]]
                    positions = table_of(moved[2], 0, len(numbers)) @ basis
                elif number:
                    yield Fault(NOT_PRINTED, "")
                    continue
                else:
                    positions = start[:, :3] * units.Bohr
                atoms = Atoms(numbers, positions, cell=cell, pbc=True, info={"energy": float(energy[1])})
                if _FORCES.search(step):
                    atoms.arrays["forces"] = _table(_FORCES, step, 1, 3, len(numbers))
                if _STRESS.search(step):
                    atoms.info["stress"] = _table(_STRESS, step, 0, 3, rows=3)
                if "SCF_NOT_CONV" in step:
                    atoms.info[UNCONVERGED] = 0.0
                yield atoms


def _table(pattern: re.Pattern[str], text: str, first: int, width: int, rows: int | None = None) -> Any:
    if not (found := pattern.search(text)):
        raise ValueError("a step has no cell, or the run has no structure")
    return table_of(found[1].replace("siesta:", ""), first, rows or found[1].count("\n"), width)
