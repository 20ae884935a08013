"""The search for misaligned lines (slips). It works on fixed row ranges, so the shard size does not affect it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypedDict

import numpy as np

from shardmill.datasets.slips import WINDOW, Slip, find_slips, find_unrelated, merged
from shardmill.ragged import Array, offsets_of
from shardmill.storage.cache.receipts import Receipt
from shardmill.storage.inputs.line_map import Span, locate

ROWS_PER_TASK = 1_000_000
_OVERLAP = 2 * WINDOW
_MOST_NAMED = 10

# The source and the target of a shard. Each has its lines' lengths in `bytes`.
Sides = tuple[Receipt, Receipt]


class SlipFacts(TypedDict):
    slips: list[Slip]


@dataclass(frozen=True)
class Section:
    """The rows that one task searches: from `start` to `stop` of these shards, taken together."""

    sides: Sequence[Sides]
    start: int
    stop: int
    # The row of the whole input that `start` is.
    first_row: int


def sections_of(all_sides: Sequence[Sides], shards: range | None = None) -> list[Section]:
    """The sections of these shards, or of all."""
    shards = range(len(all_sides)) if shards is None else shards
    sides = all_sides[shards.start : shards.stop]
    edges = offsets_of([source.blobs["bytes"].rows for source, _ in all_sides[: shards.stop]])[shards.start :]
    sections = []
    for first in range(int(edges[0]), int(edges[-1]), ROWS_PER_TASK):
        stop = first + ROWS_PER_TASK + _OVERLAP
        low, high = np.searchsorted(edges, [first, stop], side="right") - 1
        before = int(edges[low])
        sections.append(Section(sides[low : high + 1], start=first - before, stop=stop - before, first_row=first))
    return sections


def slips_among(rows: Array, source_lengths: Array, target_lengths: Array) -> list[Slip]:
    """Only these rows are records. The lines between them, as in TMX, would pass for matching sentences."""
    lengths = source_lengths[rows], target_lengths[rows]
    slips = find_slips(*lengths)
    found = slips + find_unrelated(*lengths, slips)
    return [Slip(int(rows[start]), int(rows[stop - 1]) + 1, shift) for start, stop, shift in found]


def joined_slips(sections: Sequence[Section], searched: Sequence[Receipt[SlipFacts]]) -> list[Slip]:
    return merged(
        Slip(section.first_row + start, section.first_row + stop, shift)
        for section, receipt in zip(sections, searched, strict=True)
        for start, stop, shift in receipt.facts["slips"]
    )


def slip_findings(slips: list[Slip], source: list[Span]) -> list[str]:
    findings = [_finding(slip, source) for slip in slips[:_MOST_NAMED]]
    if rest := len(slips[_MOST_NAMED:]):
        findings.append(f"Further misaligned line ranges that are not listed here: {rest:,}.")
    return findings


def _finding(slip: Slip, source: list[Span]) -> str:
    spans, (first, last) = locate(source, np.array([slip.start, slip.stop - 1]))
    file, last_file = (source[number].file for number in spans)
    end = last if last_file == file else f"{last_file}, line {last}"
    place = f"at about {file}, lines {first} to {end}"
    if slip.is_unrelated:
        return (
            f"The source and target do not look like translations of each other {place}: their line lengths do not "
            "correlate. "
            "Check that they are the right files, and that neither was shuffled, sorted or filtered without the other."
        )
    distance = "1 line" if abs(slip.shift) == 1 else f"{abs(slip.shift)} lines"
    direction = "later" if slip.shift > 0 else "earlier"
    return (
        f"The source and target are misaligned {place}: each translation is {distance} {direction} than its source "
        f"(shift {slip.shift:+d})."
    )
