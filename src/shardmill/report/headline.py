"""The verdict on a run. The terminal, the report and Prefect's UI all open with it."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

# From this share on, the headline says how much was dropped, even by filters that the user asked for.
_NOTABLE_DROP = 0.1
# A sample of the size that was asked for is no cause for worry, nor is an isolated atom that became an E0,
# nor a step that a force field made.
_HARMLESS = ("not_sampled", "isolated_atom", "predicted")


class Headline(NamedTuple):
    text: str
    # `bad` is what fails a run under --strict. `good` means that the page below holds nothing to worry about.
    tone: Literal["bad", "warn", "good"]


def headline(findings: int, warnings: int, counts: Mapping[str, Any]) -> Headline:
    """`warnings` counts those that are not findings."""
    read = counts["read"]
    dropped = sum(count for reason, count in counts["dropped"].items() if reason not in _HARMLESS)
    remarks = []
    if warnings:
        remarks.append(_counted(warnings, "other warning" if findings else "warning"))
    if dropped and dropped >= _NOTABLE_DROP * read:
        remarks.append(f"{dropped:,} of {read:,} records dropped")
    if findings:
        return Headline(", ".join([_counted(findings, "finding"), *remarks]), "bad")
    if remarks:
        return Headline(f"{' and '.join(remarks)}; passes --strict", "warn")
    return Headline("No findings", "good")


def _counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"
