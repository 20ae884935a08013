"""A JSON array of records, read in bounded memory."""

from collections.abc import Iterator
from typing import Any

import ijson

from shardmill.errors import InputError
from shardmill.readers.text.base import SKIP, BrokenRecord
from shardmill.readers.text.records import Numbered, RecordReader
from shardmill.storage.inputs.sources import Source
from shardmill.storage.inputs.unpacking import suffix_of


class JsonArray(RecordReader):
    """One JSON array of objects."""

    unit = "element"

    def recognises(self, source: Source) -> bool:
        head = source.head().lstrip()
        is_of_objects = head[1:].lstrip().startswith(b"{") and head[1:].lstrip()[1:].lstrip().startswith(b'"')
        is_array = head.startswith(b"[") and (is_of_objects or suffix_of(source.name) == "json")
        return is_array and self.keys.holds != "line"

    def format_of(self, source: Source) -> str:
        return "JSON"

    def first_record(self, source: Source) -> dict[str, Any]:
        return next((record if isinstance(record, dict) else {} for _, record in self.records(source)), {})

    def records(self, source: Source) -> Iterator[Numbered]:
        number = 0
        with source.stream() as stream:
            try:
                for number, element in enumerate(ijson.items(stream, "item", use_float=True), 1):
                    is_object = isinstance(element, dict)
                    yield number, element if is_object else BrokenRecord("malformed", f"not a JSON object. {SKIP}")
            # Nothing tells where the next element starts, so this one cannot be skipped.
            except (ijson.JSONError, UnicodeDecodeError) as error:
                message = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else str(error)
                raise InputError(
                    f"{source.name}, element {number + 1}: not valid JSON ({message.splitlines()[0].rstrip('.')}). "
                    "Mend the file, or download it again."
                ) from None
