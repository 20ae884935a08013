"""The corpus flow's outcome: its findings, figures and plots."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import cast

from shardmill.arrange.mixing import NO_TRAINING_DOCUMENTS
from shardmill.arrange.repeats import Repeats
from shardmill.corpus import nanogpt
from shardmill.corpus.chat.summary import with_conversations
from shardmill.corpus.facts import CorpusPart, Selection, Tokens
from shardmill.corpus.filters.plan import DUPLICATE, NEAR_DUPLICATE
from shardmill.corpus.plan import CorpusPlan
from shardmill.datasets.arranged import Arranged
from shardmill.datasets.density import density_plot
from shardmill.datasets.engine_use import engines_used, slow_path_warnings
from shardmill.datasets.infoxlm import unreadable_findings
from shardmill.datasets.parts import ItemFacts, PartFacts, part_totals, trace_parts
from shardmill.datasets.special_text import parsed_finding
from shardmill.datasets.tokenizer_plan import tokenizer_details
from shardmill.errors import InputError, redact
from shardmill.options.corpus import CorpusOptions
from shardmill.report.plots import Bins, Histogram
from shardmill.report.summary import CountFacts
from shardmill.runtime.outcome import Outcome
from shardmill.steps.drops import total_counts
from shardmill.steps.findings import Found
from shardmill.storage.blobs import Files
from shardmill.storage.cache import Receipt
from shardmill.storage.inputs.broken import skip_warning
from shardmill.storage.inputs.shards import Span, where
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


def describe_corpus(options: CorpusOptions, plan: CorpusPlan, files: Files, results: CorpusResults) -> Outcome:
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
    final_counts = arranged.counted(counts) if arranged else counts
    special = special_text(results.tokens, spans)
    train_command, of_trainer = _for_trainer(options, plan, totals, repeats=bool(final_counts.repeated))
    if arranged:
        warnings += arranged.mixture.warnings()
    lengths = Bins.total(part.facts["lengths"] for part in every_part)
    plotted = "documents" if not arranged or arranged.mixture.takes_each_once else "documents before mixing"
    outcome = Outcome(
        files=files,
        counts=final_counts,
        details={
            **totals,
            **(arranged.details() if arranged else {}),
            "duplicate_documents": duplicates.count,
            "unknown_tokens": unknown.count,
            "records_with_special_text": special.count,
            "tokenizer": tokenizer_details(plan.tokenizer),
            "engine": engines_used(results.tokens),
            **_what_was_checked(options),
        },
        warnings=[*_skip_warnings(results), *warnings, *slow_path_warnings(results.tokens)],
        findings=[
            *duplicates.finding(counts.kept, "Duplicate documents", "--dedup drops them."),
            *unknown.unknown_finding(sum(part.facts["tokens"] for part in every_part)),
            *_truncated(results).finding(
                counts.kept, f"Records truncated to fit --seq_len {plan.seq_len:,}", least_share=0
            ),
            *(parsed_finding(special, counts.read) if options.copies_a_script else []),
            *of_trainer,
        ],
        plots=[
            Histogram("Document lengths", "tokens", plotted, lengths, is_log2=True),
            density_plot("Tokens per byte", "documents read", results.tokens),
            *(arranged.mixture.plots() if arranged else []),
        ],
        traces=_traces(results),
        train_command=train_command,
    )
    if plan.chat_template and arranged:
        return with_conversations(outcome, spans, results.tokens, cast(Mapping[str, list[Selection]], sets), arranged)
    return outcome


def special_text(tokens: Sequence[Tokens], spans: list[list[Span]]) -> Found:
    return Found.in_shards((shard.facts["spells_special"] for shard in tokens), spans)


def _for_trainer(
    options: CorpusOptions, plan: CorpusPlan, totals: Mapping[str, ItemFacts], repeats: bool
) -> tuple[str, list[str]]:
    """The trainer's command, if it is known, and the findings that say why it will not read the output."""
    if options.format == "nanogpt":
        return nanogpt.command_and_findings(options.output, totals)
    if options.format == "megatron" and not options.chat_key and not options.copies_a_script:
        return _megatron_arguments(options, [name for name in totals if totals[name]["items"]], repeats), []
    if options.format == "infoxlm":
        longest = totals[plan.sets[0]]["longest"]
        return "", unreadable_findings(longest, plan.wrapping.dtype, "Leave out --seq_len.")
    return "", []


def _megatron_arguments(options: CorpusOptions, sets: list[str], repeats: bool) -> str:
    """Megatron's own --split would put copies of one document on both sides."""
    training, *validation = (shlex.quote(redact(options.output_prefix + name)) for name in sets)
    if validation:
        return f"pretrain_gpt.py --train-data-path {training} --valid-data-path {validation[0]}"
    return f"pretrain_gpt.py --data-path {training} --split {'100,0,0' if repeats else '99,1,0'}"


def _what_was_checked(options: CorpusOptions) -> dict[str, str]:
    filters = {"near duplicates": options.near_dedup, "overlap with evaluation sets": options.exclude}
    on, off = ([name for name, chosen in filters.items() if bool(chosen) == is_on] for is_on in (True, False))
    return {
        "checked": ", ".join(["exact duplicates", *on, "unknown tokens", "text that spells a special token"]),
        "not_checked": ", ".join([*off, "the language and quality of the text"]),
    }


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
