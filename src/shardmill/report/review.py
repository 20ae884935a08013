"""What the report shows of the steps: how much each one leaves, and the records on either side of each threshold."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from shardmill.report.plots import Bars, Histogram
from shardmill.report.summary import Counts


class Example(NamedTuple):
    place: str
    value: float
    text: str


class Threshold(NamedTuple):
    step: str
    # The setting, such as `min_words`, and its value.
    rule: str
    limit: float
    # How many of the records that reach the step fail this rule. They may fail others too.
    failing: int
    plot: Histogram
    just_within: list[Example]
    just_beyond: list[Example]


@dataclass(frozen=True)
class Review:
    # The bytes of text that are read, and that are left after each step. Empty if no step has seen the text.
    bytes_left: dict[str, int] = field(default_factory=dict)
    thresholds: list[Threshold] = field(default_factory=list)


READ = "read"
_AFTER_THE_STEPS = ("not_sampled", "not_selected", "packing_tail", "no_label")


def funnel(counts: Counts, steps: Iterable[str], review: Review) -> list[Bars]:
    """Records that were unusable are left out from the start. Nothing where there is no step."""
    left = {READ: counts.read}
    names = list(steps)
    later = sum(counts.dropped.get(name, 0) for name in (*names, *_AFTER_THE_STEPS))
    remaining = counts.kept - counts.repeated + later
    if remaining < counts.read:
        left["usable"] = remaining
    for name in names:
        left[name] = remaining = remaining - counts.dropped.get(name, 0)
    plots = [Bars("Records left after each step", "records", left, counts.read)] if names else []
    sizes = review.bytes_left
    return plots + ([Bars("Text left after each step", "bytes", sizes, max(sizes.values()))] if sizes else [])
