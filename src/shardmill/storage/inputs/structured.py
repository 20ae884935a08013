"""Files whose lines are not sentences. Read as plain text, their markup would silently be tokenized."""

import json
import re

from shardmill.errors import InputError
from shardmill.storage import files
from shardmill.storage.inputs.parquet import is_parquet
from shardmill.storage.inputs.sources import Source
from shardmill.storage.inputs.unpacking import ARROW_MAGICS, plain_name

_SAMPLE_BYTES = 1 << 16
_SAMPLE_LINES = 100
# An object with a key, or an array of strings or such objects. `{}` and `[1, 2]` could well be text.
_JSON_OPENING = re.compile(r'[\[\s]*[\[{]\s*"')
_XML_OPENING = re.compile(r"<(\?xml|!DOCTYPE|tmx|xliff|mteval|srcset|refset|tstset)[\s>]")
_XML_SUFFIXES = (".xml", ".tmx", ".sgm", ".xlf", ".xliff")


def could_be_text(source: Source) -> bool:
    return not is_parquet(source) and not source.head().startswith(ARROW_MAGICS)


def plain_texts(opened: list[tuple[bool, Source]], remedy: str) -> list[Source]:
    """The sources, opened with `could_be_text`, if all are plain text."""
    for (_, source), found in zip(opened, files.in_threads(lambda each: format_of(*each), opened), strict=True):
        if found:
            raise InputError(f"{source.name} is {found}, not plain text. {remedy}")
    return [source for _, source in opened]


def format_of(is_text: bool, source: Source) -> str | None:
    if not is_text:
        return "Parquet" if is_parquet(source) else "Arrow"
    stop = min(source.stop, source.start + _SAMPLE_BYTES)
    sample, is_cut = source.read(source.start, stop).decode(errors="replace").strip(), stop < source.stop
    lines = [line for line in sample.split("\n") if line.strip()][:_SAMPLE_LINES]
    name = plain_name(source.name).lower()
    records = sum(_is_json(line, is_cut and line is lines[-1]) for line in lines)
    if records > len(lines) / 2:
        return "JSONL"
    if _is_json(sample, is_cut):
        return "JSON"
    if is_xml(source):
        return "XML"
    # Sentences have commas too, so only the name tells CSV.
    if name.endswith(".csv") and lines and "\t" not in lines[0]:
        return "CSV (judging by its name)"
    return None


def is_xml(source: Source) -> bool:
    head, name = source.head().decode(errors="replace").lstrip(), plain_name(source.name).lower()
    return bool(_XML_OPENING.match(head)) or (name.endswith(_XML_SUFFIXES) and head.startswith("<"))


def _is_json(text: str, is_cut: bool) -> bool:
    """With `is_cut`, whether it is JSON as far as it goes."""
    if not _JSON_OPENING.match(text):
        return False
    try:
        json.loads(text, parse_int=float)
    except json.JSONDecodeError as error:
        # The cut may fall in a string, or in a word or escape such as `false` or `\u00e9`.
        return is_cut and (error.msg.startswith("Unterminated string") or error.pos >= len(text) - len(r"\u00e9"))
    except RecursionError:
        return False
    return True
