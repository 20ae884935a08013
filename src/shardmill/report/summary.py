"""The counts and the closing summary of a run."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NotRequired, Self, TypedDict

from shardmill.errors import InputError, printable
from shardmill.report.elements import with_symbols
from shardmill.report.headline import Headline, headline
from shardmill.report.sources import aligned, sources_table


class Summary(TypedDict):
    output: str
    counts: dict[str, Any]
    warnings: list[str]
    # Those of the warnings that are about the data itself.
    findings: list[str]
    stages: dict[str, dict[str, int]]
    details: dict[str, Any]
    # Once the output is published: its absolute path or URL, and its report's.
    location: NotRequired[str]
    report: NotRequired[str]
    # The trainer's command for the output, where the flow knows it.
    train_command: NotRequired[str]
    # The names of the earlier data files that were changed or removed, and of the trainer's indexes of them.
    replaced: NotRequired[list[str]]
    removed_indexes: NotRequired[list[str]]
    # The names of the files that list dropped records.
    listings: NotRequired[list[str]]


class CountFacts(TypedDict):
    """How many records were read, how many kept, and how many dropped for each reason."""

    read: int
    kept: int
    dropped: dict[str, int]


@dataclass(frozen=True)
class Counts:
    read: int
    kept: int
    dropped: dict[str, int]
    # The further copies of records that a mixture takes more than once. They are among the kept.
    repeated: int = 0

    @classmethod
    def total(cls, shards: Iterable[CountFacts]) -> Self:
        read = kept = 0
        dropped: Counter[str] = Counter()
        for facts in shards:
            read, kept = read + facts["read"], kept + facts["kept"]
            dropped += Counter(facts["dropped"])
        return cls(read, kept, dict(dropped))

    def check(self) -> None:
        if self.read + self.repeated != self.kept + sum(self.dropped.values()):
            raise AssertionError(f"records are unaccounted for: {self}")
        if not self.kept:
            raise InputError(f"Nothing is left to write: {counts_line(self.as_json())}.")

    def as_json(self) -> dict[str, Any]:
        repeated = {"repeated": self.repeated} if self.repeated else {}
        return {"read": self.read, **repeated, "kept": self.kept, "dropped": self.dropped}

    def dropping(self, **reasons: int) -> "Counts":
        dropped = Counter(self.dropped) + Counter(reasons)
        return Counts(self.read, self.kept - sum(reasons.values()), dict(dropped), self.repeated)


def counts_line(counts: Mapping[str, Any]) -> str:
    reasons = ", ".join(f"{count:,} {reason.replace('_', ' ')}" for reason, count in counts["dropped"].items())
    repeated = f", repeated {counts['repeated']:,}" if "repeated" in counts else ""
    return f"read {counts['read']:,}{repeated}, kept {counts['kept']:,}" + (f", dropped {reasons}" if reasons else "")


def shown(value: Any) -> str:
    if isinstance(value, dict):
        nested = {key: f"({shown(item)})" if isinstance(item, dict) else shown(item) for key, item in value.items()}
        return ", ".join(f"{key} {item}" for key, item in nested.items())
    if isinstance(value, list):
        return " ".join(map(shown, value))
    if isinstance(value, float):
        return f"{value:.4g}"
    return f"{value:,}" if type(value) is int else str(value)


def other_warnings(summary: Summary) -> list[str]:
    findings = set(summary["findings"])
    return [warning for warning in summary["warnings"] if warning not in findings]


def headline_of(summary: Summary) -> Headline:
    return headline(len(summary["findings"]), len(other_warnings(summary)), summary["counts"])


def other_details(summary: Summary) -> dict[str, Any]:
    """All but the table of sources, with the packing in words and each head's details in rows of their own."""
    details = dict(summary["details"])
    for head, of_head in details.pop("heads", {}).items():
        own = with_symbols(of_head | {"counts": counts_line(of_head["counts"])})
        details |= {f"{head}: {name}": value for name, value in own.items()}
    if sources_table(details):
        del details["sources"]
    if isinstance(packing := details.get("packing"), dict) and isinstance(packing.get("fill"), float):
        words = {name if name == "seq_len" else name.replace("_", " "): value for name, value in packing.items()}
        details["packing"] = words | {"fill": f"{packing['fill']:.2%}"}
    return details


def rows(summary: Summary, with_sources: bool = True) -> list[tuple[str, str]]:
    sources = sources_table(summary["details"])
    computed, cached = (sum(stage[kind] for stage in summary["stages"].values()) for kind in ("computed", "cached"))
    return [
        ("records", counts_line(summary["counts"])),
        *([("dropped ones in", ", ".join(summary["listings"]))] if summary.get("listings") else []),
        *([("sources", aligned(sources))] if sources and with_sources else []),
        *((name.replace("_", " "), shown(value)) for name, value in with_symbols(other_details(summary)).items()),
        ("steps", f"{computed:,} computed, {cached:,} cached"),
        *_publishing_rows(summary),
    ]


def location(summary: Summary) -> str:
    return summary.get("location") or summary["output"] or "."


def _publishing_rows(summary: Summary) -> list[tuple[str, str]]:
    values = {
        "replaced": _some_files(summary.get("replaced", [])),
        "removed indexes": _some_files(summary.get("removed_indexes", []), most=1),
        "report": summary.get("report", ""),
        "train with": summary.get("train_command", ""),
    }
    return [(name, value) for name, value in values.items() if value]


def _some_files(names: list[str], most: int = 4) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def as_text(summary: Summary) -> str:
    table = [("checks", headline_of(summary).text), *rows(summary)]
    width = max(len(name) for name, _ in table)
    lines = [f"Output: {location(summary)}"]
    lines += [f"  {name:<{width}}  {value}".replace("\n", "\n" + " " * (width + 4)) for name, value in table]
    lines += [f"Finding: {finding}" for finding in summary["findings"]]
    lines += [f"Warning: {warning}" for warning in other_warnings(summary)]
    return printable("\n".join(lines))
