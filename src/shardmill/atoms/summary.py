"""The atoms flow's outcome: the names of its files, its counts, figures, findings and plots."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from shardmill.atoms.checks.files import file_findings
from shardmill.atoms.checks.findings import findings, flagged_in
from shardmill.atoms.checks.flagged_table import flag_counts, flag_parts
from shardmill.atoms.checks.inputs import isolated_atoms
from shardmill.atoms.checks.isolated import isolated_findings
from shardmill.atoms.checks.placeholders import coverage_warnings, placeholder_findings, selection_warnings
from shardmill.atoms.checks.units import unit_findings
from shardmill.atoms.facts import Order, ParsedShard, Scattered, StatisticsFacts
from shardmill.atoms.file_names import Written, data_files
from shardmill.atoms.last_split import moved_frame_warnings, validation_record
from shardmill.atoms.left_behind import label_details
from shardmill.atoms.parsing import own_rows
from shardmill.atoms.places import Places
from shardmill.atoms.plan import AtomsPlan
from shardmill.atoms.plots import label_counts, plots
from shardmill.atoms.sets import hdf5_files
from shardmill.atoms.tally import Sums
from shardmill.report.summary import Counts
from shardmill.runtime.plan import Outcome
from shardmill.steps.drops import Listings, listing_files
from shardmill.storage.blobs import Files
from shardmill.storage.cache import Receipt


@dataclass(frozen=True)
class Statistics:
    """Empty without --compute_statistics."""

    tallies: list[Receipt[Sums]] = field(default_factory=list)
    total: Receipt[StatisticsFacts] | None = None


@dataclass(frozen=True)
class AtomsResults:
    parsed: list[ParsedShard]
    order: Order
    statistics: Statistics
    scattered: list[Scattered]
    written: Written
    listings: Listings
    # flagged.tsv, if any frame is flagged.
    flagged: Receipt | None = None
    # valid_indices_SEED.txt, if enough frames are held out.
    indices: Receipt | None = None


def atoms_outcome(plan: AtomsPlan, results: AtomsResults, places: Places, warnings: list[str]) -> Outcome:
    order, surveys, statistics = results.order, results.scattered, results.statistics
    counts, details = describe_atoms(plan, results.parsed, order, surveys=surveys, statistics=statistics.total)
    valid_indices, outside = results.indices.blobs["txt"] if results.indices else None, plan.valid_indices_url
    return Outcome(
        files=_files(results) | ({plan.valid_indices_name: [valid_indices]} if valid_indices and not outside else {}),
        counts=counts,
        details=details,
        warnings=[
            *warnings,
            *coverage_warnings(surveys, counts.kept, plan.type_weights),
            *selection_warnings(surveys, plan.selection.config_types),
            *moved_frame_warnings(plan, results.parsed, order),
        ],
        outside_files={outside: valid_indices} if valid_indices and outside else {},
        unwritten_outside_files=[outside] if outside and not valid_indices else [],
        findings=[
            *file_findings(plan, results.parsed, writes_unlabelled=bool(flagged_in(surveys, "unlabelled"))),
            *unit_findings(order.facts["units"], plan.units, places),
            *isolated_findings(plan, results.parsed, places),
            *findings(places, order, surveys, statistics.total),
            *placeholder_findings(places, surveys, counts.kept),
        ],
        plots=plots(order, surveys, statistics.tallies, plan.statistics.r_max),
        traces=places.traces(order),
        notes=validation_record(order),
    )


def _files(results: AtomsResults) -> Files:
    files: Files = {}
    if total := results.statistics.total:
        files["statistics.json"] = [total.blobs["json"]]
    files |= data_files([file.name.rpartition("/")[0] for file in hdf5_files(results.order)], results.written)
    if results.flagged:
        files["flagged.tsv"] = [results.flagged.blobs["tsv"]]
    return files | listing_files(results.listings)


def describe_atoms(
    plan: AtomsPlan,
    parsed: list[ParsedShard],
    order: Order,
    surveys: list[Scattered],
    statistics: Receipt[StatisticsFacts] | None,
) -> tuple[Counts, dict[str, Any]]:
    broken = sum((Counter(shard.facts["dropped"]) for shard in parsed), Counter[str]())
    dropped = broken + Counter(isolated_atom=len(isolated_atoms(plan, parsed))) + Counter(order.facts["dropped"])
    counts = Counts(
        read=sum(len(own_rows(shard)) for shard in parsed) + broken.total(),
        kept=sum(order.facts["sets"].values()),
        dropped=dict(dropped),
    )
    details: dict[str, Any] = {
        "frames": order.facts["sets"],
        "shards": len(order.facts["files"]),
        "frames_with_label": label_counts(surveys),
        **label_details(plan.keys, parsed),
    }
    if flagged := flag_counts(flag_parts(order, surveys)):
        details["in_flagged.tsv"] = flagged
    if statistics:
        details["statistics"] = statistics.facts["content"]
    return counts, details
