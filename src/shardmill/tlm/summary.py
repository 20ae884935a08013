"""The tlm flow's outcome: the names of its files, its findings, figures and plots."""

from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np

from shardmill.arrange.mixing import Mixture
from shardmill.arrange.repeats import Repeats
from shardmill.arrange.written import Written
from shardmill.formats.tokens.infoxlm import POSITIONS, TRAINING_STEM, unreadable_findings
from shardmill.options.tlm import TlmOptions
from shardmill.report.plots import Bins, Histogram, Plot
from shardmill.runtime.outcome import Outcome
from shardmill.steps.drops import total_counts
from shardmill.steps.findings import Found
from shardmill.steps.pairs.checks import OddPairs, what_was_checked
from shardmill.steps.pairs.slips import Slip, slip_findings
from shardmill.storage.blobs import Files
from shardmill.storage.inputs.shards import Span
from shardmill.tlm.facts import Cuts, Pairs, Sides
from shardmill.tlm.plan import TlmPlan
from shardmill.tokenization import (
    density_plot,
    engines_used,
    parsed_finding,
    skip_warnings,
    slow_path_warnings,
    tokenizer_details,
)


@dataclass(frozen=True)
class TlmResults:
    # One entry per shard.
    spans: list[list[list[Span]]]
    sides: list[Sides]
    pairs: list[Pairs]
    cuts: list[Cuts]

    repeats: Repeats
    slips: list[Slip]
    # The pairs whose text spells a special token.
    special: Found
    mixture: Mixture
    written: Written


def describe_tlm(options: TlmOptions, plan: TlmPlan, listings: Files, results: TlmResults) -> Outcome:
    counts, mixture, written = total_counts(results.pairs), results.mixture, results.written
    source_spans = [source for source, _ in results.spans]
    whole_sides = [list(chain(*side)) for side in zip(*results.spans, strict=True)]
    found = _oddities(options, results, source_spans)
    tokens = sum(shard.facts["uncut_tokens"] for shard in results.cuts)
    totals = written.totals[TRAINING_STEM]
    # The contrastive task joins two items, and removes the second one's start token.
    longest_example = 2 * totals["longest"] - 1 if options.layout == "xlco" else totals["longest"]
    details = {
        **totals,
        **mixture.details(),
        "slipped_stretches": sum(not slip.is_unrelated for slip in results.slips),
        "unrelated_stretches": sum(slip.is_unrelated for slip in results.slips),
        "duplicate_pairs": found.duplicates.count,
        "identical_sides": found.identical.count,
        "extreme_ratios": found.ratio.count,
        "truncated_pairs": found.truncated.count,
        "unknown_tokens": found.unknown.count,
        "records_with_special_text": results.special.count,
        "dtype": np.dtype(plan.rules.layout.dtype).name,
        "tokenizer": tokenizer_details(plan.tokenizer),
        "engine": engines_used(list(chain(*results.sides))),
        **what_was_checked(counts.read, "duplicates, identical sides, length ratios, truncation and unknown tokens"),
    }
    return Outcome(
        files=listings | written.files,
        counts=mixture.counted(counts),
        details=details,
        warnings=[
            *mixture.warnings(),
            *skip_warnings(map(zip, results.sides, results.spans)),
            *slow_path_warnings(list(chain(*results.sides))),
        ],
        findings=[
            *slip_findings(results.slips, whole_sides[0]),
            *_findings(options, found, pairs=counts.kept, tokens=tokens, is_aligned=not results.slips),
            *(parsed_finding(results.special, counts.kept) if options.parses_special_tokens else []),
            *unreadable_findings(longest_example, plan.rules.layout.dtype, "Leave out --max_pos."),
        ],
        plots=[*_plots(options, results), *mixture.plots()],
        traces=written.traces(whole_sides),
    )


class _Oddities(NamedTuple):
    duplicates: Found
    identical: Found
    ratio: Found
    truncated: Found
    unknown: Found


def _oddities(options: TlmOptions, results: TlmResults, spans: list[list[Span]]) -> _Oddities:
    shards = [shard.facts for shard in results.cuts]
    return _Oddities(
        duplicates=Found() if options.dedup else Found.among(results.repeats, spans, spans),
        identical=Found.in_shards((shard["identical"] for shard in shards), spans),
        ratio=Found.in_shards((shard["ratio"] for shard in shards), spans),
        truncated=Found.in_shards((shard["truncated"] for shard in shards), spans),
        unknown=Found.in_shards((shard["unknown"] for shard in shards), spans),
    )


def _findings(options: TlmOptions, found: _Oddities, pairs: int, tokens: int, is_aligned: bool) -> list[str]:
    # Dropping the worst of misaligned pairs would only hide the rest.
    ratio_remedy = "--max_ratio drops them." if is_aligned else "Fix the alignment first."
    has_room = options.max_pos < POSITIONS // 2 or 0 < options.max_length < POSITIONS - 1
    length_remedy = (
        f"Without --max_pos and --max_length, items may fill InfoXLM's {POSITIONS} positions."
        if has_room
        else f"InfoXLM's models have only {POSITIONS} positions, so split long texts into sentences."
    )
    return [
        *OddPairs(found.duplicates, found.identical, found.ratio).findings(pairs, "--dedup drops them.", ratio_remedy),
        *found.truncated.finding(pairs, "Truncated pairs", length_remedy),
        *found.unknown.unknown_finding(tokens),
    ]


def _plots(options: TlmOptions, results: TlmResults) -> list[Plot]:
    # Under --max_length, a side that takes no more than its half of the room is never cut.
    longest = min(options.max_pos - 2, (options.max_length - 3) // 2 if options.max_length else options.max_pos)
    mark = longest, "truncated above" if longest == options.max_pos - 2 else "may be truncated above"
    axis = f"tokens (capped at {2 * options.max_pos - 1:,} in this plot)"
    source_lengths = Bins.total(shard.facts["source"] for shard in results.cuts)
    target_lengths = Bins.total(shard.facts["target"] for shard in results.cuts)
    plotted = "sentences" if results.mixture.takes_each_once else "sentences before mixing"
    return [
        Histogram("Sentence lengths, source", axis, plotted, source_lengths, mark=mark),
        Histogram("Sentence lengths, target", axis, plotted, target_lengths, mark=mark),
        density_plot("Tokens per byte, source", "sentences read", [source for source, _ in results.sides]),
        density_plot("Tokens per byte, target", "sentences read", [target for _, target in results.sides]),
    ]
