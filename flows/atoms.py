"""For each head: xyz → parse → split → statistics, and the sets as HDF5 for MACE, extxyz or aselmdb."""

if __name__ == "__main__":
    from shardmill.cli.main import main

    main("atoms")

from shardmill.atoms.checks.inputs import check_parsed
from shardmill.atoms.heads.outcome import heads_outcome
from shardmill.atoms.heads.plan import Head, HeadsPlan, errors_naming, plan_heads
from shardmill.atoms.heads.training import Prepared
from shardmill.atoms.places import Places
from shardmill.atoms.summary import AtomsResults, Statistics
from shardmill.options.atoms import AtomsOptions
from shardmill.runtime.pipeline import pipeline
from shardmill.runtime.plan import Outcome
from shardmill.runtime.run import Run
from shardmill.steps.drops import reasons_in
from shardmill.tasks.atoms import (
    compute_statistics,
    list_held_out,
    parse_inputs,
    shuffle_frames,
    split_frames,
    write_formats,
)
from shardmill.tasks.atoms_cleaning import list_flags
from shardmill.tasks.atoms_heads import frames_of_head, write_training_file
from shardmill.tasks.dropped import list_drops


@pipeline(AtomsOptions, plan_heads)
def atoms(run: Run, options: AtomsOptions, plan: HeadsPlan) -> Outcome:
    prepared = []
    for head in plan.heads:
        with errors_naming(head.name, plan.config):
            prepared.append(prepare(run, head))
    return heads_outcome(plan, prepared, write_training_file(run, plan, prepared))


def prepare(run: Run, head: Head) -> Prepared:
    options, plan, engine = head.options, head.plan, head.options.engine
    parsed = frames_of_head(run, head, parse_inputs(run, options, plan))
    warnings = check_parsed(plan, parsed, run.lines())
    places = Places(plan, parsed, run.lines())

    order = split_frames(run, options, plan, parsed)
    statistics = compute_statistics(run, plan, parsed, order, engine) if options.compute_statistics else Statistics()

    scattered, buckets = shuffle_frames(run, parsed, order, options.shard_bytes)
    written = write_formats(run, options, plan, order, buckets)
    listings = list_drops(run, reasons_in(scattered, list(order.facts["dropped"])), scattered, places.spans)
    flagged = list_flags(run, parsed, order, scattered, places)
    indices = list_held_out(run, plan, order)

    results = AtomsResults(parsed, order, statistics, scattered, written, listings, flagged=flagged, indices=indices)
    return Prepared(head, results, places, warnings)
