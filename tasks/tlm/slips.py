"""The search for slipped lines. It goes by rows of the whole input, so the shard size does not change what it finds."""

import numpy as np

from shardmill.ragged import offsets_of
from shardmill.runtime.stages.run import Run
from shardmill.runtime.stages.stage import stage
from shardmill.storage.cache.receipts import Facts, Receipt, Sink
from shardmill.storage.inputs.line_map import Span, locate
from shardmill.text.slips import WINDOW, Slip, find_slips, merged

ROWS_A_UNIT = 1_000_000
_OVERLAP = 2 * WINDOW
_MOST_NAMED = 10


def slips_in(run: Run, sides: list[tuple[Receipt, Receipt]]) -> list[Slip]:
    edges = offsets_of([source.blobs["bytes"].rows for source, _ in sides])
    firsts = range(0, int(edges[-1]), ROWS_A_UNIT)
    units = []
    for first in firsts:
        stop = first + ROWS_A_UNIT + _OVERLAP
        low, high = np.searchsorted(edges, [first, stop], side="right") - 1
        units.append(align(sides[low : high + 1], int(first - edges[low]), int(stop - edges[low])))
    return merged(
        Slip(first + start, first + stop, shift)
        for first, unit in zip(firsts, run.each(units), strict=True)
        for start, stop, shift in unit.facts["slips"]
    )


@stage(version=1, batch=8)
def align(sink: Sink, sides: list[tuple[Receipt, Receipt]], start: int, stop: int) -> Facts:
    source, target = (np.concatenate([both[column]["bytes"] for both in sides])[start:stop] for column in (0, 1))
    return {"slips": find_slips(source, target)}


def slip_findings(slips: list[Slip], source: list[Span]) -> list[str]:
    findings = []
    for start, stop, shift in slips[:_MOST_NAMED]:
        spans, (first, last) = locate(source, np.array([start, stop - 1]))
        file, last_file = (source[number].file for number in spans)
        end = last if last_file == file else f"{last_file}, line {last}"
        lines = f"{abs(shift)} line{'s' * (abs(shift) > 1)} {'later' if shift > 0 else 'earlier'}"
        findings.append(
            f"The sides have slipped out of line at about {file}, lines {first} to {end}: "
            f"each translation stands {lines} than its source (shift {shift:+d})."
        )
    if rest := len(slips[_MOST_NAMED:]):
        findings.append(f"The sides have slipped in further stretches: {rest:,}.")
    return findings
