"""What the tlm flow says after its last task."""

from dataclasses import dataclass
from itertools import chain

import numpy as np

from shardmill.options.tlm import TlmOptions
from shardmill.report.bins import Bins
from shardmill.report.plots import Histogram, Plot
from shardmill.report.summary import Counts
from shardmill.runtime.stages.run import Outcome
from shardmill.storage.blobs import Blob
from shardmill.storage.cache.receipts import Receipt
from shardmill.storage.inputs.line_map import Span
from shardmill.storage.publishing.origins import Trace
from shardmill.tasks.findings import Found, density_plot
from shardmill.tasks.indexed import part_totals, trace_parts
from shardmill.tasks.repeats import Repeats
from shardmill.tasks.tlm.plan import TlmPlan
from shardmill.tasks.tlm.slips import slip_findings
from shardmill.tasks.tlm.stages import EXTREME_RATIO, Sides
from shardmill.tasks.tokenizer_plan import tokenizer_details
from shardmill.text.slips import Slip


@dataclass(frozen=True)
class TlmResults:
    """Each list but the last two has an entry for each shard."""

    spans: list[list[list[Span]]]
    sides: list[Sides]
    pairs: list[Receipt]
    cuts: list[Receipt]
    repeats: Repeats
    slips: list[Slip]
    parts: list[Receipt]


def describe_tlm(options: TlmOptions, plan: TlmPlan, files: dict[str, list[Blob]], results: TlmResults) -> Outcome:
    counts = Counts.total(shard.facts for shard in results.pairs)
    spans = [source for source, _ in results.spans]
    whole_sides = [list(chain(*side)) for side in zip(*results.spans, strict=True)]
    identical, ratio, truncated, unknown, inner_eos = (
        Found.total(results.cuts, name, spans) for name in ("identical", "ratio", "truncated", "unknown", "inner_eos")
    )
    duplicates = Found() if options.dedup else Found.among(results.repeats, spans, spans)
    kept = counts.kept
    findings = [
        *slip_findings(results.slips, whole_sides[0]),
        *duplicates.finding(kept, "Pairs that are duplicates", "--dedup drops them."),
        *identical.finding(kept, "Pairs with identical sides"),
        *ratio.finding(kept, f"Pairs with a length ratio over {EXTREME_RATIO}", "--max_ratio drops them."),
        *truncated.finding(kept, "Pairs that are truncated", "See --max_pos and --max_length."),
        *unknown.unknown_finding(sum(shard.facts["tokens"] for shard in results.cuts)),
    ]
    if inner_eos.count:
        findings.append(
            f"{inner_eos.count:,} pairs hold the end-of-sentence token, such as </s>, in their text, which "
            f"breaks XLM-Align's spans. The first is at {inner_eos.first}."
        )
    details = {
        **part_totals(results.parts),
        "slipped_stretches": len(results.slips),
        "duplicate_pairs": duplicates.count,
        "identical_sides": identical.count,
        "extreme_ratios": ratio.count,
        "truncated_pairs": truncated.count,
        "unknown_tokens": unknown.count,
        "dtype": np.dtype(plan.rules.layout.dtype).name,
        "tokenizer": tokenizer_details(plan.tokenizer),
    }
    trace = Trace(whole_sides, trace_parts(spans, results.pairs) * (len(results.parts) // len(spans)))
    return Outcome(files, counts, details, findings=findings, plots=_plots(options, results), traces={"train.0": trace})


def _plots(options: TlmOptions, results: TlmResults) -> list[Plot]:
    # Under --max_length, a side that takes no more than its half of the room is never cut.
    longest = min(options.max_pos - 2, (options.max_length - 3) // 2 if options.max_length else options.max_pos)
    mark = longest, "cut beyond" if longest == options.max_pos - 2 else "may be cut beyond"
    axis = f"tokens (longer than {2 * options.max_pos - 1:,} counts as that)"
    lengths: list[Plot] = []
    densities: list[Plot] = []
    for name, shards in zip(("source", "target"), zip(*results.sides, strict=True), strict=True):
        bins = Bins.total(shard.facts[name] for shard in results.cuts)
        lengths.append(Histogram(f"Lengths, {name}", axis, "sentences", bins, mark=mark))
        densities.append(density_plot(f"Tokens per byte, {name}", "sentences", shards))
    return lengths + densities
