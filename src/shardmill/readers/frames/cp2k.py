"""The log of CP2K, with the trajectory, forces and cells that a run of many steps writes beside it.

dpdata reads only single points, and the dynamics of versions before 8. It also misses the stress of later versions,
and takes the names of kinds for elements.
"""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from ase import units

from shardmill.errors import InputError
from shardmill.frames.units import STRESSES
from shardmill.ragged import Array
from shardmill.readers.frames.builder import NOT_PRINTED, Fault, table_of
from shardmill.readers.frames.images import UNCONVERGED
from shardmill.readers.frames.whole_files import CALCULATED, ExpectedFrames, FileReader

_ENERGY = re.compile(r"^ ENERGY\| Total FORCE_EVAL .* (\S+) *$", re.MULTILINE)
_CELL = re.compile(r"^ CELL\| Vector [abc] \[angstrom\]:" + r" *(-?\d+\.\d+)" * 3, re.MULTILINE)
_PERIODICITY = re.compile(r"^ POISSON\| Periodicity +(\w+)", re.MULTILINE)
_CHARGE = re.compile(r"^ DFT\| Charge +(-?\d+)", re.MULTILINE)
_CHANGING_CELL = re.compile(r"Run type +CELL_OPT|Ensemble [Tt]ype +(?:NP|MSST|HYDRO)")
_COORDINATES = re.compile(r"ATOMIC COORDINATES IN (?i:angstrom)\s+Atom.*\s*\n((?: +\d+ +\d+ .*\n)+)")
_OLD_FORCES = re.compile(r"ATOMIC FORCES in \[a\.u\.\]\s+# Atom.*\n((?: +\d+ .*\n)+)")
_FORCES = re.compile(r"FORCES\| Atomic forces \[(\S+)\]\s+FORCES\|.*\s*\n((?: FORCES\| +\d+ .*\n)+)")
_STRESS = re.compile(r"(?i:stress tensor) \[(\w+)\]\s+.*\n((?:.* [XYZxyz] .*\n){3})")
_FORCE_UNITS = {"hartree/bohr": units.Hartree / units.Bohr, "ev/angstrom": 1.0}
_XYZ_COMMENT = re.compile(r"^ *\d+ *\n *i = *(\d+),.*E = *(\S+) *\n", re.MULTILINE)
# In Hartree. A trajectory has ten decimals.
_SAME_ENERGY = 1e-9


class _Written(NamedTuple):
    """One frame of a trajectory or of a file of forces."""

    project: str
    step: int
    energy: float
    lines: str


class Cp2kReader(FileReader):
    """The logs of CP2K. A run of many steps needs its trajectory in the same folder."""

    has_fixed_units = True
    own_keys = CALCULATED
    library = "the reader of CP2K"
    companions = ("*-pos-*.xyz", "*-frc-*.xyz", "*.cell")

    @classmethod
    def recognises(cls, name: str, head: Callable[[], bytes]) -> bool:
        return b" CP2K| version string" in head()

    @classmethod
    def run_of(cls, name: str, head: Callable[[], bytes]) -> str | None:
        return name

    def contents(self, path: Path) -> tuple[ExpectedFrames, Iterator[Any]]:
        """A step that an earlier job left unfinished is no loss, since the next job computes it again."""
        log = path.read_text("latin-1")
        last = log.rpartition("PROGRAM STARTED AT")[2]
        after = _ENERGY.split(last)[-1]
        if "PROGRAM ENDED AT" in after:
            return ExpectedFrames(), self.images(path)
        # The last energy's forces are whole only if more has followed.
        count, goes_on = len(_ENERGY.findall(log)), "SCF WAVEFUNCTION" in after or not _ENERGY.search(last)
        return ExpectedFrames(count + goes_on, count - (not goes_on)), self.images(path)

    def images(self, path: Path) -> Iterator[Any]:
        trajectory, forces, cells = self._written("-pos-"), self._written("-frc-"), self._cells()
        for job in path.read_text("latin-1").split("PROGRAM STARTED AT"):
            header, *rest = _ENERGY.split(job)
            energies, texts = [float(energy) for energy in rest[::2]], rest[1::2]
            steps = zip(energies, texts, _paired(energies, trajectory), _paired(energies, forces), strict=True)
            first = _first_structure(header, trajectory, bool(cells)) if energies else None
            for number, (energy, text, moved, pushed) in enumerate(steps):
                assert first is not None
                atoms, cell = first.copy(), cells.get(moved[:2]) if moved else None
                is_cell_known = cell is not None or (
                    atoms.cell.any() and not (number and _CHANGING_CELL.search(header))
                )
                if not is_cell_known or not (moved or (not number and _COORDINATES.search(header))):
                    yield Fault(NOT_PRINTED, "")
                    continue
                if moved and len(energies) > 1:
                    atoms.positions = table_of(moved.lines, 1, len(atoms))
                if cell is not None:
                    atoms.cell = cell
                atoms.info["energy"] = energy * units.Hartree
                _add_labels(atoms, text, pushed)
                if "SCF run NOT converged" in (texts[number - 1] if number else header):
                    atoms.info[UNCONVERGED] = 0.0
                yield atoms

    def _written(self, kind: str) -> list[_Written]:
        frames = []
        for name in (name for name in self.beside if kind in name):
            _, *parts = _XYZ_COMMENT.split(self.text_of(name).replace("\r", ""))
            found = zip(parts[::3], parts[1::3], parts[2::3], strict=True)
            frames += [
                _Written(name.partition(kind)[0], int(step), float(energy), lines) for step, energy, lines in found
            ]
        return frames

    def _cells(self) -> dict[tuple[str, int], Array]:
        """By project and step."""
        return {
            (name.rpartition("-")[0], int(words[0])): np.array(words[2:11], float).reshape(3, 3)
            for name in self.beside
            if name.endswith(".cell")
            for words in map(str.split, self.text_of(name).splitlines())
            if len(words) == 12 and words[0].isdigit()
        }


def _paired(energies: list[float], written: list[_Written]) -> Iterator[_Written | None]:
    """For each step of a job, the frame with its energy. Two steps may have the same, so only the first is searched."""
    place = None
    for energy in energies:
        candidates = range(len(written)) if place is None else range(place, min(place + 1, len(written)))
        found = next((at for at in candidates if abs(written[at].energy - energy) < _SAME_ENERGY), None)
        place = place if found is None else found + 1
        yield None if found is None else written[found]


def _first_structure(header: str, trajectory: list[_Written], has_cells: bool) -> Any:
    from ase import Atoms

    if len(cell := _CELL.findall(header)[:3]) < 3 and not has_cells:
        raise InputError("it has no cell. Run CP2K with PRINT_LEVEL MEDIUM, or with &CELL in MOTION/PRINT.")
    periodic, charge = _PERIODICITY.search(header), _CHARGE.search(header)
    pbc = [not periodic or axis in periodic[1] for axis in "XYZ"]
    if table := _COORDINATES.search(header):
        elements: list[Any] = [int(line.split()[3]) for line in table[1].splitlines()]
        positions = table_of(table[1], 4, len(elements))
    elif trajectory:
        elements, positions = [line.split()[0] for line in trajectory[0].lines.strip().splitlines()], None
    else:
        raise InputError("it has no positions. Run CP2K with PRINT_LEVEL MEDIUM.")
    info = {"total_charge": int(charge[1])} if charge and int(charge[1]) else {}
    return Atoms(elements, positions, cell=np.array(cell, float) if cell else None, pbc=pbc, info=info)


def _add_labels(atoms: Any, text: str, written_forces: _Written | None) -> None:
    """`text` follows the step's energy in the log."""
    if found := _FORCES.search(text):
        atoms.arrays["forces"] = table_of(found[2], 2, len(atoms)) * _FORCE_UNITS[found[1].lower()]
    elif found := _OLD_FORCES.search(text):
        atoms.arrays["forces"] = table_of(found[1], 3, len(atoms)) * _FORCE_UNITS["hartree/bohr"]
    elif written_forces:
        atoms.arrays["forces"] = table_of(written_forces.lines, 1, len(atoms)) * _FORCE_UNITS["hartree/bohr"]
    if found := _STRESS.search(text):
        # Like VASP, CP2K counts compression as positive.
        atoms.info["stress"] = table_of(found[2].replace("STRESS|", ""), 1, 3) * -STRESSES[found[1]] + 0.0
