"""From the paths that a user names to shards of text: which reader takes each file, and which files share a shard."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any

from shardmill.errors import InputError
from shardmill.readers.text import READERS
from shardmill.readers.text.base import Keys, Opened, Reader, TextShard
from shardmill.readers.text.extracting import Extracting
from shardmill.readers.text.plain import PlainText
from shardmill.readers.text.sampling import sampled_files
from shardmill.readers.text.tmx import declared_encoding
from shardmill.storage.cache import Cache
from shardmill.storage.inputs.finding import InputFile, listed
from shardmill.storage.inputs.sources import Source, as_text, check_not_empty, open_binary
from shardmill.storage.inputs.trees import is_binary
from shardmill.storage.workspace import Workspace

_FIRST_FILES = 16
# Settles the keys of one file, once its reader is known.
ChooseKeys = Callable[[Reader, Source], Keys]


def text_shards(
    space: Workspace[Any], patterns: list[str], keys: Keys, chosen: str = "auto", choose_keys: ChooseKeys | None = None
) -> list[TextShard]:
    """`chosen` is the value of --input_format. Neighbouring files share a shard only if they are read in one way."""
    inputs = sampled_files(space, space.files(patterns, unpacks=True))
    found = space.with_cache(partial(_open, keys, chosen, space.options.encoding, choose_keys), inputs)
    if binary := [file.name for file, (source, _) in zip(inputs, found, strict=True) if not source]:
        space.warnings.append(f"Left out as binary files: {listed(binary)}.")
    if len(binary) == len(inputs):
        raise InputError(f"{inputs[0].name} is a binary file, and there is no other input.")
    space.warnings += check_not_empty([source for source, _ in found if source])
    # Pages and other whole files come last, each kind together, since only files of one kind can share a shard.
    opened = sorted(
        (file for _, file in found if file),
        key=lambda file: type(file.reader).__name__ if isinstance(file.reader, Extracting) else "",
    )
    space.warnings += _warnings(opened)
    # A header without rows is a fault only where the user has named its columns.
    hollow = [file.source for file in opened if file.source.is_empty and file.reader.keys.names]
    for source in hollow:
        if source.file.named or len(hollow) == len(opened):
            raise InputError(f"{source.name} has no rows.")
    filled = (file for file in opened if not file.source.is_empty)
    return [
        TextShard((replace(shard, unit=unit),), reader, skip=space.options.on_error == "skip")
        for (reader, unit), alike in groupby(filled, lambda file: (file.reader, file.unit))
        for shard in reader.cut(space, [file.source for file in alike])
    ]


def plain_texts(space: Workspace[Any], inputs: list[InputFile], remedy: str) -> list[Source]:
    """As `space.texts`, but JSON, Parquet, XML and the like are refused, with this advice."""
    found = space.with_cache(partial(_recognised, Keys((), "", "line"), "auto", space.options.encoding), inputs)
    space.warnings += check_not_empty([source for _, source in found])
    for reader, source in found:
        if reader.has_fields:
            raise InputError(f"{source.name} is {reader.format_of(source)}, not plain text. {remedy}")
    return [source for _, source in found]


def first_record(space: Workspace[Any], pattern: str, keys: Keys) -> dict[str, Any]:
    """Of the first file that is not empty."""
    found = space.with_cache(
        partial(_recognised, keys, "auto", space.options.encoding), space.files([pattern], unpacks=True)[:_FIRST_FILES]
    )
    filled = ((reader, source) for reader, source in found if not source.is_empty)
    return next((reader.first_record(reader.prepared(source, space.cache)) for reader, source in filled), {})


class _BinaryFile(Exception):
    """Among files that are each a document."""


def _recognised(keys: Keys, chosen: str, encoding: str, cache: Cache, file: InputFile) -> tuple[Reader, Source]:
    """A binary file is known by its content, whatever the user has chosen for the others."""
    readers = [READERS.load(name)(keys) for name in reversed(READERS.names)]
    named = None if chosen == "auto" else READERS.load(chosen)(keys)
    source = open_binary(file, cache)
    by_content = (each for each in readers if each.is_binary and not (named and isinstance(each, Extracting)))
    reader = next((each for each in by_content if each.recognises(source)), named)
    is_one_document = keys.document == "file" or (keys.document == "auto" and file.is_in_tree)
    if is_one_document and not isinstance(reader, Extracting) and is_binary(source.head()):
        raise _BinaryFile
    if reader and reader.is_binary:
        return reader, source
    source = as_text(source, encoding, cache)
    # XML may name its own encoding.
    if (declared := declared_encoding(source)) != "utf-8":
        source = as_text(source, declared, cache)
    if source.is_empty:
        return PlainText(keys), source
    return named or next(each for each in readers if not each.is_binary and each.recognises(source)), source


def _open(
    keys: Keys, chosen: str, encoding: str, choose_keys: ChooseKeys | None, cache: Cache, file: InputFile
) -> tuple[Source | None, Opened | None]:
    """No source stands for a binary file that is left out."""
    try:
        reader, source = _recognised(keys, chosen, encoding, cache, file)
    except _BinaryFile:
        return None, None
    if source.is_empty:
        return source, None
    prepared = reader.prepared(source, cache)
    if choose_keys:
        reader = replace(reader, keys=choose_keys(reader, prepared))
    return source, reader.open(prepared, cache)


def _warnings(opened: list[Opened]) -> list[str]:
    by_topic: dict[str, str] = {}
    if 0 < len(plain := [file.source.name for file in opened if not file.reader.has_fields]) < len(opened):
        by_topic["plain"] = (
            f"{len(plain)} of the files, such as {plain[0]}, are read as plain text, with one document per line."
        )
    for file in opened:
        for topic, warning in file.warnings.items():
            by_topic.setdefault(topic, warning)
    return list(by_topic.values())
