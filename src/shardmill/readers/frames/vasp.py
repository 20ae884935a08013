"""VASP's OUTCAR and vasprun.xml, with what ASE misses in them: unconverged, predicted and damaged steps."""

import codecs
import posixpath
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any, Self
from xml.parsers import expat

from shardmill.readers.frames import through_dpdata
from shardmill.readers.frames.ase_files import AseReader, ase_format, frames_begun, steps_begun
from shardmill.readers.frames.builder import NOT_PRINTED, PREDICTED, Fault
from shardmill.readers.frames.images import UNCONVERGED
from shardmill.readers.frames.whole_files import ExpectedFrames
from shardmill.storage import files
from shardmill.storage.cache import Cache
from shardmill.storage.inputs.finding import InputFile
from shardmill.storage.inputs.sources import Source
from shardmill.storage.inputs.unpacking import plain_name
from shardmill.storage.urls import is_web

_ASCII_ONLY = bytes(range(128)) + b"?" * 128
# In eV. A vasprun.xml has eight decimals, so it cannot show that a smaller EDIFF was reached.
_LEAST_EDIFF = 1e-7
# Stands for a number that VASP printed as stars or NaN.
_OVERFLOW = 1e30
# In bytes. An empty file is smaller than this once it is compressed.
_EMPTY_ARCHIVE = 100

_OUTCAR_STEP_END = b"FREE ENERGIE OF THE ION-ELECTRON SYSTEM"
_OUTCAR_AFTER_STEP = re.compile(rb"(\n  energy  without entropy=[^\n]*\n)")
_OUTCAR_TERSE = re.compile(rb"NWRITE = +0 +write-flag")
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


@dataclass(frozen=True)
class VaspReader(AseReader):
    """VASP's OUTCAR and vasprun.xml."""

    owns_folder = True

    # A field, so that a file that was skipped is read again once dpdata is installed.
    has_dpdata: bool = field(default_factory=through_dpdata.is_installed)

    @classmethod
    def recognises(cls, name: str, head: Callable[[], bytes]) -> bool:
        """By the names that ASE takes for them, and by atomate's, as in vasprun.xml.relax1."""
        return re.search(r"OUTCAR|vasp.*\.(?i:xml)$|^vasprun\.xml\.", name) is not None

    @classmethod
    def run_of(cls, name: str, head: Callable[[], bytes]) -> str | None:
        return re.sub(r"OUTCAR|vasprun|(?i:\.xml)", "", name)

    @classmethod
    def merit(cls, file: InputFile) -> int:
        """vasprun.xml has more digits, and every step whatever NWRITE is. But VASP writes it through a buffer."""
        if "OUTCAR" in posixpath.basename(file.name):
            return 1 if file.size else -1
        if plain_name(file.name) != file.name or not file.size or is_web(file.url) or not files.serves_ranges(file.url):
            return 2 if file.size > _EMPTY_ARCHIVE else 0
        return 2 if b"</modeling>" in files.read_range(file.url, max(0, file.size - 256), file.size) else 0

    def opened(self, plain: Source, encoding: str, cache: Cache) -> tuple[Self, Source]:
        reader, _ = super().opened(plain, encoding, cache)
        # ASE knows vasprun.xml by a pattern that is case-sensitive.
        return replace(reader, file_name=re.sub(r"(?i)\.xml$|(?<=^vasprun)\.xml\..*", ".xml", reader.file_name)), plain

    def images(self, path: Path) -> Iterator[Any]:
        images = super().images(path)
        try:
            yield from islice(images, 1)
        except Exception:
            # Some builds of VASP print further columns. dpdata passes over a damaged step, so it must find them all.
            if not (self.has_dpdata and (found := _outcar_by_dpdata(path))):
                raise
            images = iter(found)
        yield from images

    def contents(self, path: Path) -> tuple[ExpectedFrames, Iterator[Any]]:
        kind, original = ase_format(path), path.read_bytes()
        # VASP copies the user's title and comments byte for byte, and ASE decodes them by the locale.
        content = original if original.isascii() else original.removeprefix(codecs.BOM_UTF8).translate(_ASCII_ONLY)
        skipped = [PREDICTED if is_predicted else "" for is_predicted in _predicted_steps(kind, content)]
        if skipped and kind == "vasp-out":
            content = _ML_BLOCK.sub(b"", content)
        elif kind == "vasp-out" and _OUTCAR_TERSE.search(content):
            content, skipped = _without_unprinted_steps(content)
        if content != original:
            path.write_bytes(content)
        expected = _expected_in_xml(content) if kind == "vasp-xml" else _expected_in_outcar(content)
        # Without any DFT step, ASE fails or gives the input structure.
        computed = islice(self.images(path), 0 if skipped and all(skipped) else expected.readable)
        steps = _all_steps(computed, skipped, unconverged_steps(kind, content))
        return expected._replace(begun=expected.begun + sum(map(bool, skipped)), readable=None), steps


def _outcar_by_dpdata(path: Path) -> list[Any]:
    try:
        found = list(through_dpdata.read("vasp/outcar", path, convergence_check=False))
    except Exception:
        return []
    return found if len(found) == path.read_bytes().count(_OUTCAR_STEP_END) else []


def _all_steps(computed: Iterator[Any], skipped: list[str], unconverged: dict[int, float]) -> Iterator[Any]:
    """`skipped` has for each step the reason why it is not among the `computed`, or nothing."""
    numbered = enumerate(computed)
    for reason in chain(skipped, repeat("")):
        if reason:
            yield Fault(reason, "")
            continue
        number, image = next(numbered, (0, None))
        if image is None:
            return
        if number in unconverged:
            image.info[UNCONVERGED] = unconverged[number]
        yield image


def _without_unprinted_steps(outcar: bytes) -> tuple[bytes, list[str]]:
    """With NWRITE = 0, only the first and the last step have positions and forces."""
    *steps, rest = _OUTCAR_AFTER_STEP.split(outcar)
    whole = [body + end for body, end in zip(steps[::2], steps[1::2], strict=True)]
    reasons = ["" if not number or b"TOTAL-FORCE" in step else NOT_PRINTED for number, step in enumerate(whole)]
    return b"".join(step for step, reason in zip(whole, reasons, strict=True) if not reason) + rest, reasons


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
