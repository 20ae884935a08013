"""A Gaussian log, which ASE reads one step at a time.

Given the whole log, ASE stops at the end of the first job. It also mixes two sets of axes: forces are printed in the
input orientation, and the dipole of a population analysis in the standard one.
"""

import io
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from shardmill.readers.frames.builder import Fault
from shardmill.readers.frames.images import UNCONVERGED
from shardmill.readers.frames.whole_files import CALCULATED, FileReader

_BANNER = b"Entering Gaussian System"
_ORIENTATION = re.compile(r"^ *(Input|Z-Matrix|Standard) orientation: *$", re.MULTILINE)
_ENERGY = re.compile(r"^ *(?:SCF Done:|Energy=|Recovered energy=)", re.MULTILINE)
_ARCHIVE = re.compile(r"^ *1\\1\\GINC.*", re.MULTILINE)
_ANALYSED_DIPOLE = re.compile(r"^ *Dipole moment .*", re.MULTILINE)
_SCF_END = re.compile(r"(Convergence criterion not met\.\s*)?SCF Done:")
# In eV. The frequency job after an optimization repeats its last step about this closely.
_SAME_ENERGY = 1e-4


class GaussianReader(FileReader):
    """Gaussian's logs, with every job in them."""

    has_fixed_units = True
    own_keys = CALCULATED
    library = "ASE"

    @classmethod
    def recognises(cls, name: str, head: Callable[[], bytes]) -> bool:
        """Like ASE, it also takes any .log file that shows no sign of another program."""
        if (has_banner := _BANNER in head()) or not head() or not name.lower().endswith(".log"):
            return has_banner
        from ase.io.formats import ioformats

        return not any(each.match_name(name) or each.match_magic(head()) for each in ioformats.values())

    @classmethod
    def run_of(cls, name: str, head: Callable[[], bytes]) -> str | None:
        return name if _BANNER in head() else None

    @classmethod
    def is_data_set(cls, head: Callable[[], bytes]) -> bool:
        return False

    def images(self, path: Path) -> Iterator[Any]:
        """A step that only repeats the one before it is merged into that."""
        last = None
        for step in _steps(_ARCHIVE.sub("", path.read_text("latin-1"))):
            image = _image(step)
            if last is not None and not _ENERGY.search(step) and "Normal termination" in step:
                # An optimization ends by printing its result once more.
                continue
            if _repeats(image, last):
                assert last is not None
                image.calc.results, last = last.calc.results | image.calc.results, None
            if last is not None:
                yield last
            last = image
        if last is not None:
            yield last


def _steps(log: str) -> Iterator[str]:
    """Each begins with the first geometry after an energy, or after the end of a job."""
    start = None
    for found in _ORIENTATION.finditer(log):
        if start is None:
            start = found.start()
        elif _ENERGY.search(step := log[start : found.start()]) or " termination " in step:
            yield step
            start = found.start()
    if start is not None:
        yield log[start:]


def _image(step: str) -> Any:
    from ase.io.gaussian import read_gaussian_out

    if not _ENERGY.search(step) and "Normal termination" not in step:
        return Fault("cut_short", "the job ends before this step has an energy")
    orientations = _ORIENTATION.findall(step)
    if orientations[0] == "Standard" and "Forces (Hartrees/Bohr)" in step:
        return Fault("mixed_axes", "the forces are in the input orientation, and the log has only the standard one")
    if orientations[0] != "Standard" and "Standard" in orientations:
        step = _ANALYSED_DIPOLE.sub("", step)
    atoms = read_gaussian_out(io.StringIO(step))
    if "Convergence failure" in step or any(_SCF_END.findall(step)[-1:]):
        # The log does not give the last change of energy.
        atoms.info[UNCONVERGED] = 0.0
    return atoms


def _repeats(image: Any, last: Any) -> bool:
    if last is None or isinstance(last, Fault) or isinstance(image, Fault) or image != last:
        return False
    energies = [each.calc.results["energy"] for each in (image, last) if "energy" in each.calc.results]
    return len(energies) < 2 or abs(energies[0] - energies[1]) < _SAME_ENERGY
