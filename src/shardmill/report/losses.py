"""The finding for a run that drops a large part of its input."""

from collections.abc import Mapping

from shardmill.report.drops import Filter
from shardmill.report.summary import Counts

# The reasons of the filters that a user turns on. Any other reason means that the record was unusable.
FILTERS = {"max_force", "packing_tail", "no_label", "unwanted_answer"}
FILTERS |= {"leaks", "overlaps", "energy_outliers", "force_outliers", "stress_outliers", "unlabelled", "unconverged"}
FILTERS |= {"net_forces"}
# These are no loss: a duplicate's first copy is kept, an isolated atom becomes an E0, a sample was asked for,
# a force field's steps were never data, and the split warns of its own margin.
NOT_LOST = {"isolated_atom", "not_sampled"}
NOT_LOST |= {"duplicates", "stride", "other_elements", "other_config_types", "predicted", "near_copies"}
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
