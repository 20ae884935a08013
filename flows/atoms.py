"""xyz → parse → split → statistics and HDF5 shards, for MACE."""

if __name__ == "__main__":
    from shardmill.cli.main import main

    main("atoms")

from shardmill.options.atoms import AtomsOptions
from shardmill.runtime.flow.pipeline import pipeline
from shardmill.runtime.stages.run import Outcome, Run
from shardmill.tasks.atoms.places import Places
from shardmill.tasks.atoms.plan import AtomsPlan, filters_of, plan_atoms
from shardmill.tasks.atoms.report import findings, plots
from shardmill.tasks.atoms.split import group, split
from shardmill.tasks.atoms.stages import neighbours, parse, scatter, statistics, tally, write
from shardmill.tasks.atoms.summary import (
    check_groups,
    check_neighbours,
    check_parsed,
    describe_atoms,
    isolated_energies,
)
from shardmill.tasks.dropped import listings


@pipeline(AtomsOptions, plan_atoms)
def atoms(run: Run, options: AtomsOptions, plan: AtomsPlan) -> Outcome:
    engine, skip, key = options.engine, options.on_error == "skip", options.split_by
    parsed = run.each(parse(each.shard, each.ase_name, plan.keys, engine, skip) for each in plan.inputs)
    warnings, places = check_parsed(plan, parsed, run.lines()), Places(plan, parsed, run.lines())
    training = [(each, shard) for each, shard in zip(plan.inputs, parsed, strict=True) if each.role == "train"]
    grouped = run.each(group(each.shard, each.ase_name, shard, key, engine) for each, shard in training if key)
    check_groups(key, grouped, places)
    order = run.one(split(parsed, grouped, plan.roles, plan.split, options.shard_bytes, options.num_process, engine))

    files, tallies, summed = {}, [], None
    if options.compute_statistics:
        counted = run.each(neighbours(shard, options.r_max, engine) for _, shard in training)
        check_neighbours(plan, counted, run.lines())
        near = dict(enumerate(counted))
        tallies = run.each(tally(shard, order, number, near.get(number)) for number, shard in enumerate(parsed))
        summed = run.one(statistics(tallies, isolated_energies(plan, parsed), plan.statistics))
        files["statistics.json"] = [summed.blobs["json"]]

    scattered = run.each(scatter(shard, order, number) for number, shard in enumerate(parsed))
    shards = order.facts["files"]
    written = run.each(
        write(scattered, (first, last), odd, plan.type_weights, engine) for _, first, last, odd in shards
    )
    files |= {name: [shard.blobs["h5"]] for (name, *_), shard in zip(shards, written, strict=True)}
    files |= listings(run, filters_of(options), scattered, [[spans] for spans in places.spans])
    return Outcome(
        files,
        *describe_atoms(plan, parsed, order, scattered, summed),
        warnings,
        outside_files={plan.valid_indices_url: order.blobs["valid_indices"]} if "valid_indices" in order.blobs else {},
        findings=list(findings(places, order, scattered, summed)),
        plots=plots(order, scattered, tallies, options.r_max),
        traces=places.traces(order),
    )
