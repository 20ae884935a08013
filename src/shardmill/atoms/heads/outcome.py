"""The outcomes of all heads as one, with the way to train on it."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from shardmill.atoms.heads.other_trainers import other_trainers
from shardmill.atoms.heads.plan import TRAINING_FILE, HeadsPlan
from shardmill.atoms.heads.training import (
    Prepared,
    refuse_merged_heads,
    training_command,
    training_findings,
    training_warnings,
)
from shardmill.atoms.left_behind import absent_labels, stored_labels
from shardmill.atoms.summary import atoms_outcome
from shardmill.errors import InputError
from shardmill.report.summary import Counts
from shardmill.runtime.plan import Outcome
from shardmill.storage.cache import Receipt

_SCOPE_OF_CHECKS = {
    "checked": "keys, units, overlapping atoms, outliers, net forces, and copies across the sets",
    "not_checked": "the level of theory, and copies that were translated or rotated",
}


def heads_outcome(plan: HeadsPlan, prepared: list[Prepared], training_file: Receipt | None) -> Outcome:
    refuse_merged_heads(prepared[0])
    _refuse_labels_of_no_head(prepared)
    outcomes = {
        each.head.name: atoms_outcome(
            each.head.plan, each.results, each.places, [*each.warnings, *training_warnings(plan, each)]
        )
        for each in prepared
    }
    for each in prepared:
        outcomes[each.head.name].details.update(other_trainers(plan.trainer_prefix, each))
    whole = outcomes.get("") or _joined(outcomes, {head.name: head.folder for head in plan.heads})
    return replace(
        whole,
        files=whole.files | ({TRAINING_FILE: [training_file.blobs["yaml"]]} if training_file else {}),
        details=whole.details | _SCOPE_OF_CHECKS,
        findings=[*training_findings(plan), *whole.findings],
        train_command=training_command(plan, prepared),
    )


def _refuse_labels_of_no_head(prepared: list[Prepared]) -> None:
    stored = {label for each in prepared for label in stored_labels(each.head.plan.keys, each.results.parsed)}
    for each in prepared:
        for label, message in absent_labels(each.head.plan.keys, each.results.parsed).items():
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
