"""The wanted fields of each record in a shard, whichever format they came from."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Literal

from shardmill.storage.inputs.broken import BrokenRecord, Faults, decoded
from shardmill.storage.inputs.cells import Columns, tab_texts
from shardmill.storage.inputs.extracts import extracted_texts
from shardmill.storage.inputs.json_fields import json_texts
from shardmill.storage.inputs.keys import Keys
from shardmill.storage.inputs.lines import Lines

# How a line holds its fields: under keys of JSON, between tabs, as an extract, or as the whole line.
Layout = Keys | Columns | Literal["extract", "line"]


@dataclass(frozen=True)
class Fields:
    layout: Layout

    @property
    def may_hold_breaks(self) -> bool:
        return isinstance(self.layout, Keys) or self.layout == "extract"

    def read(self, lines: Lines, faults: Faults) -> Iterator[tuple[int, list[bytes]]]:
        """The row and the texts of each sound record. A blank line is no record."""
        texts_of = self._parser()
        for row, line in enumerate(lines.texts.as_bytes()):
            try:
                if texts := texts_of(line):
                    yield row, texts
            except BrokenRecord as fault:
                faults.add(row, fault)

    def _parser(self) -> Callable[[bytes], list[bytes] | None]:
        if isinstance(self.layout, Keys):
            return partial(json_texts, self.layout)
        if isinstance(self.layout, Columns):
            return partial(tab_texts, self.layout)
        return extracted_texts if self.layout == "extract" else lambda line: [decoded(line).encode()]


def faults_in(lines: Lines, skip: bool) -> Faults:
    return Faults(partial(lines.where, unit=lines.shard.unit), skip)
