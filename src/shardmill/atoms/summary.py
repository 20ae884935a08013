"""The atoms flow's outcome: its files, counts, details, findings and plots, for each head and then for all."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from shardmill.atoms.data_files import traces
from shardmill.atoms.findings import PreparedHead, findings_of, flag_counts, output_warnings
from shardmill.atoms.input_checks import absent_labels, are_candidates, further_labels_stored, label_details
from shardmill.atoms.parsed import ISOLATED, isolated_atoms, own_rows
from shardmill.atoms.plan import VALIDATION_RECORD, AtomsPlan, valid_indices_name
from shardmill.atoms.plots import label_counts, neighbour_plots, plots
from shardmill.atoms.selection import selection_plots
from shardmill.atoms.training import (
    other_trainers,
    refuse_merged_heads,
    training_command,
    training_findings,
    training_warnings,
)
from shardmill.errors import InputError
from shardmill.report.summary import Counts
from shardmill.runtime.run import Outcome
from shardmill.steps.drops import filters_of
from shardmill.storage.blobs import Files

_SCOPE_OF_CHECKS = {
    "checked": "keys, units, overlapping atoms, outliers, net forces, and copies across the sets",
    "not_checked": "the level of theory, and copies that were translated or rotated",
}
_SCOPE_WITHOUT_LABELS = {"checked": "overlapping atoms", "not_checked": "units, and all that needs a label"}


def summarize(plan: AtomsPlan, heads: list[tuple[PreparedHead, Files]], training_file: Files) -> Outcome:
    prepared = [each for each, _ in heads]
    refuse_merged_heads(prepared[0])
    _refuse_labels_of_no_head(prepared)
    outcomes = {each.head.name: _head_outcome(plan, each, files) for each, files in heads}
    whole = outcomes.get("") or _joined(outcomes, {head.name: head.folder for head in plan.heads})
    has_labels = not all(are_candidates(each.head, each.parsed) for each in prepared)
    return replace(
        whole,
        files=whole.files | training_file,
        details=whole.details | (_SCOPE_OF_CHECKS if has_labels else _SCOPE_WITHOUT_LABELS),
        findings=[*training_findings(plan), *whole.findings],
        train_command=training_command(plan, prepared),
        filters=filters_of([*(each.step for each in plan.heads[0].filters), *plan.heads[0].checks]),
    )


def _head_outcome(plan: AtomsPlan, prepared: PreparedHead, files: Files) -> Outcome:
    head, order, files = prepared.head, prepared.order, dict(files)
    url = head.valid_indices_url
    indices = valid_indices_name(head.options)
    outside = {url: files.pop(indices)[0]} if url and indices in files else {}
    return Outcome(
        files=files,
        counts=_counts(prepared),
        details=_details(prepared) | other_trainers(plan, prepared),
        warnings=[*prepared.warnings, *training_warnings(plan, prepared), *output_warnings(prepared)],
        outside_files=outside,
        unwritten_outside_files=[url] if url and not outside else [],
        findings=findings_of(prepared),
        plots=[
            *plots(prepared.scattered, head.checks, prepared.frames, order.facts["plot_scales"]),
            *selection_plots(order),
            *neighbour_plots(prepared.sums, head.options.r_max),
        ],
        traces=traces(order, prepared.locator.all_spans),
        notes={VALIDATION_RECORD: order.blobs["valid_hashes"]},
    )


def _counts(prepared: PreparedHead) -> Counts:
    parsed = prepared.parsed
    broken = sum((Counter(shard.facts["dropped"]) for shard in parsed), Counter[str]())
    isolated = Counter({ISOLATED: len(isolated_atoms(parsed[prepared.head.training]))})
    read = sum(len(own_rows(shard)) for shard in parsed) + broken.total()
    return Counts(read, prepared.frames, dict(broken + isolated + Counter(prepared.order.facts["dropped"])))


def _details(prepared: PreparedHead) -> dict[str, Any]:
    details = {
        "frames": prepared.order.facts["sets"],
        "shards": len(prepared.order.facts["shards"]),
        "selection": prepared.order.facts["selection"],
        "frames_with_label": label_counts(prepared.scattered),
        **label_details(prepared.head.keys, prepared.parsed),
        "in_flagged.tsv": flag_counts(prepared.flagged),
        "statistics": prepared.statistics and prepared.statistics.facts["content"],
    }
    return {name: value for name, value in details.items() if value}


def _refuse_labels_of_no_head(prepared: list[PreparedHead]) -> None:
    stored = {label for each in prepared for label in further_labels_stored(each.head.keys, each.parsed)}
    for each in prepared:
        for label, message in absent_labels(each.head.keys, each.parsed).items():
            if label not in stored:
                raise InputError(f"Head {each.head.name}: {message} No other head has that label either.")


def _joined(outcomes: Mapping[str, Outcome], folders: Mapping[str, str]) -> Outcome:
    heads, counts = outcomes.items(), [outcome.counts for outcome in outcomes.values()]
    return Outcome(
        files={folders[head] + name: parts for head, each in heads for name, parts in each.files.items()},
        counts=Counts.total({"read": each.read, "kept": each.kept, "dropped": each.dropped} for each in counts),
        details={"heads": {head: {"counts": each.counts.as_json(), **each.details} for head, each in heads}},
        warnings=_by_head({head: each.warnings for head, each in heads}),
        findings=_by_head({head: each.findings for head, each in heads}),
        plots=[replace(plot, title=f"{plot.title} ({head})") for head, each in heads for plot in each.plots],
        traces={folders[head] + name: trace for head, each in heads for name, trace in each.traces.items()},
        notes={folders[head] + name: note for head, each in heads for name, note in each.notes.items()},
        outside_files={url: blob for _, each in heads for url, blob in each.outside_files.items()},
        unwritten_outside_files=[url for _, each in heads for url in each.unwritten_outside_files],
    )


def _by_head(messages: Mapping[str, list[str]]) -> list[str]:
    """A message names its head, unless every head has it."""
    times = Counter(message for own in messages.values() for message in set(own))
    named = [
        message if times[message] == len(messages) else f"Head {head}: {message}"
        for head, own in messages.items()
        for message in own
    ]
    return list(dict.fromkeys(named))
