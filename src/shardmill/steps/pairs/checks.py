"""The checks that every flow of pairs makes: for duplicates, identical sides, odd lengths and misaligned lines.

Misaligned lines are found from their lengths alone. A sentence and its translation are about equally long. So where log
lengths correlate at some lag, and hardly at lag 0, the target is that many lines away from its source.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypedDict

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from shardmill.ragged import Array, offsets_of
from shardmill.steps.findings import Found
from shardmill.storage.cache import Receipt
from shardmill.storage.inputs.shards import Span, locate

# Good translations often exceed a ratio of 3 when the tokenizer suits one language better.
EXTREME_RATIO = 5
# Odd, so that a pair's hash depends on both sides and on their order.
_MIXER = np.uint64(0x9E3779B97F4A7C15)
WINDOW = 100
LARGEST_SHIFT = 50
_STEP = 50
# Six standard deviations of the correlation between unrelated windows.
_LEAST_CORRELATION = 0.6
_LEAST_GAIN = 0.3
# Stretches with one shift and less than this between them are one.
_GAP = 2 * WINDOW
# Unrelated lines correlate below this many standard errors 99.5% of the time. Translations reach about 0.8.
_STANDARD_ERRORS = 2.6
_WINDOWS_JUDGED_TOGETHER = 3
# Lines that differ by less than about 15% in length, as in a file that is sorted by length, show nothing.
_LEAST_SPREAD = 0.15


def pair_hashes(source: Array, target: Array) -> Array:
    hashes: Array = source * _MIXER + target
    return hashes


def exceeds_ratio(lengths: Array, ratio: float) -> Array:
    source, target = lengths.T
    exceeds: Array = np.maximum(source, target) > ratio * np.minimum(source, target)
    return exceeds


def as_uint16(counts: Array) -> Array:
    """The checks need no larger count, and this keeps the cache small."""
    capped: Array = np.minimum(counts, np.iinfo(np.uint16).max)
    return capped.astype(np.uint16)


class OddPairs(NamedTuple):
    duplicates: Found
    identical: Found
    ratio: Found

    def findings(self, pairs: int, duplicate_remedy: str = "", ratio_remedy: str = "") -> list[str]:
        return [
            *self.duplicates.finding(pairs, "Duplicate pairs", duplicate_remedy),
            *self.identical.finding(pairs, "Pairs whose source and target are identical"),
            *self.ratio.finding(pairs, f"Pairs with a length ratio over {EXTREME_RATIO}", ratio_remedy),
        ]


def what_was_checked(
    pairs: int, others: str, steps: Collection[str] = (), knows_languages: bool = False
) -> dict[str, str]:
    """For the summary, since "No findings" would otherwise seem to vouch for each translation."""
    by_step = {"language": "the language of each side", "alignment": "whether a single pair is a translation"}
    if knows_languages:
        by_step["language"], others = "the language of single pairs", f"the main language of each side, {others}"
    others = ", ".join([*(what for name, what in by_step.items() if name in steps), others])
    unchecked = [", and ".join(what for name, what in by_step.items() if name not in steps)]
    if pairs < WINDOW:
        unchecked.insert(0, f"alignment, which needs {WINDOW} pairs")
    checked = others if pairs < WINDOW else f"ranges of misaligned lines, {others}"
    return {"checked": checked, "not_checked": ", ".join(filter(None, unchecked)) or "nothing else"}


class Misalignment(NamedTuple):
    """Source rows `start` to `stop` have their translations `shift` rows further on in the target."""

    start: int
    stop: int
    shift: int

    @property
    def is_unrelated(self) -> bool:
        """Lines that are in step are never listed, so a shift of 0 stands for lines that match at no shift."""
        return self.shift == 0


def find_shifted(source_lengths: Array, target_lengths: Array) -> list[Misalignment]:
    if len(source_lengths) < WINDOW:
        return []
    source = np.log1p(source_lengths, dtype=np.float32)
    target = np.pad(np.log1p(target_lengths, dtype=np.float32), LARGEST_SHIFT, "mean")
    starts = np.append(np.arange(0, len(source) - WINDOW, _STEP), len(source) - WINDOW)
    rough = (
        stretch
        for first in range(0, len(starts), 512)
        for stretch in _windows(source, target, starts[first : first + 512])
    )
    return [_with_edges(source, target, stretch) for stretch in merged(rough)]


def find_unrelated(source_lengths: Array, target_lengths: Array, misaligned: list[Misalignment]) -> list[Misalignment]:
    """The stretches, apart from the shifted ones, in which long lines do not stand beside long lines."""
    count = len(source_lengths) // WINDOW
    if not count:
        return []
    source, target = (
        np.log1p(lengths[: count * WINDOW], dtype=np.float32).reshape(count, WINDOW)
        for lengths in (source_lengths, target_lengths)
    )
    correlations = (_standardized(source) * _standardized(target)).mean(axis=1)
    # Blank lines are counted elsewhere, and would drown the lengths of the others.
    is_mostly_filled = ((source > 0) & (target > 0)).mean(axis=1) >= 0.95
    is_telling = is_mostly_filled & (np.minimum(_clipped(source).std(1), _clipped(target).std(1)) > _LEAST_SPREAD)
    for stretch in misaligned:
        is_telling[stretch.start // WINDOW : -(-stretch.stop // WINDOW)] = False
    together = min(count, _WINDOWS_JUDGED_TOGETHER)
    is_low = sliding_window_view(correlations, together).mean(axis=1) < _STANDARD_ERRORS / np.sqrt(together * WINDOW)
    firsts = np.flatnonzero(is_low & sliding_window_view(is_telling, together).all(axis=1)).tolist()
    return merged(Misalignment(first * WINDOW, (first + together) * WINDOW, shift=0) for first in firsts)


def merged(misaligned: Iterable[Misalignment]) -> list[Misalignment]:
    joined: list[Misalignment] = []
    for stretch in sorted(misaligned, key=lambda stretch: (stretch.shift, stretch.start)):
        if joined and joined[-1].shift == stretch.shift and stretch.start < joined[-1].stop + _GAP:
            joined[-1] = joined[-1]._replace(stop=max(joined[-1].stop, stretch.stop))
        else:
            joined.append(stretch)
    return sorted(joined)


def _windows(source: Array, target: Array, starts: Array) -> list[Misalignment]:
    source_scores = _standardized(sliding_window_view(source, WINDOW)[starts])
    target_scores = _standardized(sliding_window_view(target, WINDOW)[starts + LARGEST_SHIFT])
    unshifted = (source_scores * target_scores).mean(axis=1)
    doubtful = unshifted < 1 - _LEAST_GAIN
    starts, source_scores = starts[doubtful], source_scores[doubtful]

    around = _standardized(sliding_window_view(target, WINDOW + 2 * LARGEST_SHIFT)[starts])
    lagged = sliding_window_view(around, WINDOW, axis=1)
    variance = np.einsum("wlr,wlr->wl", lagged, lagged) / WINDOW - (np.einsum("wlr->wl", lagged) / WINDOW) ** 2
    correlations = np.einsum("wr,wlr->wl", source_scores, lagged) / WINDOW / np.sqrt(np.maximum(variance, 0.01))
    least = np.maximum(_LEAST_CORRELATION, correlations[:, LARGEST_SHIFT] + _LEAST_GAIN)
    found = correlations.max(axis=1) > least
    shifts = correlations[found].argmax(axis=1) - LARGEST_SHIFT
    return [
        Misalignment(start, start + WINDOW, shift)
        for start, shift in zip(starts[found].tolist(), shifts.tolist(), strict=True)
    ]


def _clipped(windows: Array) -> Array:
    """The outer twentieths are pulled in, or one blank line on each side would pass for a match."""
    ordered, tail = np.sort(windows), windows.shape[-1] // 20
    clipped: Array = np.clip(windows, ordered[..., tail, None], ordered[..., -1 - tail, None])
    return clipped


def _standardized(windows: Array) -> Array:
    clipped = _clipped(windows)
    scores: Array = (clipped - clipped.mean(-1, keepdims=True)) / np.maximum(clipped.std(-1, keepdims=True), 1e-3)
    return scores


def _with_edges(source: Array, target: Array, stretch: Misalignment) -> Misalignment:
    """Each edge goes where the lines on its inner side are likeliest to match, and those outside not to."""

    def evidence(window: int) -> tuple[int, Array]:
        start, stop = max(0, window - WINDOW), min(len(source), window + 2 * WINDOW)
        lag = LARGEST_SHIFT + stretch.shift
        source_scores = _standardized(source[start:stop])
        target_scores = _standardized(target[start + lag : stop + lag])
        # The log of the likelihood ratio of a correlation of 0.8 to one of 0.
        ratios = 0.51 + target_scores**2 / 2 - (target_scores - 0.8 * source_scores) ** 2 / 0.72
        return start, np.append(0, np.clip(ratios, -3, 3).cumsum())

    first, sums = evidence(stretch.start)
    start = first + int(sums[: stretch.start + WINDOW - first].argmin())
    first, sums = evidence(stretch.stop - WINDOW)
    inside = max(start + 1, stretch.stop - WINDOW)
    return Misalignment(start, inside + int(sums[inside - first :].argmax()), stretch.shift)


ROWS_PER_TASK = 1_000_000
_OVERLAP = 2 * WINDOW
_MOST_NAMED = 10

# The source and the target of a shard. Each has its lines' lengths in `bytes`.
Sides = tuple[Receipt, Receipt]


class AlignmentFacts(TypedDict):
    misaligned: list[Misalignment]


@dataclass(frozen=True)
class Section:
    """The rows that one task searches: from `start` to `stop` of these shards, taken together."""

    sides: Sequence[Sides]
    start: int
    stop: int
    # The row of the whole input that `start` is.
    first_row: int


def sections_of(all_sides: Sequence[Sides], shards: range) -> list[Section]:
    sides = all_sides[shards.start : shards.stop]
    edges = offsets_of([source.blobs["bytes"].rows for source, _ in all_sides[: shards.stop]])[shards.start :]
    sections = []
    for first in range(int(edges[0]), int(edges[-1]), ROWS_PER_TASK):
        stop = first + ROWS_PER_TASK + _OVERLAP
        low, high = np.searchsorted(edges, [first, stop], side="right") - 1
        before = int(edges[low])
        sections.append(Section(sides[low : high + 1], start=first - before, stop=stop - before, first_row=first))
    return sections


def misalignments_among(rows: Array, source_lengths: Array, target_lengths: Array) -> list[Misalignment]:
    """Only these rows are records. The lines between them, as in TMX, would pass for matching sentences."""
    lengths = source_lengths[rows], target_lengths[rows]
    misaligned = find_shifted(*lengths)
    found = misaligned + find_unrelated(*lengths, misaligned)
    return [Misalignment(int(rows[start]), int(rows[stop - 1]) + 1, shift) for start, stop, shift in found]


def joined_sections(sections: Sequence[Section], searched: Sequence[Receipt[AlignmentFacts]]) -> list[Misalignment]:
    return merged(
        Misalignment(section.first_row + start, section.first_row + stop, shift)
        for section, receipt in zip(sections, searched, strict=True)
        for start, stop, shift in receipt.facts["misaligned"]
    )


def alignment_findings(misaligned: list[Misalignment], source: list[Span]) -> list[str]:
    findings = [_finding(stretch, source) for stretch in misaligned[:_MOST_NAMED]]
    if rest := len(misaligned[_MOST_NAMED:]):
        findings.append(f"Further misaligned line ranges that are not listed here: {rest:,}.")
    return findings


def _finding(stretch: Misalignment, source: list[Span]) -> str:
    spans, (first, last) = locate(source, np.array([stretch.start, stretch.stop - 1]))
    file, last_file = (source[number].file for number in spans)
    end = last if last_file == file else f"{last_file}, line {last}"
    place = f"at about {file}, lines {first} to {end}"
    if stretch.is_unrelated:
        return (
            f"The source and target do not look like translations of each other {place}: their line lengths do not "
            "correlate. "
            "Check that they are the right files, and that neither was shuffled, sorted or filtered without the other."
        )
    distance = "1 line" if abs(stretch.shift) == 1 else f"{abs(stretch.shift)} lines"
    direction = "later" if stretch.shift > 0 else "earlier"
    return (
        f"The source and target are misaligned {place}: each translation is {distance} {direction} than its source "
        f"(shift {stretch.shift:+d})."
    )
