"""Combines what the filters have found in a shard, so that each dropped document has exactly one reason."""

from collections.abc import Mapping, Sequence
from typing import NotRequired

from shardmill.corpus.facts import Tokens
from shardmill.corpus.filters.plan import ShardTexts
from shardmill.corpus.filters.words import FEW_WORDS, EvaluationFacts
from shardmill.corpus.items import rows_with_tokens
from shardmill.datasets.repeats import is_among
from shardmill.ragged import Array
from shardmill.report.summary import CountFacts
from shardmill.storage.cache.receipts import Receipt, Sink
from shardmill.storage.inputs.line_map import LineMap


class DropFacts(CountFacts):
    warnings: NotRequired[list[str]]


def store_drops(sink: Sink, shard: Tokens, found: Mapping[str, Array | None]) -> CountFacts:
    """`found` has each filter's rows, or None if it is off. A row counts under the first filter that found it."""
    left, dropped = rows_with_tokens(shard), dict(shard.facts["dropped"])
    for reason, rows in found.items():
        if rows is not None:
            fails = is_among(left, rows)
            sink.array(f"dropped_{reason}", left[fails])
            left, dropped[reason] = left[~fails], int(fails.sum())
    return {"read": shard.facts["read"], "kept": len(left), "dropped": dropped}


def short_text_warnings(
    evaluation: Sequence[ShardTexts], word_runs: Sequence[Receipt[EvaluationFacts]], lines: LineMap
) -> list[str]:
    located = zip(evaluation, word_runs, strict=True)
    short = [(texts.shard, row) for texts, runs in located for row in runs.facts["first_short"]]
    return [
        f"An evaluation text has fewer than {FEW_WORDS} words, and every document that contains it is dropped. "
        f"The first such text is at {lines.where(shard, row)}."
        for shard, row in short[:1]
    ]
