"""What the corpus flow says after its last task."""

from dataclasses import dataclass
from itertools import chain

from shardmill.errors import InputError
from shardmill.report.bins import Bins
from shardmill.report.plots import Histogram, Plot
from shardmill.report.summary import Counts
from shardmill.runtime.stages.run import Outcome
from shardmill.storage.blobs import Blob
from shardmill.storage.cache.receipts import Receipt
from shardmill.storage.inputs.line_map import Span, where
from shardmill.storage.publishing.origins import Trace
from shardmill.tasks.corpus.plan import CorpusPlan
from shardmill.tasks.findings import Found, density_plot
from shardmill.tasks.indexed import part_totals, trace_parts
from shardmill.tasks.repeats import Repeats
from shardmill.tasks.tokenizer_plan import tokenizer_details


@dataclass(frozen=True)
class CorpusResults:
    """Each list has an entry for each shard. `deduplicated` is empty without --dedup."""

    spans: list[list[Span]]
    tokens: list[Receipt]
    repeats: Repeats
    deduplicated: list[Receipt]
    parts: dict[str, list[Receipt]]


def describe_corpus(plan: CorpusPlan, files: dict[str, list[Blob]], results: CorpusResults) -> Outcome:
    spans, parts = results.spans, results.parts
    counts = Counts.total(shard.facts for shard in results.deduplicated or results.tokens)
    totals = {name: part_totals(own) for name, own in parts.items()}
    if not totals[plan.sets[0]]["items"]:
        raise InputError("--valid_fraction leaves no document to train on. Lower it.")
    warnings = [f"No document falls to {name}, so it is not written." for name in totals if not totals[name]["items"]]
    found = zip(spans, results.tokens, strict=True)
    if skipped := [where(own, row) for own, shard in found for row in shard.facts["first_broken"]]:
        warnings.append(f"Broken records were skipped. The first is at {skipped[0]}.")

    every_part = list(chain(*parts.values()))
    duplicates = Found() if results.deduplicated else Found.among(results.repeats, spans, spans)
    unknown = Found.total(every_part, "unknown", spans * len(parts))
    findings = [
        *duplicates.finding(counts.kept, "Documents that are duplicates", "--dedup drops them."),
        *unknown.unknown_finding(part_totals(every_part)["tokens"]),
    ]
    details = {
        **totals,
        "duplicate_documents": duplicates.count,
        "unknown_tokens": unknown.count,
        "tokenizer": tokenizer_details(plan.tokenizer),
    }
    lengths = Bins.total(part.facts["lengths"] for part in every_part)
    plots: list[Plot] = [
        Histogram("Lengths", "tokens", "documents", lengths, is_log2=True),
        density_plot("Tokens per byte", "documents", results.tokens),
    ]
    traces = {name: Trace([list(chain(*spans))], trace_parts(spans, own)) for name, own in parts.items()}
    return Outcome(files, counts, details, warnings, findings=findings, plots=plots, traces=traces)
