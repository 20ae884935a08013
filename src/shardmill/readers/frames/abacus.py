"""A run of ABACUS: its log in OUT.SUFFIX, with INPUT and the structure in the folder above."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from shardmill.errors import InputError
from shardmill.readers.frames import through_dpdata
from shardmill.readers.frames.builder import NOT_CONVERGED, Fault
from shardmill.readers.frames.whole_files import CALCULATED, ExpectedFrames, FileReader

_LOG = re.compile(r"running_(scf|md|relax|cell-relax)\.log")
# The end of a step: its energy in eV, or that there is none.
_STEP_END = re.compile(r"(?:final etot is|#TOTAL ENERGY#) +(\S+) +eV|convergence has (?:not|NOT) been achieved")
_STEP_START = re.compile(r"STEP OF (?:MOLECULAR DYNAMICS|ION RELAXATION|RELAXATION)")


class AbacusReader(FileReader):
    """The logs of ABACUS, for single points, relaxations and dynamics. It needs the `dft` extra."""

    has_fixed_units = True
    own_keys = CALCULATED
    library = "dpdata"
    companions = ("../INPUT", "../*STRU*", "../*.stru", "MD_dump", "STRU_ION*_D")
    owns_folder = True

    @classmethod
    def recognises(cls, name: str, head: Callable[[], bytes]) -> bool:
        return _LOG.fullmatch(name) is not None

    @classmethod
    def run_of(cls, name: str, head: Callable[[], bytes]) -> str | None:
        return name

    def contents(self, path: Path) -> tuple[ExpectedFrames, Iterator[Any]]:
        log = path.read_text("latin-1")
        ends = list(_STEP_END.finditer(log))
        is_unfinished = not ends or bool(_STEP_START.search(log, ends[-1].end()))
        every = int(self._setting("md_dumpfreq", "1")) if "md" in self.file_name else 1
        return ExpectedFrames(len(range(0, len(ends) + is_unfinished, every))), self._steps(path, ends[::every])

    def images(self, path: Path) -> Iterator[Any]:
        """dpdata takes a folder, and finds the rest by INPUT."""
        calculation = self.file_name.removeprefix("running_").removesuffix(".log")
        run, structure = path.with_name("run"), self._setting("stru_file", "STRU").removeprefix("./")
        (output := run / "OUT.ABACUS").mkdir(parents=True)
        path.rename(output / self.file_name)
        for name in self.beside:
            if not name.startswith("../"):
                (output / name).write_text(self.text_of(name), "latin-1")
        (run / "STRU").write_text(self._required(f"../{structure}"), "latin-1")
        (run / "INPUT").write_text(f"calculation {calculation}\nmd_dumpfreq {self._setting('md_dumpfreq', '1')}\n")
        yield from through_dpdata.read(f"abacus/{calculation.removeprefix('cell-')}", run)

    def _steps(self, path: Path, ends: list[re.Match[str]]) -> Iterator[Any]:
        """The energies show which steps dpdata has read."""
        images = self.images(path)
        for end in ends:
            if not end[1]:
                yield Fault(NOT_CONVERGED, "")
            elif (image := next(images, None)) is None or image.info["energy"] != float(end[1]):
                return
            else:
                yield image

    def _setting(self, name: str, default: str) -> str:
        found = re.search(rf"^\s*{name}\s+(\S+)", self._required("../INPUT"), re.MULTILINE | re.IGNORECASE)
        return found[1] if found else default

    def _required(self, name: str) -> str:
        if name not in self.beside:
            raise InputError(f"the run's {name[3:]} is not in the folder above it.")
        return self.text_of(name)
