"""Plain text, in which each line is a record."""

from codecs import BOM_UTF8
from collections.abc import Callable

import numpy as np

from shardmill.errors import InputError
from shardmill.ragged import Array, Texts
from shardmill.readers.text.base import SKIP, BrokenRecord, Faults, Reader, TextBatch, decoded
from shardmill.readers.text.paragraphs import wrapping_width
from shardmill.readers.text.tmx import is_xml
from shardmill.storage.inputs.lines import not_utf8, split_lines, stripped
from shardmill.storage.inputs.shards import Shard
from shardmill.storage.inputs.sources import Source
from shardmill.storage.inputs.unpacking import suffix_of


class PlainText(Reader):
    """Plain text, with one document per line."""

    has_fields = False
    quotes_lines = True

    def recognises(self, source: Source) -> bool:
        """It takes what no other reader does. A wrong guess would silently tokenize markup, so doubt is an error."""
        if self.keys.holds == "line":
            return True
        if suffix_of(source.name) in ("arrow", "parquet"):
            raise InputError(
                f"{source.name} is not JSONL, valid Parquet, Arrow or plain text. To take each line as a document, "
                "pass --input_format text."
            )
        if is_xml(source):
            raise InputError(
                f"{source.name} is XML, so each line would be a document, tags included. Extract the text first, "
                "or pass --input_format text if you want the markup."
            )
        if self.keys.document == "auto" and (width := wrapping_width(source)):
            raise InputError(
                f"{source.name} is wrapped at about {width} characters, so each line would be a document that ends in "
                "the middle of a sentence. Pass --document paragraph, --document file or --document line."
            )
        return True

    def read(self, shard: Shard, faults: Faults) -> TextBatch:
        lines = valid_lines(shard, faults)
        return lines.with_texts(_as_documents(lines.texts)) if self.keys.holds == "document" else lines


def _as_documents(lines: Texts) -> Texts:
    """Each line without its line end and any byte-order mark. A blank line is an empty document."""
    view = np.frombuffer(lines.data, np.uint8)
    # Files that were joined end to end leave their marks at the starts of lines.
    marked = np.all([view.take(lines.starts + at, mode="clip") == byte for at, byte in enumerate(BOM_UTF8)], axis=0)
    starts = lines.starts + len(BOM_UTF8) * marked
    stops = lines.stops - (view[lines.stops - 1] == ord("\r"))
    return Texts(lines.data, starts, np.where(stripped(Texts(lines.data, starts, stops)).lengths > 0, stops, starts))


def valid_lines(shard: Shard, faults: Faults) -> TextBatch:
    """The lines that are UTF-8, blank ones included."""
    lines = split_lines(shard)
    if lines.first_bad_byte() is None:
        return TextBatch((lines.texts,), np.arange(len(lines.texts)))
    return valid_texts(lines.texts, faults, nulls=np.zeros(len(lines.texts), bool))


def valid_texts(texts: Texts, faults: Faults, nulls: Array, explain: Callable[[int], str] = not_utf8) -> TextBatch:
    keep = np.ones(len(texts), bool)
    for row, (text, is_null) in enumerate(zip(texts.as_bytes(), nulls.tolist(), strict=True)):
        try:
            if is_null:
                raise BrokenRecord("no_text", f"the text is null. {SKIP}")
            decoded(text, explain)
        except BrokenRecord as fault:
            faults.add(row, fault)
            keep[row] = False
    return TextBatch((texts,), np.arange(len(texts))).take(keep)
