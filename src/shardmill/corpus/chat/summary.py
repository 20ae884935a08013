"""What the summary says of conversations."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain

from shardmill.corpus.facts import Selection, Tokens
from shardmill.datasets.arranged import Arranged
from shardmill.runtime.outcome import Outcome
from shardmill.steps.findings import Found
from shardmill.storage.inputs.shards import Span


def with_conversations(
    outcome: Outcome,
    spans: list[list[Span]],
    tokens: Sequence[Tokens],
    selections: Mapping[str, Sequence[Selection]],
    arranged: Arranged,
) -> Outcome:
    every_selection, lines = list(chain(*selections.values())), spans * len(selections)
    unlabelled = Found.in_shards((each.facts["unlabelled"] for each in every_selection), lines)
    truncated = Found.in_shards((each.facts["truncated"] for each in every_selection), lines)
    labels = {name: sum(part.facts["labels"] for part in parts) for name, parts in arranged.parts.items()}
    read = outcome.counts.read
    return replace(
        outcome,
        counts=outcome.counts.dropping(no_label=unlabelled.count),
        details={
            **outcome.details,
            **{name: outcome.details[name] | {"labels": count} for name, count in labels.items()},
            "truncated_conversations": truncated.count,
        },
        findings=[
            *outcome.findings,
            *unlabelled.finding(
                read,
                "Conversations dropped because their first answer does not end within --seq_len",
                "Raise --seq_len to keep them.",
                least_share=0,
            ),
        ],
    )
