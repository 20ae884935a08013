"""flagged.tsv: a row for each finding on each frame that is written, the worst first."""

import math
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from shardmill.atoms.checks.flags import FINDING_NAMES
from shardmill.atoms.checks.placeholders import PLACEHOLDERS, notable_placeholders
from shardmill.atoms.facts import Order, ParsedShard, Scattered
from shardmill.atoms.parsing import input_places
from shardmill.errors import printable, redact
from shardmill.storage import files
from shardmill.storage.blobs import Blob
from shardmill.storage.inputs.shards import Span, locate

_ROWS_AT_ONCE = 1 << 16

# By finding, the parts of its `flag_rows`.
FlagParts = dict[str, list[Blob]]


def flag_parts(order: Order, surveys: list[Scattered]) -> FlagParts:
    """Only the findings that have a frame."""
    harmless = set(PLACEHOLDERS) - set(notable_placeholders(surveys, sum(order.facts["sets"].values())))
    names = [name for check, name in FINDING_NAMES.items() if check not in harmless]
    names += ["leaks", "near_copies", "duplicates"]
    stored = [order.blobs, *(shard.blobs for shard in surveys)]
    parts = {name: [blob for blobs in stored if (blob := blobs.get(f"flagged_{name}")) and blob.size] for name in names}
    return {name: blobs for name, blobs in parts.items() if blobs}


def flag_counts(parts: FlagParts) -> dict[str, int]:
    return {name: sum(blob.rows for blob in blobs) for name, blobs in parts.items()}


def write_table(path: Path, parts: FlagParts, parsed: Sequence[ParsedShard], spans: Sequence[Span]) -> None:
    frames, values, excess = np.concatenate(
        files.in_threads(lambda blob: blob.array(), [blob for blobs in parts.values() for blob in blobs])
    ).T
    names, findings = list(parts), np.repeat(np.arange(len(parts), dtype=np.uint8), list(flag_counts(parts).values()))
    span_numbers, numbers = locate(spans, input_places(parsed)[frames.astype(np.int64)])
    file_cells = [text_cell(redact(span.file)) for span in spans]
    worst_first = np.argsort(-excess, kind="stable")
    with path.open("w", encoding="utf-8", newline="") as stream:
        stream.write("file\tframe\tfinding\tvalue\n")
        for start in range(0, len(frames), _ROWS_AT_ONCE):
            rows = worst_first[start : start + _ROWS_AT_ONCE]
            # Millions of duplicates share a few values, so each is formatted once.
            distinct, value_numbers = np.unique(values[rows] + 0.0, return_inverse=True)
            value_cells = list(map(_number_cell, distinct.tolist()))
            columns = (each.tolist() for each in (span_numbers[rows], numbers[rows], findings[rows], value_numbers))
            lines = [
                f"{file_cells[span]}\t{number}\t{names[finding]}\t{value_cells[value]}\n"
                for span, number, finding, value in zip(*columns, strict=True)
            ]
            stream.write("".join(lines))


def text_cell(text: str) -> str:
    """A spreadsheet takes this for one cell of text and no formula, even if it also splits at commas and semicolons."""
    text = printable(text).replace("\t", "\\t").replace("\n", "\\n")
    text = f"'{text}" if re.match(r"\s*[=+\-@]", text) else text
    return '"{}"'.format(text.replace('"', '""')) if re.search(r'[",;]|\s[=+\-@]', text) else text


def _number_cell(value: float) -> str:
    return "" if math.isnan(value) else f"{round(value, 9):.6g}"
