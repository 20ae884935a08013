"""The corpus flow's outcome: its findings, figures and plots."""

from collections.abc import Collection, Sequence
from typing import Any, Literal

from shardmill.arrange.mixing import Mixture
from shardmill.arrange.written import Written
from shardmill.corpus.chat.trl import MIXED_SHAPES, settings_for_records, settings_for_tokens
from shardmill.corpus.items import Sets
from shardmill.corpus.plan import CorpusPlan
from shardmill.errors import InputError
from shardmill.options.corpus import CorpusOptions
from shardmill.report.drops import listing_name
from shardmill.report.plots import Bins, Histogram, Plot
from shardmill.runtime.run import Outcome
from shardmill.steps.drops import Kept
from shardmill.steps.findings import Found
from shardmill.storage.inputs.shards import Span
from shardmill.tokenization import (
    Tokens,
    density_plot,
    engines_used,
    in_bytes,
    parsed_finding,
    skip_warnings,
    slow_path_warnings,
    tokenizer_details,
)

_TALLIES: tuple[Literal["unknown", "truncated", "unlabelled"], ...] = ("unknown", "truncated", "unlabelled")
_QUALITY_STEPS = ("gopher_quality", "c4", "fineweb_quality", "classifier")
_UNLABELLED = "Conversations dropped because their first answer does not end within --seq_len"


def summarize(
    options: CorpusOptions,
    plan: CorpusPlan,
    tokens: list[Tokens],
    kept: Kept,
    sets: Sets,
    mixture: Mixture,
    written: Written,
) -> Outcome:
    [spans], selected, counts, totals = kept.lines, sets.selected, kept.counts, written.totals
    duplicates, files = kept.duplicates, kept.listings | written.files
    if options.keep_empty and options.legacy != "neox" and plan.wrapping.added > options.appends_eod:
        # The tokenizer's special tokens have made an item of each empty document.
        counts = counts.dropping(empty=-counts.dropped.get("empty", 0))
        files.pop(listing_name("empty"), None)
    if not totals[plan.stems[0]]["items"]:
        raise InputError(f"The training set has too few tokens to fill one item of --seq_len {options.item_length:,}.")

    unknown, truncated, unlabelled = (
        Found.in_shards((each.facts[name] for each in selected), spans * len(plan.stems)) for name in _TALLIES
    )
    special = special_text(tokens, spans)
    final_counts = mixture.counted(counts).dropping(
        packing_tail=written.total("tail_documents"), no_label=unlabelled.count
    )
    train_command, of_trainer = plan.format.advice(options, totals, repeats=bool(final_counts.repeated))
    lengths = Bins.total(each.facts["lengths"] for each in selected)
    plotted = "documents" if mixture.takes_each_once else "documents before mixing"
    details: dict[str, Any] = {
        **totals,
        **mixture.details(),
        **({"packing": written.packing_details(plan.packing)} if plan.packing else {}),
        "duplicate_documents": duplicates.count,
        "unknown_tokens": unknown.count,
        "records_with_special_text": special.count,
        "tokenizer": tokenizer_details(plan.tokenizer),
        "engine": engines_used(tokens),
        **_what_was_checked(kept.filters, bool(options.tokenizer)),
    }
    if plan.has_conversations and options.tokenizer:
        train_command = settings_for_tokens(options)
        for stem, parts in written.parts.items():
            details[stem] = {**totals[stem], "labels": sum(part.facts["labels"] for part in parts)}
        details["truncated_conversations"] = truncated.count
    plots: list[Plot] = [
        Histogram("Document lengths", "tokens" if options.tokenizer else "bytes", plotted, lengths, is_log2=True)
    ]
    if options.tokenizer:
        plots.append(density_plot("Tokens per byte", "documents read", tokens))
    else:
        fields = dict.fromkeys(name for each in tokens for name in each.facts["fields"])
        details = in_bytes(details) | {"fields": ", ".join(fields)}
        if plan.has_conversations and not (train_command := settings_for_records(fields)):
            of_trainer = [*of_trainer, MIXED_SHAPES]
    empty_sets = [stem for stem in totals if not totals[stem]["items"]]
    return Outcome(
        files=files,
        counts=final_counts,
        details=details,
        warnings=[
            *skip_warnings([each] for each in zip(tokens, spans, strict=True)),
            *(f"No document was assigned to the {stem} set, so it is not written." for stem in empty_sets),
            *mixture.warnings(),
            *slow_path_warnings(tokens),
        ],
        findings=[
            *duplicates.finding(counts.kept, "Duplicate documents", "--dedup drops them."),
            *unknown.unknown_finding(sum(each.facts["tokens"] for each in selected)),
            *truncated.finding(
                counts.kept, f"Records truncated to fit --seq_len {options.item_length:,}", least_share=0
            ),
            *(parsed_finding(special, counts.read) if options.copies_a_script else []),
            *of_trainer,
            *unlabelled.finding(counts.read, _UNLABELLED, "Raise --seq_len to keep them.", least_share=0),
        ],
        plots=[*plots, *mixture.plots()],
        traces=written.traces(kept.all_lines),
        train_command=train_command,
        excerpts=kept.excerpts,
        filters=kept.filters,
        review=kept.review,
    )


def special_text(tokens: Sequence[Tokens], spans: list[list[Span]]) -> Found:
    return Found.in_shards((shard.facts["spells_special"] for shard in tokens), spans)


def _what_was_checked(steps: Collection[str], has_tokens: bool) -> dict[str, str]:
    filters = {"near duplicates": "near_duplicate", "overlap with evaluation sets": "excluded"}
    on, off = ([name for name, step in filters.items() if (step in steps) == is_on] for is_on in (True, False))
    of_text = {"language": "language" in steps, "quality": any(step in steps for step in _QUALITY_STEPS)}
    for listed, is_on in (on, True), (off, False):
        if aspects := " and ".join(name for name, is_checked in of_text.items() if is_checked == is_on):
            listed.append(f"the {aspects} of the text")
    of_tokens = ["unknown tokens", "text that spells a special token"] * has_tokens
    return {
        "checked": ", ".join(["exact duplicates", *on, *of_tokens]),
        "not_checked": ", ".join(off) or "nothing else",
    }
