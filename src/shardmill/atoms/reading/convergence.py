"""The ionic steps of a VASP run whose self-consistent (SCF) loop ended without converging. ASE reads them like others.

Only the OUTCAR of VASP 6 says so. VASP 5 prints "EDIFF is reached" even when it has run out of iterations, and a
vasprun.xml says nothing. So a step counts if it took all NELM iterations, and the last still changed the energy by
EDIFF or more.
"""

import re
from collections.abc import Iterator

# The key of `Atoms.info` under which a reader passes on such a step's last change of energy.
UNCONVERGED = "shardmill unconverged"
# In eV. A vasprun.xml has eight decimals, so it cannot show that a smaller EDIFF was reached.
_LEAST_EDIFF = 1e-7
# Stands for a number that VASP printed as stars or NaN.
_OVERFLOW = 1e30

_OUTCAR_STEP_END = b"FREE ENERGIE OF THE ION-ELECTRON SYSTEM"
_OUTCAR_NELM = re.compile(rb"NELM\s*=\s*(\d{1,9});")
_OUTCAR_EDIFF = re.compile(rb"EDIFF\s*=\s*(\S+)\s+stopping-criterion")
# Of the total energy, and of the band energy. VASP wants both below EDIFF.
_OUTCAR_CHANGES = re.compile(rb"total energy-change \(2\. order\) *:([^(\n]*)\(([^)\n]*)\)")
_OUTCAR_GAVE_UP = re.compile(rb"aborting loop (?:EDIFF was not reached|because hard stop)")
_XML_NELM = re.compile(rb'name="NELM"\s*>\s*(\d{1,9})')
_XML_EDIFF = re.compile(rb'name="EDIFF"\s*>([^<]*)')
_XML_ENERGY = re.compile(rb'name="e_fr_energy"\s*>([^<]*)')


def unconverged_steps(kind: str, content: bytes) -> dict[int, float]:
    """By frame, the size of the last change of energy in eV. `kind` is ASE's name for the format."""
    steps = {"vasp-out": _outcar_steps, "vasp-xml": _xml_steps}.get(kind)
    return dict(steps(content)) if steps else {}


def _outcar_steps(content: bytes) -> Iterator[tuple[int, float]]:
    header, _, steps = content.partition(b"Iteration")
    limits = _limits(_OUTCAR_NELM, _OUTCAR_EDIFF, header)
    for frame, step in enumerate(steps.split(_OUTCAR_STEP_END)[:-1]):
        # Restarted runs are often joined into one file, each with its own header.
        limits = _limits(_OUTCAR_NELM, _OUTCAR_EDIFF, step) or limits
        if changes := _OUTCAR_CHANGES.findall(step):
            last = max(abs(_number(text)) for text in changes[-1])
            if _OUTCAR_GAVE_UP.search(step) or _ran_out(len(changes), last, limits):
                yield frame, last


def _xml_steps(content: bytes) -> Iterator[tuple[int, float]]:
    header, *steps = content.split(b"<calculation>")
    limits = _limits(_XML_NELM, _XML_EDIFF, header)
    for frame, step in enumerate(steps):
        # The iterations of a linear response come after the structure.
        if energies := _XML_ENERGY.findall(step.partition(b"<structure")[0]):
            before, after = [0.0, *map(_number, energies[-2:])][-2:]
            last = _OVERFLOW if after == _OVERFLOW else abs(after - before)
            if _ran_out(len(energies), last, limits):
                yield frame, last


def _limits(nelm: re.Pattern[bytes], ediff: re.Pattern[bytes], text: bytes) -> tuple[int, float] | None:
    """The first of each: a vasprun.xml may have a second NELM, which is that of the response functions."""
    iterations, change = nelm.search(text), ediff.search(text)
    return (int(iterations[1]), max(_number(change[1]), _LEAST_EDIFF)) if iterations and change else None


def _ran_out(iterations: int, last_change: float, limits: tuple[int, float] | None) -> bool:
    return limits is not None and iterations >= limits[0] and last_change >= limits[1]


def _number(text: bytes) -> float:
    try:
        return value if abs(value := float(text)) < _OVERFLOW else _OVERFLOW
    except ValueError:
        return _OVERFLOW
