"""The tlm flow's outcome: its findings, figures and plots."""

from itertools import chain
from typing import Literal

import numpy as np

from shardmill.arrange.mixing import Mixture
from shardmill.arrange.written import Written
from shardmill.formats.tokens.infoxlm import POSITIONS, TRAINING_STEM, unreadable_findings
from shardmill.options.tlm import TlmOptions
from shardmill.report.plots import Bins, Histogram, Plot
from shardmill.runtime.run import Outcome
from shardmill.steps.drops import Kept
from shardmill.steps.findings import Found
from shardmill.steps.pairs.checks import Misalignment, OddPairs, alignment_findings, what_was_checked
from shardmill.tlm.items import Cuts, Sides
from shardmill.tlm.plan import TlmPlan
from shardmill.tokenization import (
    density_plot,
    engines_used,
    parsed_finding,
    skip_warnings,
    slow_path_warnings,
    tokenizer_details,
)

_Counted = Literal["identical", "ratio", "truncated", "unknown", "spells_special"]


def summarize(
    options: TlmOptions,
    plan: TlmPlan,
    sides: list[Sides],
    kept: Kept,
    misaligned: list[Misalignment],
    cuts: list[Cuts],
    mixture: Mixture,
    written: Written,
) -> Outcome:
    def found(name: _Counted) -> Found:
        return Found.in_shards((shard.facts[name] for shard in cuts), kept.lines[0])

    counts, totals, every_side = kept.counts, written.totals[TRAINING_STEM], list(chain(*sides))
    odd_pairs, special = OddPairs(kept.duplicates, found("identical"), found("ratio")), found("spells_special")
    # Dropping the worst of misaligned pairs would only hide the rest.
    ratio_remedy = "Fix the alignment first." if misaligned else "--max_ratio drops them."
    # The contrastive task joins two items, and removes the second one's start token.
    longest_example = 2 * totals["longest"] - 1 if options.layout == "xlco" else totals["longest"]
    return Outcome(
        files=kept.listings | written.files,
        counts=mixture.counted(counts),
        details={
            **totals,
            **mixture.details(),
            "slipped_stretches": sum(not stretch.is_unrelated for stretch in misaligned),
            "unrelated_stretches": sum(stretch.is_unrelated for stretch in misaligned),
            "duplicate_pairs": odd_pairs.duplicates.count,
            "identical_sides": odd_pairs.identical.count,
            "extreme_ratios": odd_pairs.ratio.count,
            "truncated_pairs": found("truncated").count,
            "unknown_tokens": found("unknown").count,
            "records_with_special_text": special.count,
            "dtype": np.dtype(plan.format.dtype).name,
            "tokenizer": tokenizer_details(plan.tokenizer),
            "engine": engines_used(every_side),
            **what_was_checked(
                counts.read, "duplicates, identical sides, length ratios, truncation and unknown tokens"
            ),
        },
        warnings=[
            *mixture.warnings(),
            *skip_warnings(map(zip, sides, zip(*kept.lines, strict=True))),
            *slow_path_warnings(every_side),
        ],
        findings=[
            *alignment_findings(misaligned, kept.all_lines[0]),
            *odd_pairs.findings(counts.kept, "--dedup drops them.", ratio_remedy),
            *found("truncated").finding(counts.kept, "Truncated pairs", _length_remedy(options)),
            *found("unknown").unknown_finding(sum(shard.facts["uncut_tokens"] for shard in cuts)),
            *(parsed_finding(special, counts.kept) if options.parses_special_tokens else []),
            *unreadable_findings(longest_example, plan.format.dtype, "Leave out --max_pos."),
        ],
        plots=[*_plots(options, sides, cuts, mixture), *mixture.plots()],
        traces=written.traces(kept.all_lines),
        excerpts=kept.excerpts,
        filters=kept.filters,
        review=kept.review,
    )


def _length_remedy(options: TlmOptions) -> str:
    if options.max_pos < POSITIONS // 2 or 0 < options.max_length < POSITIONS - 1:
        return f"Without --max_pos and --max_length, items may fill InfoXLM's {POSITIONS} positions."
    return f"InfoXLM's models have only {POSITIONS} positions, so split long texts into sentences."


def _plots(options: TlmOptions, sides: list[Sides], cuts: list[Cuts], mixture: Mixture) -> list[Plot]:
    # Under --max_length, a side that takes no more than its half of the room is never cut.
    longest = min(options.max_pos - 2, (options.max_length - 3) // 2 if options.max_length else options.max_pos)
    mark = longest, "truncated above" if longest == options.max_pos - 2 else "may be truncated above"
    axis = f"tokens (capped at {2 * options.max_pos - 1:,} in this plot)"
    source_lengths = Bins.total(shard.facts["source"] for shard in cuts)
    target_lengths = Bins.total(shard.facts["target"] for shard in cuts)
    plotted = "sentences" if mixture.takes_each_once else "sentences before mixing"
    return [
        Histogram("Sentence lengths, source", axis, plotted, source_lengths, mark=mark),
        Histogram("Sentence lengths, target", axis, plotted, target_lengths, mark=mark),
        density_plot("Tokens per byte, source", "sentences read", [source for source, _ in sides]),
        density_plot("Tokens per byte, target", "sentences read", [target for _, target in sides]),
    ]
