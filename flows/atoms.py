"""For each head: read → steps → split → select → statistics → shuffle → write."""

if __name__ == "__main__":
    from shardmill.cli.main import main

    main("atoms")

from shardmill.atoms.findings import PreparedHead
from shardmill.atoms.heads import errors_naming
from shardmill.atoms.input_checks import check_parsed, settled_by_labels
from shardmill.atoms.plan import AtomsPlan, plan_atoms
from shardmill.atoms.summary import summarize
from shardmill.options.atoms import AtomsOptions
from shardmill.runtime.pipeline import pipeline
from shardmill.runtime.run import Outcome, Run
from shardmill.tasks.atoms import (
    compute_statistics,
    describe_frames,
    measure_frames,
    read_frames,
    shuffle_frames,
    split_frames,
    write_side_files,
    write_training_file,
)
from shardmill.tasks.frame_files import write_sets


@pipeline(AtomsOptions, plan_atoms)
def atoms(run: Run, options: AtomsOptions, plan: AtomsPlan) -> Outcome:
    heads = []
    for planned in plan.heads:
        with errors_naming(planned.name, plan.config):
            parsed, locator = read_frames(run, planned)
            head = settled_by_labels(planned, parsed)
            warnings = check_parsed(head, parsed, locator, has_other_heads=len(plan.heads) > 1)
            filters = measure_frames(run, head, parsed)
            order = split_frames(run, head, parsed, locator, filters, describe_frames(run, head, parsed))
            sums, statistics = compute_statistics(run, head, parsed, locator, order)
            scattered, buckets = shuffle_frames(run, head, parsed, order)
            files, left_out = write_sets(run, head, locator, order, buckets)
            prepared = PreparedHead(head, parsed, locator, order, scattered, sums, statistics, warnings + left_out)
            heads.append((prepared, files | write_side_files(run, prepared)))
    return summarize(plan, heads, write_training_file(run, plan, [prepared for prepared, _ in heads]))
