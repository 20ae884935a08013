"""The corpus flow's outcome: the names of its files, its findings, figures and plots."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import chain

from shardmill.corpus.facts import CorpusPart, Tokens
from shardmill.corpus.plan import CorpusPlan
from shardmill.datasets.counts import total_counts
from shardmill.datasets.density import density_plot
from shardmill.datasets.dropped import Listings, listing_files
from shardmill.datasets.engine_use import engines_used, slow_path_warnings
from shardmill.datasets.findings import Found
from shardmill.datasets.parts import bin_and_idx, dictionary_file, part_totals, sets_with_items, trace_parts
from shardmill.datasets.repeats import Repeats
from shardmill.datasets.tokenizer_plan import tokenizer_details
from shardmill.errors import InputError
from shardmill.report.bins import Bins
from shardmill.report.plots import Histogram
from shardmill.report.summary import CountFacts
from shardmill.runtime.flow.outcome import Files, Outcome
from shardmill.storage.cache.receipts import Receipt
from shardmill.storage.inputs.line_map import Span, where
from shardmill.storage.publishing.origins import Trace


@dataclass(frozen=True)
class CorpusResults:
    """Each list has one entry per shard. `deduplicated` is empty without --dedup."""

    spans: list[list[Span]]
    tokens: list[Tokens]
    repeats: Repeats
    deduplicated: list[Receipt[CountFacts]]
    parts: dict[str, list[CorpusPart]]


def corpus_files(
    sets: dict[str, list[CorpusPart]], indexes: Mapping[str, Receipt], dictionary: Receipt | None, listings: Listings
) -> Files:
    """A set without an index is JSONL."""
    files = listing_files(listings)
    for name, parts in sets_with_items(sets).items():
        if name in indexes:
            files |= bin_and_idx(name, parts, indexes[name])
        else:
            files[f"{name}.jsonl"] = [part.blobs["jsonl"] for part in parts]
    return files | dictionary_file(dictionary)


def describe_corpus(plan: CorpusPlan, files: Files, results: CorpusResults) -> Outcome:
    spans, sets = results.spans, results.parts
    counts = total_counts(results.deduplicated or results.tokens)
    totals = {name: part_totals(parts) for name, parts in sets.items()}
    if not totals[plan.sets[0]]["items"]:
        raise InputError("--valid_fraction leaves no document to train on. Lower it.")
    warnings = [f"No document falls to {name}, so it is not written." for name in totals if not totals[name]["items"]]

    every_part = list(chain(*sets.values()))
    duplicates = Found() if results.deduplicated else Found.among(results.repeats, spans, spans)
    unknown = Found.in_shards((part.facts["unknown"] for part in every_part), spans * len(sets))
    stray = Found.in_shards((part.facts["stray_separators"] for part in every_part), spans * len(sets))
    if plan.lacks_separator and sum(part.facts["own_separators"] for part in every_part) < counts.kept:
        warnings.append(
            "No token separates the documents, so Megatron will run them together. Pass --append_eod to end each one."
        )
    lengths = Bins.total(part.facts["lengths"] for part in every_part)
    return Outcome(
        files=files,
        counts=counts,
        details={
            **totals,
            "duplicate_documents": duplicates.count,
            "unknown_tokens": unknown.count,
            "tokenizer": tokenizer_details(plan.tokenizer),
            "engine": engines_used(results.tokens),
        },
        warnings=[*_skip_warnings(results), *warnings, *slow_path_warnings(results.tokens)],
        findings=[
            *duplicates.finding(counts.kept, "Documents that are duplicates", "--dedup drops them."),
            *unknown.unknown_finding(part_totals(every_part)["tokens"]),
            *stray.finding(
                counts.kept,
                "Documents whose text holds a token that separates documents, such as <|endoftext|>",
                "A trainer will take it for a boundary.",
                least_share=0,
            ),
        ],
        plots=[
            Histogram("Lengths", "tokens", "documents", lengths, is_log2=True),
            density_plot("Tokens per byte", "documents", results.tokens),
        ],
        traces={name: Trace([list(chain(*spans))], trace_parts(spans, parts)) for name, parts in sets.items()},
    )


def _skip_warnings(results: CorpusResults) -> list[str]:
    located = zip(results.spans, results.tokens, strict=True)
    skipped = [where(lines, row) for lines, shard in located for row in shard.facts["first_broken"]]
    return [f"Broken records were skipped. The first is at {skipped[0]}."] if skipped else []
