"""The finding for a run that drops a large part of its input."""

from collections.abc import Mapping

from shardmill.report.drops import Filter
from shardmill.report.summary import Counts

# Besides those of the steps, the reasons that a user asks for. Any other means that the record was unusable.
FILTERS = {"packing_tail", "no_label", "unwanted_answer"}
# These are no loss: an isolated atom becomes an E0, a sample was asked for, and a force field's steps were never data.
NOT_LOST = {"isolated_atom", "not_sampled", "predicted"}
# A filter is meant to drop records. But one that takes most of them was probably set wrong.
MOST_FILTERED = 0.5
# A smaller input counts as this large, so that a stray blank line in a tiny file is no finding.
SMALLEST_INPUT = 40


def loss_findings(counts: Counts, max_dropped: float, filters: Mapping[str, Filter]) -> list[str]:
    not_lost = NOT_LOST | {name for name, each in filters.items() if not each.is_loss}
    lost = {reason: count for reason, count in counts.dropped.items() if count and reason not in not_lost}
    unusable = {reason: count for reason, count in lost.items() if reason not in {*FILTERS, *filters}}
    if sum(lost.values()) > max(MOST_FILTERED, max_dropped) * counts.read:
        return [_finding("Dropped records", lost, counts.read)]
    if sum(unusable.values()) > max_dropped * max(counts.read, SMALLEST_INPUT):
        return [_finding("Records dropped as unusable", unusable, counts.read)]
    return []


def _finding(what: str, dropped: Mapping[str, int], read: int) -> str:
    total = sum(dropped.values())
    reasons = ", ".join(f"{count:,} {reason.replace('_', ' ')}" for reason, count in dropped.items())
    return (
        f"{what}: {total:,} of {read:,} ({100 * total / read:.3g}%), counted as {reasons}. "
        "If you expect that, raise --max_dropped."
    )
