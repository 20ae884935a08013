"""The translation units of a TMX file. Entities are never expanded, and no other file is ever fetched."""

import codecs
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from xml.parsers import expat

from shardmill.errors import InputError
from shardmill.storage import files
from shardmill.storage.inputs.broken import SKIP, BrokenRecord
from shardmill.storage.inputs.extracts import Numbered
from shardmill.storage.inputs.keys import Keys, some_names
from shardmill.storage.inputs.sources import Source

# These hold the markup of the original document, such as <b>, and not its text.
_CODES = {"bpt", "ept", "it", "ph", "ut"}
_DECLARED = re.compile(rb"""\s*<\?xml[^>]*encoding\s*=\s*["']([\w.-]+)""")
_INDENTATION = re.compile(r"\n[ \t]+")


@dataclass
class Unit:
    line: int
    # The pieces of each language's text, under its normalized code.
    segments: dict[str, list[str]] = field(default_factory=dict)
    fault: BrokenRecord | None = None


def declared_encoding(source: Source) -> str:
    """A declaration that can be read as ASCII is wrong if it says UTF-16: the file was converted since."""
    declared = _DECLARED.match(source.head())
    try:
        name = codecs.lookup(declared[1].decode()).name if declared else "utf-8"
        "a".encode(name)
    except LookupError:
        return "utf-8"
    return "utf-8" if name.startswith("utf") else name


def tmx_records(source: Source, keys: Keys, by_line: bool) -> Iterator[Numbered]:
    """A unit that lacks one of the languages has an empty text for it."""
    wanted, seen = [_normalized(name) for name in keys.names], dict[str, None]()
    for number, unit in enumerate(units_of(source), 1):
        seen |= dict.fromkeys(unit.segments)
        yield unit.line if by_line else number, unit.fault or _texts(unit, wanted, keys.flag)
    for name, language in zip(keys.names, wanted, strict=True):
        if not _matches(language, [*seen], wanted):
            raise InputError(
                f"{source.name} has no text in `{name}`. Its languages are: {some_names(seen) or 'none'}. "
                f"Choose two with {keys.flag}."
            )


def _normalized(code: str) -> str:
    return code.strip().lower().replace("_", "-")


def _matches(language: str, codes: list[str], wanted: list[str]) -> list[str]:
    """The code itself, or else its variants (en-us for en), or else its base (en for en-us)."""
    if language in codes:
        return [language]
    free = [code for code in codes if code not in wanted]
    variants = [code for code in free if code.startswith(f"{language}-")]
    return variants or [code for code in free if language.startswith(f"{code}-")]


def _texts(unit: Unit, wanted: list[str], flag: str) -> list[str] | BrokenRecord:
    texts = []
    for language in wanted:
        codes = _matches(language, [*unit.segments], wanted)
        if len(codes) > 1:
            return BrokenRecord("no_text", f"`{language}` could be {some_names(codes)}. Give {flag} the full code.")
        texts.append(_INDENTATION.sub("\n", "".join(unit.segments[codes[0]])) if codes else "")
    return texts


def units_of(source: Source) -> Iterator[Unit]:
    reader = _Reader(source.name)
    try:
        for block in files.read_blocks(source.url, source.start, source.size):
            reader.parser.Parse(block)
            yield from reader.finished
            reader.finished.clear()
        reader.parser.Parse(b"", True)
        yield from reader.finished
    except expat.ExpatError as error:
        raise InputError(
            f"{source.name}, line {error.lineno}: not well-formed XML at column {error.offset + 1} "
            f"({expat.ErrorString(error.code)}). Fix it, download it again if it is truncated, or check --encoding."
        ) from None


class _Reader:
    def __init__(self, name: str) -> None:
        self.finished: list[Unit] = []
        self._name, self._unit, self._language = name, Unit(0), ""
        # Where text goes in each open element, if anywhere.
        self._targets: list[list[str] | None] = []
        self.parser = expat.ParserCreate("utf-8")
        self.parser.buffer_text = True
        self.parser.StartElementHandler, self.parser.EndElementHandler = self._start, self._end
        self.parser.CharacterDataHandler = self._text
        self.parser.EntityDeclHandler, self.parser.SkippedEntityHandler = self._declared, self._undeclared

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        tag = tag.rpartition(":")[2]
        if not self._targets and tag != "tmx":
            raise InputError(f"{self._name} is XML, but not TMX: its root is <{tag[:40]}>. Save it as TMX or TSV.")
        target = self._targets[-1] if self._targets and tag not in _CODES else None
        if tag == "tu":
            self._unit = Unit(self.parser.CurrentLineNumber)
        elif tag == "tuv":
            # TMX 1.1 has `lang`.
            self._language = _normalized(attributes.get("xml:lang") or attributes.get("lang", ""))
        elif tag == "seg" and self._language not in self._unit.segments:
            target = self._unit.segments[self._language] = []
        self._targets.append(target)

    def _end(self, tag: str) -> None:
        self._targets.pop()
        if tag.rpartition(":")[2] == "tu":
            self.finished.append(self._unit)

    def _text(self, text: str) -> None:
        if (target := self._targets[-1]) is not None:
            target.append(text)

    def _declared(self, entity: str, *_: object) -> None:
        raise InputError(
            f"{self._name}, line {self.parser.CurrentLineNumber}: it declares the entity `{entity[:40]}`, "
            "and entities are not expanded. Replace each entity with its text."
        )

    def _undeclared(self, entity: str, _: bool) -> None:
        if self._targets and self._targets[-1] is not None:
            self._unit.fault = BrokenRecord("malformed", f"the XML entity &{entity[:40]}; is not defined. {SKIP}")
