"""How many frames a file has begun, for the formats in which ASE's reader can lose some without raising.

ASE stops at the first XML error in a vasprun.xml, and at a damaged title in an XDATCAR. In a program's log it passes
over a step whose marker is damaged, and over an unfinished last step. Trajectories and databases raise by themselves.
"""

import re
from dataclasses import dataclass
from itertools import pairwise
from xml.parsers import expat

# What stands once in each frame. Damage may hit any one marker, so the most frequent counts.
_MARKERS = {
    "vasp-xml": (rb"<calculation>", rb"</calculation>"),
    "vasp-out": (rb"TOTAL-FORCE \(eV/Angst\)[ \r]*$", rb"FREE ENERGIE OF THE ION-ELECTRON SYSTEM"),
    "vasp-xdatcar": (rb"configuration=",),
    "espresso-out": (rb"Forces acting on atoms",),
    "lammps-dump-text": (rb"^ITEM: TIMESTEP", rb"^ITEM: ATOMS"),
    "proteindatabank": (rb"^MODEL ", rb"^ENDMDL"),
    "extxyz": (rb"^.*\bProperties=",),
}
# What begins a step in a log, and what shows that the step, or the whole run, came to its end.
_STEPS = {
    "vasp-out": (b"- Iteration ", (b"energy  without entropy", b"General timing and accounting")),
    "espresso-out": (b"Self-consistent Calculation", (b"!    total energy", b"JOB DONE")),
}


@dataclass(frozen=True)
class Extent:
    """`begun` is 0 where the format does not tell. Past `readable` frames, ASE would make up what is missing."""

    begun: int
    readable: int | None = None
    cause: str = "the file is damaged or unfinished"


def extent_of(kind: str, content: bytes) -> Extent:
    begun = max((len(re.findall(marker, content, re.MULTILINE)) for marker in _MARKERS.get(kind, ())), default=0)
    if kind == "vasp-xml":
        return _xml_extent(content, begun)
    if kind == "lammps-dump-text" and _lacks_last_atoms(content):
        return Extent(begun, readable=begun - 1)
    if kind == "proteindatabank":
        return Extent(begun, readable=_models_before_an_unclosed_one(content))
    if kind in _STEPS:
        beginning, endings = _STEPS[kind]
        last_step = content.rfind(beginning)
        if last_step > max(content.rfind(ending) for ending in endings):
            # The unfinished step counts once, whether or not it got as far as a marker.
            return Extent(extent_of(kind, content[:last_step] + endings[0]).begun + 1)
    return Extent(begun)


def _lacks_last_atoms(content: bytes) -> bool:
    """ASE takes a LAMMPS frame that is cut among its atoms for a smaller one."""
    frame = content[max(content.rfind(b"ITEM: NUMBER OF ATOMS"), 0) :]
    found = re.match(rb"ITEM: NUMBER OF ATOMS\s+(\d{1,18})\s.*?ITEM: ATOMS[^\n]*(.*)", frame, re.DOTALL)
    return found is not None and len(found[2].strip().splitlines()) < int(found[1])


def _models_before_an_unclosed_one(content: bytes) -> int | None:
    """ASE joins a PDB model that has lost its end to the next one."""
    marks = re.findall(rb"^(?:MODEL |END)", content, re.MULTILINE)
    followers = [following for mark, following in pairwise(marks) if mark == b"MODEL "]
    return followers.index(b"MODEL ") if b"MODEL " in followers else None


def _xml_extent(content: bytes, begun: int) -> Extent:
    parser = expat.ParserCreate()
    try:
        parser.Parse(content, True)
    except expat.ExpatError as error:
        readable = content.count(b"</calculation>", 0, parser.ErrorByteIndex)
        cause = f"the XML breaks at line {error.lineno} ({expat.ErrorString(error.code)})"
        return Extent(max(begun, readable + 1), readable, cause)
    return Extent(begun)
