"""The corpus flow's outcome: its findings, figures and plots."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import cast

from shardmill.corpus.chat.summary import with_conversations
from shardmill.corpus.facts import CorpusPart, Selection, Tokens
from shardmill.corpus.filters.plan import DUPLICATE, NEAR_DUPLICATE
from shardmill.corpus.plan import CorpusPlan
from shardmill.datasets.arranged import Arranged
from shardmill.datasets.counts import total_counts
from shardmill.datasets.density import density_plot
from shardmill.datasets.engine_use import engines_used, slow_path_warnings
from shardmill.datasets.findings import Found
from shardmill.datasets.mixing import NO_TRAINING_DOCUMENTS
from shardmill.datasets.parts import PartFacts, part_totals, trace_parts
from shardmill.datasets.repeats import Repeats
from shardmill.datasets.tokenizer_plan import tokenizer_details
from shardmill.errors import InputError
from shardmill.report.bins import Bins
from shardmill.report.plots import Histogram
from shardmill.report.summary import CountFacts
from shardmill.runtime.flow.outcome import Files, Outcome
from shardmill.storage.cache.receipts import Receipt
from shardmill.storage.inputs.broken import skip_warning
from shardmill.storage.inputs.line_map import Span, where
from shardmill.storage.publishing.origins import Trace


@dataclass(frozen=True)
class CorpusResults:
    """Each list has one entry per shard. `deduplicated` has the counts after the filters, if any is on."""

    spans: list[list[Span]]
    tokens: list[Tokens]
    repeats: Repeats
    deduplicated: list[Receipt[CountFacts]]
    # By set. Where the items were arranged, these are the selections that they were taken from.
    parts: Mapping[str, Sequence[CorpusPart | Selection]]
    arranged: Arranged | None = None

    @property
    def written(self) -> Mapping[str, Sequence[Receipt[PartFacts]]]:
        return self.arranged.parts if self.arranged else cast(Mapping[str, Sequence[CorpusPart]], self.parts)


def describe_corpus(plan: CorpusPlan, files: Files, results: CorpusResults) -> Outcome:
    spans, sets, arranged = results.spans, results.parts, results.arranged
    counts = total_counts(results.deduplicated or results.tokens)
    totals = {name: part_totals(parts) for name, parts in results.written.items()}
    if plan.empty_is_item:
        counts = counts.dropping(empty=-counts.dropped.get("empty", 0))
    if not totals[plan.sets[0]]["items"]:
        if arranged:
            raise InputError(f"The training set has too few tokens to fill one item of --seq_len {plan.seq_len:,}.")
        raise InputError(NO_TRAINING_DOCUMENTS)
    warnings = [
        f"No document was assigned to the {name} set, so it is not written."
        for name in totals
        if not totals[name]["items"]
    ]

    every_part = list(chain(*sets.values()))
    drops_duplicates = any({DUPLICATE, NEAR_DUPLICATE} & each.facts["dropped"].keys() for each in results.deduplicated)
    duplicates = Found() if drops_duplicates else Found.among(results.repeats, spans, spans)
    unknown = Found.in_shards((part.facts["unknown"] for part in every_part), spans * len(sets))
    stray = Found.in_shards((part.facts["stray_separators"] for part in every_part), spans * len(sets))
    if plan.lacks_separator and sum(part.facts["own_separators"] for part in every_part) < counts.kept:
        warnings.append(
            "No token separates the documents, so a trainer will run them together. Pass --append_eod to end each one."
        )
    if arranged:
        warnings += arranged.mixture.warnings()
    lengths = Bins.total(part.facts["lengths"] for part in every_part)
    outcome = Outcome(
        files=files,
        counts=arranged.counted(counts) if arranged else counts,
        details={
            **totals,
            **(arranged.details() if arranged else {}),
            "duplicate_documents": duplicates.count,
            "unknown_tokens": unknown.count,
            "tokenizer": tokenizer_details(plan.tokenizer),
            "engine": engines_used(results.tokens),
        },
        warnings=[*_skip_warnings(results), *warnings, *slow_path_warnings(results.tokens)],
        findings=[
            *duplicates.finding(counts.kept, "Duplicate documents", "--dedup drops them."),
            *unknown.unknown_finding(sum(part.facts["tokens"] for part in every_part)),
            *_truncated(results).finding(
                counts.kept, f"Records truncated to fit --seq_len {plan.seq_len:,}", least_share=0
            ),
            *stray.finding(
                counts.kept,
                "Documents whose text contains a document separator token, such as <|endoftext|>",
                "A trainer will treat it as a document boundary.",
                least_share=0,
            ),
        ],
        plots=[
            Histogram("Document lengths", "tokens", "documents", lengths, is_log2=True),
            density_plot("Tokens per byte", "documents", results.tokens),
            *(arranged.mixture.plots() if arranged else []),
        ],
        traces=_traces(results),
    )
    if plan.chat_template and arranged:
        return with_conversations(outcome, spans, results.tokens, cast(Mapping[str, list[Selection]], sets), arranged)
    return outcome


def _traces(results: CorpusResults) -> dict[str, Trace]:
    lines = [list(chain(*results.spans))]
    if results.arranged:
        return results.arranged.traces(lines)
    return {name: Trace(lines, trace_parts(results.spans, parts)) for name, parts in results.parts.items()}


def _truncated(results: CorpusResults) -> Found:
    if not results.arranged:
        return Found()
    selections = cast(list[Selection], list(chain(*results.parts.values())))
    return Found.in_shards((each.facts["truncated"] for each in selections), results.spans * len(results.parts))


def _skip_warnings(results: CorpusResults) -> list[str]:
    located = zip(results.spans, results.tokens, strict=True)
    skipped = [where(lines, row) for lines, shard in located for row in shard.facts["first_broken"]]
    return [skip_warning(skipped[0])] if skipped else []
