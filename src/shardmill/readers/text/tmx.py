"""The translation units of a TMX file. Entities are never expanded, and no other file is ever fetched."""

import codecs
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import IO
from xml.parsers import expat

from shardmill.errors import InputError
from shardmill.readers.text.base import SKIP, BrokenRecord, some_names
from shardmill.readers.text.records import Numbered, RecordReader
from shardmill.storage.inputs.sources import Source
from shardmill.storage.inputs.unpacking import suffix_of

# These hold the markup of the original document, such as <b>, and not its text.
_CODES = {"bpt", "ept", "it", "ph", "ut"}
# A code's `type`, or the markup in it, that ends a line, a paragraph or a cell, or that stands for a space.
_SEPARATES = re.compile(
    r"(?i)^(x-)?([lpc]b|br|tab|nbsp|(line|page|column)?-?break)\b|</?(\w+:)?(br|hr|p|div|li|d[dt]|t[dhr]|h[1-6]|tab)\b"
    r"|\\(par|line|tab|cell|page|n|r|t)\b|&(nbsp|#160|#xa0);"
)
# The same for one that may stand inside a word: a soft hyphen, an index mark, or a change of style.
_JOINS = re.compile(r"(?i)shy|hyph|^index\b|\\-|</?([abisu]|em|strong|span|font|su[bp]|wbr)\b")
# XML cannot hold these characters, so they can mark where a code stood.
_BREAK, _PLACEHOLDER = "\x01", "\x02"
_MARKS = re.compile(f"[{_BREAK}{_PLACEHOLDER}]+")
_NEXT_UNIT = re.compile(rb"<(\w+:)?tu[\s>]|</(\w+:)?body[\s>]")
_BLOCK = 1 << 16
_DECLARED = re.compile(rb"""\s*<\?xml[^>]*encoding\s*=\s*["']([\w.-]+)""")
_INDENTATION = re.compile(r"\n[ \t]+")
_XML_OPENING = re.compile(r"<(\?xml|!DOCTYPE|tmx|xliff|mteval|srcset|refset|tstset)[\s>]")
_XML_SUFFIXES = ("xml", "tmx", "sgm", "xlf", "xliff")
_SAMPLE_UNITS = 1000


class Tmx(RecordReader):
    """The XML of translation memories. Its fields are language codes."""

    record_name = "unit"

    def recognises(self, source: Source) -> bool:
        """Among sentences it takes all XML, and says so if that is not TMX."""
        return self.keys.holds in ("pair", "line") and is_xml(source)

    def format_of(self, source: Source) -> str:
        return "XML"

    def languages(self, source: Source) -> list[str]:
        units = islice(_units_of(source), _SAMPLE_UNITS)
        return list(dict.fromkeys(language for unit in units for language in unit.languages()))

    def records(self, source: Source) -> Iterator[Numbered]:
        """A unit that lacks one of the languages has an empty text for it."""
        wanted, seen = {name: _normalized(name) for name in self.keys.names}, dict[str, None]()
        for unit in _units_of(source):
            seen |= dict.fromkeys(unit.segments)
            yield unit.line, unit.fault or _texts(unit, wanted, self.keys.flag)
        for name, language in wanted.items():
            if not _matches(language, [*seen], wanted.values()):
                raise InputError(
                    f"{source.name} has no text in `{name}`. Its languages are: {some_names(seen) or 'none'}. "
                    f"Choose two with {self.keys.flag}."
                )


@dataclass
class Unit:
    line: int
    # The pieces of each language's text, under its normalized code.
    segments: dict[str, list[str]] = field(default_factory=dict)
    fault: BrokenRecord | None = None
    # As the unit or the header gives it.
    source_language: str = ""

    def languages(self) -> list[str]:
        """The source comes first."""
        sources = _matches(self.source_language, [*self.segments], wanted=[])
        return sorted(self.segments, key=lambda language: language not in sources)


@dataclass
class _Damage(Exception):
    """The offset and line count from where its parser began."""

    offset: int
    line: int
    cause: str


def declared_encoding(source: Source) -> str:
    """A declaration that can be read as ASCII is wrong if it says UTF-16: the file was converted since."""
    declared = _DECLARED.match(source.head())
    try:
        name = codecs.lookup(declared[1].decode()).name if declared else "utf-8"
        "a".encode(name)
    except LookupError:
        return "utf-8"
    return "utf-8" if name.startswith("utf") else name


def is_xml(source: Source) -> bool:
    head = source.head().decode(errors="replace").lstrip()
    return bool(_XML_OPENING.match(head)) or (suffix_of(source.name) in _XML_SUFFIXES and head.startswith("<"))


def _normalized(code: str) -> str:
    return code.strip().lower().replace("_", "-")


def _matches(language: str, codes: list[str], wanted: Collection[str]) -> list[str]:
    """The code itself, or else its variants (en-us for en), or else its base (en for en-us)."""
    if language in codes:
        return [language]
    free = [code for code in codes if code not in wanted]
    variants = [code for code in free if code.startswith(f"{language}-")]
    return variants or [code for code in free if language.startswith(f"{code}-")]


def _texts(unit: Unit, wanted: dict[str, str], flag: str) -> dict[str, str] | BrokenRecord:
    texts = {}
    for name, language in wanted.items():
        codes = _matches(language, [*unit.segments], wanted.values())
        if len(codes) > 1:
            return BrokenRecord("no_text", f"`{language}` could be {some_names(codes)}. Give {flag} the full code.")
        texts[name] = _INDENTATION.sub("\n", _MARKS.sub(_gap, "".join(unit.segments[codes[0]]))) if codes else ""
    return texts


def _gap(marks: re.Match[str]) -> str:
    """A placeholder of unknown kind separates words only in a script with spaces, which letter case is a sign of."""
    sides = marks.string[: marks.start()][-1:], marks.string[marks.end() :][:1]
    if _BREAK in marks[0]:
        return " " * all(side.strip() for side in sides)
    return " " * all(side.isdigit() or side.islower() or side.isupper() for side in sides)


def _units_of(source: Source) -> Iterator[Unit]:
    """XML that is not well-formed costs only its unit: a new parser goes on from the next one."""
    reader = _Parser(source.name, source.start)
    with source.stream() as stream:
        while True:
            block = stream.read(_BLOCK)
            try:
                reader.parser.Parse(block, not block)
                damage = None
            except expat.ExpatError as error:
                damage = _Damage(reader.parser.ErrorByteIndex, error.lineno, expat.ErrorString(error.code))
            except _Damage as error:
                damage = error
            yield from reader.finished
            reader.finished.clear()
            if damage:
                reader = reader.after(damage, stream)
            elif not block:
                return


def _seek_next_unit(stream: IO[bytes], start: int) -> int | None:
    """Go to the next unit or to the end of the body, and count the line ends on the way."""
    stream.seek(start)
    lines, passed = 0, b""
    while block := stream.read(_BLOCK):
        # A tag may lie across two blocks.
        lines, passed = lines + passed[:-64].count(b"\n"), passed[-64:] + block
        if found := _NEXT_UNIT.search(passed):
            stream.seek(stream.tell() - len(passed) + found.start())
            return lines + passed.count(b"\n", 0, found.start())
    return None


class _Parser:
    def __init__(self, name: str, start: int, lines_before: int = 0) -> None:
        self.finished: list[Unit] = []
        self._name, self._start_offset, self._lines_before = name, start, lines_before
        self._unit: Unit | None = None
        self._language = self._source_language = ""
        # The tag of each open element, and where its text goes, if anywhere.
        self._open: list[tuple[str, list[str] | None]] = []
        self.parser = expat.ParserCreate("utf-8")
        self.parser.buffer_text = True
        self.parser.StartElementHandler, self.parser.EndElementHandler = self._start, self._end
        self.parser.CharacterDataHandler = self._text
        self.parser.EntityDeclHandler, self.parser.SkippedEntityHandler = self._declared, self._undeclared

    def after(self, damage: _Damage, stream: IO[bytes]) -> "_Parser":
        """A reader for the rest of the body, which has the broken unit to report."""
        line, cause = self._lines_before + damage.line, damage.cause
        outer = [tag for tag, _ in self._open[:2]]
        opening = "".join(f"<{tag}>" for tag in outer).encode()
        # Past the place where this reader began, so that the next one gets further.
        at = self._start_offset + max(damage.offset, len(opening) + 1)
        in_body = len(outer) == 2 and outer[1].endswith("body")
        if not in_body or (lines := _seek_next_unit(stream, at)) is None:
            raise InputError(
                f"{self._name}, line {line}: not well-formed XML ({cause}). "
                "Fix it, download it again if it is truncated, or check --encoding."
            ) from None
        reader = _Parser(self._name, stream.tell() - len(opening), lines_before=line + lines - 1)
        reader._source_language = self._source_language
        reader.parser.Parse(opening)
        advice = "Fix it, check --encoding, or pass --on_error skip."
        fault = BrokenRecord("malformed", f"not well-formed XML on line {line} ({cause}). {advice}")
        reader.finished.append(replace(self._unit or Unit(line), fault=fault))
        return reader

    def _start(self, full_tag: str, attributes: dict[str, str]) -> None:
        tag = full_tag.rpartition(":")[2]
        if not self._open and tag != "tmx":
            raise InputError(f"{self._name} is XML, but not TMX: its root is <{tag[:40]}>. Save it as TMX or TSV.")
        target = self._open[-1][1] if self._open else None
        if tag in _CODES:
            target = [f"{attributes.get('type', '')} "]
        elif tag == "header":
            self._source_language = _normalized(attributes.get("srclang", ""))
        elif tag == "tu":
            if self._unit:
                raise _Damage(self.parser.CurrentByteIndex, self.parser.CurrentLineNumber, "<tu> is not closed")
            language = _normalized(attributes.get("srclang", self._source_language))
            self._unit = Unit(self._lines_before + self.parser.CurrentLineNumber, source_language=language)
        elif tag == "tuv":
            # TMX 1.1 has `lang`.
            self._language = _normalized(attributes.get("xml:lang") or attributes.get("lang", ""))
        elif tag == "seg" and self._unit and self._language not in self._unit.segments:
            target = self._unit.segments[self._language] = []
        self._open.append((full_tag, target))

    def _end(self, full_tag: str) -> None:
        tag, (_, pieces) = full_tag.rpartition(":")[2], self._open.pop()
        if tag == "tu" and self._unit:
            self.finished.append(self._unit)
            self._unit = None
        elif tag in _CODES and (target := self._open[-1][1]) is not None:
            code = "".join(pieces or [])
            if _SEPARATES.search(code):
                target.append(_BREAK)
            elif tag == "ph" and not _JOINS.search(code):
                target.append(_PLACEHOLDER)

    def _text(self, text: str) -> None:
        if (target := self._open[-1][1]) is not None:
            target.append(text)

    def _declared(self, entity: str, *_: object) -> None:
        raise InputError(
            f"{self._name}, line {self.parser.CurrentLineNumber}: it declares the entity `{entity[:40]}`, "
            "and entities are not expanded. Replace each entity with its text."
        )

    def _undeclared(self, entity: str, _: bool) -> None:
        in_code = any(tag.rpartition(":")[2] in _CODES for tag, _ in self._open)
        if self._unit and self._open[-1][1] is not None and not in_code:
            self._unit.fault = BrokenRecord("malformed", f"the XML entity &{entity[:40]}; is not defined. {SKIP}")
