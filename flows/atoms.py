"""xyz → parse → split → statistics and HDF5 shards, for MACE."""

if __name__ == "__main__":
    from flows.__main__ import main

    main("atoms")

from shardmill.options.atoms import AtomsOptions
from shardmill.runtime.pipeline import pipeline
from shardmill.runtime.run import Outcome, Run
from tasks.atoms import neighbours, parse, scatter, split, statistics, tally, write
from tasks.atoms_plan import AtomsPlan, plan_atoms
from tasks.atoms_summary import check_neighbours, check_parsed, describe_atoms, isolated_energies


@pipeline(AtomsOptions, plan_atoms)
def atoms(run: Run, options: AtomsOptions, plan: AtomsPlan) -> Outcome:
    engine, skip = options.engine, options.on_error == "skip"
    parsed = run.each(parse(each.shard, each.ase_name, plan.keys, engine, skip) for each in plan.inputs)
    warnings = check_parsed(plan, parsed, run.lines())
    order = run.one(split(parsed, plan.roles, plan.split, options.shard_bytes, options.num_process, engine))

    files, summed = {}, None
    if options.compute_statistics:
        counted = run.each(neighbours(shard, options.r_max, engine) for shard in parsed[: plan.roles.count("train")])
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
    beside = {plan.valid_indices_url: order.blobs["valid_indices"]} if "valid_indices" in order.blobs else {}
    return Outcome(files, *describe_atoms(plan, parsed, order, summed), warnings, beside)
