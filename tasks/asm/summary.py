"""What the asm flow says after its last task."""

from dataclasses import dataclass
from typing import Any

from shardmill.options.asm import AsmOptions
from shardmill.report.bins import Bins
from shardmill.report.plots import Histogram, Plot
from shardmill.report.summary import Counts
from shardmill.runtime.stages.run import Outcome
from shardmill.storage.blobs import Blob
from shardmill.storage.cache.receipts import Receipt
from shardmill.storage.inputs.line_map import LineMap
from shardmill.storage.publishing.origins import Trace
from shardmill.tasks.asm.plan import AsmPlan, Side, stem_of
from shardmill.tasks.findings import Found, density_plot
from shardmill.tasks.indexed import part_totals
from shardmill.tasks.repeats import Repeats


@dataclass(frozen=True)
class AsmResults:
    lines: LineMap
    tokens: dict[Side, list[Receipt]]
    dictionaries: dict[str, Receipt]
    # For valid and test: their source lines that are also in train.
    seen: dict[str, Repeats]
    parts: dict[Side, list[Receipt]]


def describe_asm(options: AsmOptions, plan: AsmPlan, files: dict[str, list[Blob]], results: AsmResults) -> Outcome:
    source, parts, known = options.source_lang, results.parts, results.dictionaries
    totals = {side: part_totals(own) for side, own in parts.items()}
    lines = sum(total["items"] for (_, suffix), total in totals.items() if suffix == source)
    details: dict[str, Any] = {
        # Less the </s> that ends each item.
        "longest_line": max(total["longest"] for (_, suffix), total in totals.items() if suffix == source) - 1,
        "dictionaries": {suffix: receipt.facts["size"] for suffix, receipt in known.items()},
    }
    for side, total in totals.items():
        unknown = sum(part.facts["unknown"] for part in parts[side])
        details[".".join(side)] = {
            "lines": total["items"],
            "tokens": total["tokens"],
            "unknown_rate": unknown / total["tokens"],
        }

    findings = []
    spans = {side: [results.lines.spans(shard) for shard in shards] for side, shards in plan.shards.items()}
    for split, repeats in results.seen.items():
        details[f"{split}.{source}"]["also_in_train"] = repeats.count
        seen = Found.among(repeats, spans[split, source], spans["train", source])
        findings += seen.finding(
            totals[split, source]["items"], f"Lines of {split} that are also in train", least_share=0
        )
    traces = {stem_of(options, side): Trace([results.lines.spans(*plan.shards[side])]) for side in parts}
    counts = Counts(lines, lines, {})
    return Outcome(files, counts, details, findings=findings, plots=_plots(source, results), traces=traces)


def _plots(source: str, results: AsmResults) -> list[Plot]:
    lengths = [
        Histogram(f"Lengths, {split}.{suffix}", "tokens", "lines", Bins.total(part.facts["lengths"] for part in own))
        for (split, suffix), own in results.parts.items()
    ]
    return [*lengths, density_plot(f"Tokens per byte, train.{source}", "lines", results.tokens["train", source])]
