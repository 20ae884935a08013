"""The parts of VASP's and Quantum ESPRESSO's output that ASE misreads, taken out before it sees them."""

import re

_ML_END = rb"ML energy  without entropy[^\n]*"
_ML_BLOCK = re.compile(
    rb"(?:ML FORCE on cell|POSITION +TOTAL-FORCE \(eV/Angst\) \(ML\)).*?(?:" + _ML_END + rb"|\Z)", re.DOTALL
)
_OUTCAR_MARKS = re.compile(rb"(ML )?FREE ENERGIE OF THE ION-ELECTRON SYSTEM")
_XML_MARKS = re.compile(rb"<calculation>.*?(?:</calculation>|\Z)|(<structure>)", re.DOTALL)
_ESPRESSO_GEOMETRY = re.compile(rb"(?=Program PWSCF|ATOMIC_POSITIONS)")
# A run with exact exchange marks its final energy with two.
_ESPRESSO_ENERGY = re.compile(rb"^!!? +total energy", re.MULTILINE)


def predicted_steps(kind: str, content: bytes) -> list[bool]:
    """For each step of a VASP run with a machine-learned force field, whether that made it. Empty for other files."""
    if kind == "vasp-xml" and b"ML_LMLFF" in content:
        return [bool(found[1]) for found in _XML_MARKS.finditer(content)]
    if kind != "vasp-out" or b"ML FREE ENERGIE" not in content:
        return []
    marks = b"".join(b"M" if of_ml else b"D" for of_ml in _OUTCAR_MARKS.findall(content))
    # The force field reports on every step, and DFT follows where it is unsure.
    return [step == b"M" for step in re.findall(rb"M?D|M", marks)]


def as_ase_needs(kind: str, content: bytes) -> bytes:
    if kind == "vasp-out" and b"ML FREE ENERGIE" in content:
        return _ML_BLOCK.sub(b"", content)
    if kind == "espresso-out":
        return b"".join(map(_with_last_energy, _ESPRESSO_GEOMETRY.split(content)))
    return content


def _with_last_energy(geometry: bytes) -> bytes:
    """ASE takes the first energy, and the forces go with the last."""
    *earlier, last = _ESPRESSO_ENERGY.split(geometry)
    return b"     total energy".join(earlier) + b"!    total energy" + last if earlier else last
