"""The tlm flow's outcome: its findings, figures and plots."""

from dataclasses import replace
from itertools import chain
from typing import Literal

import numpy as np

from shardmill.arrange.mixing import Mixture
from shardmill.arrange.written import Written
from shardmill.formats.tokens.infoxlm import POSITIONS, unreadable_findings
from shardmill.options.tlm import TlmOptions
from shardmill.report.plots import Bins, Histogram, Plot
from shardmill.runtime.run import Outcome
from shardmill.steps.drops import Kept
from shardmill.steps.findings import Found
from shardmill.steps.pairs.checks import Misalignment, OddPairs, alignment_findings, what_was_checked
from shardmill.storage.blobs import Files
from shardmill.text.languages import can_identify
from shardmill.tlm.items import Cuts, Sides
from shardmill.tlm.plan import TlmPlan
from shardmill.tlm.translation import train_command
from shardmill.tokenization import (
    density_plot,
    engines_used,
    in_bytes,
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
    trained: Files,
) -> Outcome:
    def found(name: _Counted) -> Found:
        return Found.in_shards((shard.facts[name] for shard in cuts), kept.lines[0] * (len(cuts) // len(sides)))

    counts, totals, every_side = kept.counts, next(iter(written.totals.values())), list(chain(*sides))
    odd_pairs = OddPairs(kept.duplicates, found("identical"), found("ratio"))
    special = Found.in_shards((shard.facts["spells_special"] for shard in cuts[: len(sides)]), kept.lines[0])
    # Dropping the worst of misaligned pairs would only hide the rest.
    ratio_remedy = "Fix the alignment first." if misaligned else "--max_ratio drops them."
    # The contrastive task joins two items, and removes the second one's start token.
    longest_example = 2 * totals["longest"] - 1 if options.layout == "xlco" else totals["longest"]
    knows_languages = all(each.languages and all(map(can_identify, each.languages)) for each in plan.sources.values())
    is_translation = options.layout == "translation"
    outcome = Outcome(
        files=kept.listings | written.files | trained,
        counts=mixture.counted(counts),
        details={
            **(written.totals if is_translation else totals),
            **mixture.details(),
            "slipped_stretches": sum(not stretch.is_unrelated for stretch in misaligned),
            "unrelated_stretches": sum(stretch.is_unrelated for stretch in misaligned),
            "duplicate_pairs": odd_pairs.duplicates.count,
            "identical_sides": odd_pairs.identical.count,
            "extreme_ratios": odd_pairs.ratio.count,
            "truncated_pairs": found("truncated").count,
            "unknown_tokens": found("unknown").count,
            "records_with_special_text": special.count,
            "dtype": np.dtype(plan.format.dtype or "<i4").name,
            "tokenizer": tokenizer_details(plan.tokenizer),
            "engine": engines_used(every_side),
            **what_was_checked(
                counts.read,
                "duplicates, identical sides, length ratios, truncation and unknown tokens",
                kept.filters,
                knows_languages,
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
            *(
                []
                if is_translation
                else unreadable_findings(longest_example, plan.format.dtype, "Leave out --max_pos.")
            ),
        ],
        plots=[*_plots(options, sides, cuts, mixture), *mixture.plots()],
        traces=written.traces(kept.all_lines),
        excerpts=kept.excerpts,
        filters=kept.filters,
        review=kept.review,
    )
    return _for_translation(options, outcome, written) if is_translation else outcome


def _for_translation(options: TlmOptions, outcome: Outcome, written: Written) -> Outcome:
    has_validation = any(each["items"] for stem, each in written.totals.items() if stem.startswith("valid"))
    unmet = ["No pair was assigned to the valid set, so it is not written."] * (
        options.valid_fraction > 0 and not has_validation
    )
    details = {name: value for name, value in outcome.details.items() if name != "truncated_pairs"}
    for stem, parts in written.parts.items():
        if not details[stem]["items"]:
            del details[stem]
        elif options.format == "parquet":
            details[stem] = details[stem] | {"labels": sum(part.facts["labels"] for part in parts)}
    longest = max(each["longest"] for each in written.totals.values())
    plots = outcome.plots
    if options.format == "text":
        details = in_bytes(details)
        plots = [replace(each, x_label="bytes") for each in plots[:2] if isinstance(each, Histogram)]
    command = train_command(options, longest, has_validation)
    return replace(outcome, details=details, warnings=outcome.warnings + unmet, plots=plots, train_command=command)


def _length_remedy(options: TlmOptions) -> str:
    if options.max_pos < POSITIONS // 2 or 0 < options.max_length < POSITIONS - 1:
        return f"Without --max_pos and --max_length, items may fill InfoXLM's {POSITIONS} positions."
    return f"InfoXLM's models have only {POSITIONS} positions, so split long texts into sentences."


def _plots(options: TlmOptions, sides: list[Sides], cuts: list[Cuts], mixture: Mixture) -> list[Plot]:
    # Under --max_length, a side that takes no more than its half of the room is never cut.
    longest = min(options.max_pos - 2, (options.max_length - 3) // 2 if options.max_length else options.max_pos)
    label = "truncated above" if longest == options.max_pos - 2 else "may be truncated above"
    mark = None if options.layout == "translation" else (longest, label)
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
