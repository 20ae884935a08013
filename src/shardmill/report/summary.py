"""The counts and the closing summary of a run."""

import ast
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, NotRequired, Self, TypedDict

from shardmill.errors import InputError, printable

# From this share on, the headline says how much was dropped, even by filters that the user asked for.
_NOTABLE_DROP = 0.1
# These are no loss: an isolated atom becomes an E0, a sample was asked for, and a force field's steps were never data.
NOT_LOST = {"isolated_atom", "not_sampled", "not_selected", "predicted", "not_a_page"}
Cells = list[list[str]]
_FORMATS = {"records": ",", "tokens": ",", "bytes": ",", "share": ".1%", "passes": ",.2f"}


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


def reasons_line(dropped: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {reason.replace('_', ' ')}" for reason, count in dropped.items())


def counts_line(counts: Mapping[str, Any]) -> str:
    reasons = reasons_line(counts["dropped"])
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
        *([("sources", _aligned(sources))] if sources and with_sources else []),
        *((name.replace("_", " "), shown(value)) for name, value in with_symbols(other_details(summary)).items()),
        ("stages", f"{computed:,} computed, {cached:,} cached"),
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
    notes = [f"Finding: {finding}" for finding in summary["findings"]]
    notes += [f"Warning: {warning}" for warning in other_warnings(summary)]
    return text_table(f"Output: {location(summary)}", [("checks", headline_of(summary).text), *rows(summary)], notes)


def text_table(title: str, table: list[tuple[str, str]], notes: Iterable[str]) -> str:
    """A value's further lines are indented, so that data cannot pass for a row."""
    width = max(len(name) for name, _ in table)
    lines = [f"  {name:<{width}}  {value}".replace("\n", "\n" + " " * (width + 4)) for name, value in table]
    return printable("\n".join([title, *lines, *notes]))


class Headline(NamedTuple):
    text: str
    # `bad` is what fails a run under --strict. `good` means that the page below holds nothing to worry about.
    tone: Literal["bad", "warn", "good"]


def headline_of(summary: Summary) -> Headline:
    """The verdict on a run. The terminal, the report and Prefect's UI all open with it."""
    findings, warnings, counts = len(summary["findings"]), len(other_warnings(summary)), summary["counts"]
    read = counts["read"]
    dropped = sum(count for reason, count in counts["dropped"].items() if reason not in NOT_LOST)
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


def sources_table(details: Mapping[str, Any]) -> Cells:
    """The sources of a mixture: a heading, and a row per source. Empty if the run mixed nothing."""
    try:
        columns = [
            column
            for column in _FORMATS
            if column != ("bytes" if "tokens" in next(iter(details["sources"].values())) else "tokens")
        ]
        rows = [
            [name, *(format(source[column], _FORMATS[column]) for column in columns)]
            for name, source in details["sources"].items()
        ]
    except (StopIteration, KeyError, AttributeError, TypeError, ValueError):
        # A flow of the user's own may mean something else by `sources`.
        return []
    return [["name", *columns], *rows] if rows else []


def _aligned(table: Cells) -> str:
    first, *others = (max(map(len, column)) for column in zip(*table, strict=True))
    return "\n".join("  ".join([name.ljust(first), *map(str.rjust, cells, others)]) for name, *cells in table)


def with_symbols(details: dict[str, Any]) -> dict[str, Any]:
    """The details of a run, with the E0s in a row of their own and each element named by its symbol."""
    if not isinstance(details.get("statistics"), dict) or "atomic_energies" not in details["statistics"]:
        return details
    from ase.data import chemical_symbols

    statistics = dict(details["statistics"])
    energies = ast.literal_eval(statistics.pop("atomic_energies"))
    numbers = ast.literal_eval(statistics.pop("atomic_numbers"))
    return details | {
        "statistics": statistics,
        "elements": [chemical_symbols[number] for number in numbers],
        "E0s (eV)": {chemical_symbols[number]: f"{energies[number]:.4f}" for number in numbers},
    }
