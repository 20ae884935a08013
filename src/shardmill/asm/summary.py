"""The asm flow's outcome: the names of its files, its findings, figures and plots."""

from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

from shardmill.arrange.repeats import Repeats
from shardmill.asm.inputs import TOKENIZER_FILE, Side, dictionary_file, stem_of
from shardmill.asm.plan import AsmPlan, with_earlier
from shardmill.asm.symbols import AsmPart, ComparedFacts, Dictionary, Symbols
from shardmill.formats.tokens.base import part_totals
from shardmill.formats.tokens.binary import BinaryFormat
from shardmill.options.asm import AsmOptions
from shardmill.report.drops import SMALLEST_INPUT
from shardmill.report.plots import Bins, Histogram, Plot
from shardmill.report.summary import Counts
from shardmill.runtime.run import Outcome
from shardmill.steps.findings import Found
from shardmill.steps.pairs.checks import Misalignment, OddPairs, alignment_findings, what_was_checked
from shardmill.storage.blobs import Files
from shardmill.storage.cache import Receipt
from shardmill.storage.inputs.shards import Span
from shardmill.storage.publishing.origins import Trace
from shardmill.tokenization import density_plot

# A few rare constants are always missing from a dictionary.
_MAX_UNKNOWN_RATE = 0.1
# A rate among fewer tokens says little.
_MIN_TOKENS = 100
_MAX_EMPTY_RATE = 0.1


class PairChecks(NamedTuple):
    misaligned: list[Misalignment]
    # One per shard.
    compared: list[Receipt[ComparedFacts]]
    repeats: Repeats


@dataclass(frozen=True)
class AsmResults:
    # The lines of each shard.
    spans: dict[Side, list[list[Span]]]
    tokenizer: Receipt | None
    tokens: dict[Side, list[Symbols]]
    dictionaries: dict[str, Dictionary]
    # For valid and test: their source lines that are also in train.
    leaks: dict[str, Repeats]
    # By split.
    pairs: dict[str, PairChecks]
    parts: dict[Side, list[AsmPart]]
    indexes: dict[Side, Receipt]

    def line_count(self, side: Side) -> int:
        return sum(shard.facts["lines"] for shard in self.tokens[side])


def summarize(options: AsmOptions, plan: AsmPlan, results: AsmResults) -> Outcome:
    source, files = options.source_lang, _files(options, results)
    source_parts = [part for (_, suffix), parts in results.parts.items() if suffix == source for part in parts]
    lines = sum(results.line_count(side) for side in results.tokens if side.suffix == source)
    details: dict[str, Any] = {
        # Not counting the </s> that ends each item.
        **({"longest_line": part_totals(source_parts)["longest"] - 1} if source_parts else {}),
        "dictionaries": {suffix or "dict": receipt.facts["size"] for suffix, receipt in results.dictionaries.items()},
        **{side.name: _side_details(parts) for side, parts in results.parts.items()},
    }
    for split, repeats in results.leaks.items():
        details.setdefault(Side(split, source).name, {})["also_in_train"] = repeats.count
    leaks, has_train = "held-out lines that are also in train", Side("train", source) in results.tokens
    checked = f"{leaks}, " * has_train + "unknown tokens and empty lines"
    if results.pairs:
        most = max(results.line_count(Side(split, source)) for split in results.pairs)
        of_pairs = "duplicates, identical sides, length ratios, " * (options.tokenizer == "none")
        details |= what_was_checked(most, of_pairs + checked)
    else:
        details |= {"checked": checked, "not_checked": "duplicates, and the language of the text"}
    if not has_train:
        details["not_checked"] = f"{leaks}, which this run does not read; {details['not_checked']}"
    return Outcome(
        files=with_earlier({name: files[name] for name in files if name not in plan.foreign}, plan.earlier),
        counts=Counts(read=lines, kept=lines, dropped={}),
        details=details,
        findings=[
            *_pair_findings(source, results),
            *_leak_findings(source, results),
            *_unknown_findings(results),
            *_empty_findings(results),
        ],
        plots=_plots(source, results),
        traces={stem_of(options, side): Trace([list(chain(*results.spans[side]))]) for side in results.parts},
    )


def _files(options: AsmOptions, results: AsmResults) -> Files:
    files: Files = {}
    for side, parts in results.parts.items():
        files |= BinaryFormat().files_of(stem_of(options, side), parts, results.indexes[side])
    for suffix, dictionary in results.dictionaries.items():
        files[dictionary_file(suffix)] = [dictionary.blobs["txt"]]
    if results.tokenizer:
        files[TOKENIZER_FILE] = [results.tokenizer.blobs["json"]]
        for side, shards in results.tokens.items():
            if side.suffix == options.source_lang:
                files[side.name] = [shard.blobs["text"] for shard in shards]
    return files


def _side_details(parts: list[AsmPart]) -> dict[str, float]:
    totals = part_totals(parts)
    unknown = sum(part.facts["unknown"] for part in parts)
    return {"lines": totals["items"], "tokens": totals["tokens"], "unknown_rate": unknown / totals["tokens"]}


def _pair_findings(source: str, results: AsmResults) -> list[str]:
    findings = []
    for split, (misaligned, compared, repeats) in results.pairs.items():
        spans = results.spans[Side(split, source)]
        findings += alignment_findings(misaligned, list(chain(*spans)))
        if not compared:
            continue
        odd = OddPairs(
            duplicates=Found.among(repeats, spans, spans),
            identical=Found.in_shards((shard.facts["identical"] for shard in compared), spans),
            ratio=Found.in_shards((shard.facts["ratio"] for shard in compared), spans),
        )
        findings += odd.findings(results.line_count(Side(split, source)))
    return findings


def _leak_findings(source: str, results: AsmResults) -> list[str]:
    findings = []
    for split, repeats in results.leaks.items():
        lines = results.line_count(Side(split, source))
        leaked = Found.among(repeats, results.spans[Side(split, source)], results.spans[Side("train", source)])
        findings += leaked.finding(lines, f"Lines of {split} that are also in train", least_share=0)
    return findings


def _unknown_findings(results: AsmResults) -> list[str]:
    details = {side: _side_details(parts) for side, parts in results.parts.items()}
    rates = {side: each["unknown_rate"] for side, each in details.items() if each["tokens"] >= _MIN_TOKENS}
    return [
        f"{rate:.0%} of the tokens in {side.name} are not in the dictionary, and were written as <unk>."
        for side, rate in rates.items()
        if rate > _MAX_UNKNOWN_RATE
    ]


def _empty_findings(results: AsmResults) -> list[str]:
    """Empty lines are kept, as fairseq keeps them, so no count of dropped records shows them."""
    findings = []
    for side, parts in results.parts.items():
        lines, spans = part_totals(parts)["items"], results.spans[side]
        empty = Found.in_shards([part.facts["empty"] for part in parts], spans)
        if empty.count > _MAX_EMPTY_RATE * max(lines, SMALLEST_INPUT):
            findings += empty.finding(lines, f"Empty lines in {side.name}", "Each is written as </s>.")
    return findings


def _plots(source: str, results: AsmResults) -> list[Plot]:
    lengths = [
        Histogram(f"Line lengths, {side.name}", "tokens", "lines", Bins.total(part.facts["lengths"] for part in parts))
        for side, parts in results.parts.items()
    ]
    first = next(side for side in results.tokens if side.suffix == source)
    return [*lengths, density_plot(f"Tokens per byte, {first.name}", "lines", results.tokens[first])]
