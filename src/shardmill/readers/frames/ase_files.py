"""Any other format that ASE reads, with a count of the frames that its reader can lose without raising.

ASE stops at a damaged title in an XDATCAR. In a program's log it passes over a step whose marker is damaged, and over
an unfinished last step. Trajectories and databases raise by themselves.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import Any

from shardmill.errors import InputError
from shardmill.readers.frames.whole_files import CALCULATED, ExpectedFrames, FileReader

# By ASE's name for the format, what stands once in each frame.
_MARKERS = {
    "vasp-xdatcar": (rb"configuration=",),
    "proteindatabank": (rb"^MODEL ", rb"^ENDMDL"),
    "extxyz": (rb"^.*\bProperties=",),
}
_ESPRESSO_GEOMETRY = re.compile(rb"(?=Program PWSCF|ATOMIC_POSITIONS)")
# A run with exact exchange marks its final energy with two.
_ESPRESSO_ENERGY = re.compile(rb"^!!? +total energy", re.MULTILINE)


class AseReader(FileReader):
    """Any other format that ASE reads, such as the output of Quantum ESPRESSO, XDATCAR, CIF and PDB."""

    has_fixed_units = True
    own_keys = CALCULATED
    library = "ASE"

    @classmethod
    def recognises(cls, name: str, head: Callable[[], bytes]) -> bool:
        return True

    @classmethod
    def run_of(cls, name: str, head: Callable[[], bytes]) -> str | None:
        from ase.io.formats import ioformats

        outputs = (each for kind, each in ioformats.items() if kind.endswith(("-out", "-output")))
        return name if name.endswith(".castep") or any(each.match_magic(head()) for each in outputs) else None

    @classmethod
    def is_data_set(cls, head: Callable[[], bytes]) -> bool:
        return False

    def contents(self, path: Path) -> tuple[ExpectedFrames, Iterator[Any]]:
        kind, content = ase_format(path), path.read_bytes()
        if kind == "espresso-out":
            path.write_bytes(content := b"".join(map(_with_last_energy, _ESPRESSO_GEOMETRY.split(content))))
            endings = (b"!    total energy", b"JOB DONE")
            begun = steps_begun(content, (b"Forces acting on atoms",), b"Self-consistent Calculation", endings)
            return ExpectedFrames(begun), self.images(path)
        readable = _models_before_an_unclosed_one(content) if kind == "proteindatabank" else None
        return ExpectedFrames(frames_begun(content, _MARKERS.get(kind, ())), readable), self.images(path)

    def images(self, path: Path) -> Iterator[Any]:
        from ase.io.formats import iread

        kind = ase_format(path)
        images = iread(str(path), ":", kind, parallel=False, do_not_split_by_at_sign=True)
        # ASE makes an empty frame of the END that follows a PDB file's last ENDMDL.
        yield from filter(len, images) if kind == "proteindatabank" else images

    @contextmanager
    def explaining_errors(self, path: Path, name: str) -> Iterator[None]:
        from ase.io.formats import UnknownFileTypeError

        with super().explaining_errors(path, name):
            try:
                yield
            except UnknownFileTypeError:
                raise InputError(
                    "ASE does not recognise its format. If it holds structures, give it the usual name or "
                    "extension for their format. If not, select the files with a pattern such as "
                    "'runs/**/vasprun.xml', or pass --on_error skip."
                ) from None


def ase_format(path: Path) -> str:
    from ase.io.formats import filetype

    return str(filetype(str(path)))


def frames_begun(content: bytes, markers: Sequence[bytes]) -> int:
    """Each marker stands once in each frame. Damage may hit any one of them, so the most frequent counts."""
    return max((len(re.findall(marker, content, re.MULTILINE)) for marker in markers), default=0)


def steps_begun(log: bytes, markers: Sequence[bytes], beginning: bytes, endings: Sequence[bytes]) -> int:
    """`beginning` begins a step, and `endings` show that the step, or the whole run, came to its end."""
    if (last_step := log.rfind(beginning)) > max(log.rfind(ending) for ending in endings):
        # The unfinished step counts once, whether or not it got as far as a marker.
        return frames_begun(log[:last_step] + endings[0], markers) + 1
    return frames_begun(log, markers)


def _with_last_energy(geometry: bytes) -> bytes:
    """ASE takes the first energy, and the forces go with the last."""
    *earlier, last = _ESPRESSO_ENERGY.split(geometry)
    return b"     total energy".join(earlier) + b"!    total energy" + last if earlier else last


def _models_before_an_unclosed_one(content: bytes) -> int | None:
    """ASE joins a PDB model that has lost its end to the next one."""
    marks = re.findall(rb"^(?:MODEL |END)", content, re.MULTILINE)
    followers = [following for mark, following in pairwise(marks) if mark == b"MODEL "]
    return followers.index(b"MODEL ") if b"MODEL " in followers else None
