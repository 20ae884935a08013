"""VASP's OUTCAR and vasprun.xml, with what ASE misses in them: unconverged, predicted and damaged steps."""

import codecs
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any, Self
from xml.parsers import expat

from shardmill.readers.frames.ase_files import AseReader, ase_format, frames_begun, steps_begun
from shardmill.readers.frames.builder import PREDICTED, Fault
from shardmill.readers.frames.whole_files import UNCONVERGED, ExpectedFrames
from shardmill.storage.cache import Cache
from shardmill.storage.inputs.sources import Source
from shardmill.storage.inputs.unpacking import plain_name

_ASCII_ONLY = bytes(range(128)) + b"?" * 128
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
_ML_END = rb"ML energy  without entropy[^\n]*"
_ML_BLOCK = re.compile(
    rb"(?:ML FORCE on cell|POSITION +TOTAL-FORCE \(eV/Angst\) \(ML\)).*?(?:" + _ML_END + rb"|\Z)", re.DOTALL
)
_OUTCAR_MARKS = re.compile(rb"(ML )?FREE ENERGIE OF THE ION-ELECTRON SYSTEM")
_XML_MARKS = re.compile(rb"<calculation>.*?(?:</calculation>|\Z)|(<structure>)", re.DOTALL)


class VaspReader(AseReader):
    """VASP's OUTCAR and vasprun.xml."""

    @classmethod
    def recognises(cls, name: str, head: Callable[[], bytes]) -> bool:
        """By the names that ASE takes for them."""
        return re.search(r"OUTCAR|vasp.*\.(?i:xml)$", name) is not None

    @classmethod
    def warnings(cls, names: Sequence[str]) -> Iterator[str]:
        names_by_folder: dict[str, set[str]] = defaultdict(set)
        for folder, name in map(posixpath.split, map(plain_name, names)):
            names_by_folder[folder].add(name)
        if doubled := [folder for folder, found in names_by_folder.items() if found >= {"OUTCAR", "vasprun.xml"}]:
            others = f" and {len(doubled) - 1:,} more" if len(doubled) > 1 else ""
            yield (
                f"Both OUTCAR and vasprun.xml are read from the folder {doubled[0]}{others}, so each step is read "
                "twice. Select one of the two with a pattern such as 'runs/**/vasprun.xml'."
            )

    def opened(self, plain: Source, encoding: str, cache: Cache) -> tuple[Self, Source]:
        reader, _ = super().opened(plain, encoding, cache)
        # ASE knows vasprun.xml by a pattern that is case-sensitive.
        return replace(reader, file_name=re.sub(r"(?i)\.xml$", ".xml", reader.file_name)), plain

    def contents(self, path: Path) -> tuple[ExpectedFrames, Iterator[Any]]:
        kind, original = ase_format(path), path.read_bytes()
        # VASP copies the user's title and comments byte for byte, and ASE decodes them by the locale.
        content = original if original.isascii() else original.removeprefix(codecs.BOM_UTF8).translate(_ASCII_ONLY)
        predicted = _predicted_steps(kind, content)
        if predicted and kind == "vasp-out":
            content = _ML_BLOCK.sub(b"", content)
        if content != original:
            path.write_bytes(content)
        expected = _expected_in_xml(content) if kind == "vasp-xml" else _expected_in_outcar(content)
        # Without any DFT step, ASE fails or gives the input structure.
        computed = islice(self.images(path), 0 if predicted and all(predicted) else expected.readable)
        steps = _all_steps(computed, predicted, unconverged_steps(kind, content))
        return expected._replace(begun=expected.begun + sum(predicted), readable=None), steps


def _all_steps(computed: Iterator[Any], predicted: list[bool], unconverged: dict[int, float]) -> Iterator[Any]:
    numbered = enumerate(computed)
    for is_predicted in chain(predicted, repeat(False)):
        if is_predicted:
            yield Fault(PREDICTED, "")
            continue
        number, image = next(numbered, (0, None))
        if image is None:
            return
        if number in unconverged:
            image.info[UNCONVERGED] = unconverged[number]
        yield image


def _predicted_steps(kind: str, content: bytes) -> list[bool]:
    """For each step of a VASP run with a machine-learned force field, whether that made it. Empty for other files."""
    if kind == "vasp-xml" and b"ML_LMLFF" in content:
        return [bool(found[1]) for found in _XML_MARKS.finditer(content)]
    if kind != "vasp-out" or b"ML FREE ENERGIE" not in content:
        return []
    marks = b"".join(b"M" if of_ml else b"D" for of_ml in _OUTCAR_MARKS.findall(content))
    # The force field reports on every step, and DFT follows where it is unsure.
    return [step == b"M" for step in re.findall(rb"M?D|M", marks)]


def _expected_in_outcar(content: bytes) -> ExpectedFrames:
    markers = (rb"TOTAL-FORCE \(eV/Angst\)[ \r]*$", _OUTCAR_STEP_END)
    endings = (b"energy  without entropy", b"General timing and accounting")
    return ExpectedFrames(steps_begun(content, markers, b"- Iteration ", endings))


def _expected_in_xml(content: bytes) -> ExpectedFrames:
    """ASE stops at the first error in the XML, without raising."""
    begun, parser = frames_begun(content, (b"<calculation>", b"</calculation>")), expat.ParserCreate()
    try:
        parser.Parse(content, True)
    except expat.ExpatError as error:
        readable = content.count(b"</calculation>", 0, parser.ErrorByteIndex)
        cause = f"the XML breaks at line {error.lineno} ({expat.ErrorString(error.code)})"
        return ExpectedFrames(max(begun, readable + 1), readable, cause)
    return ExpectedFrames(begun)


def unconverged_steps(kind: str, content: bytes) -> dict[int, float]:
    """The steps whose self-consistent (SCF) loop did not converge, each with its last change of energy in eV.

    Only the OUTCAR of VASP 6 says so. VASP 5 prints "EDIFF is reached" even when it has run out of iterations, and a
    vasprun.xml says nothing. So a step counts if it took all NELM iterations, and the last still changed the energy by
    EDIFF or more. `kind` is ASE's name for the format.
    """
    return dict(_xml_steps(content) if kind == "vasp-xml" else _outcar_steps(content))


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
