"""The stages of the atoms flow.

`split` computes the order of the output, in which a frame's position is called its slot. A bucket is a range of slots.
"""

import json
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from shardmill.arrange.exchange import Bucket, Partition, fan_for, write_pile
from shardmill.atoms import dataset_statistics, reading
from shardmill.atoms.buckets import as_records, gathered
from shardmill.atoms.checks.copies import store_copies
from shardmill.atoms.checks.energy_zeros import other_zeros
from shardmill.atoms.checks.flags import flags_of, store_flags
from shardmill.atoms.checks.inputs import check_groups, check_neighbours, isolated_energies
from shardmill.atoms.checks.norms import norms
from shardmill.atoms.checks.survey import survey_of
from shardmill.atoms.checks.unit_measures import unit_measures
from shardmill.atoms.cleaning import DROPPED_SLOTS
from shardmill.atoms.dataset_statistics import StatisticsRule
from shardmill.atoms.facts import (
    GroupFacts,
    NeighbourFacts,
    Order,
    ParsedShard,
    ParseFacts,
    Scattered,
    ScatterFacts,
    SplitFacts,
    StatisticsFacts,
)
from shardmill.atoms.file_names import Written
from shardmill.atoms.parsing import (
    ISOLATED,
    frames_of,
    parse_facts,
    rows_without_isolated_atoms,
    skipped_by_reason,
    store_frames,
    store_measures,
)
from shardmill.atoms.places import Places
from shardmill.atoms.plan import AtomsPlan
from shardmill.atoms.reading.groups import KeyMissing, ase_groups, xyz_groups
from shardmill.atoms.sets import FEWEST_LISTED, choose_sets, file_numbers_of, first_frames, hdf5_files, store_order
from shardmill.atoms.shard_order import ShardOrder
from shardmill.atoms.split import SplitRule
from shardmill.atoms.summary import Statistics
from shardmill.atoms.tally import Sums
from shardmill.atoms.tally import tally as partial_sums
from shardmill.formats.frames import FRAME_FORMATS
from shardmill.frames.neighbours import SearchTooCostly, count_neighbours
from shardmill.frames.units import AS_GIVEN, Units, converted
from shardmill.options.atoms import AtomsOptions
from shardmill.options.common import Engine
from shardmill.runtime.run import Run
from shardmill.runtime.stage import stage
from shardmill.storage.cache import NoFacts, Receipt, Sink
from shardmill.storage.inputs.shards import Shard
from shardmill.tasks.arrange import into_buckets
from shardmill.tasks.atoms_cleaning import select_frames


def parse_inputs(run: Run, options: AtomsOptions, plan: AtomsPlan) -> list[ParsedShard]:
    """In: the shards of all three sets. Out: their frames, in eV and ångströms."""
    return run.each(
        parse(
            each.shard,
            each.ase_name,
            plan.keys,
            options.engine,
            skip=options.on_error == "skip",
            isolated_types=options.isolated_atom_types,
            units=plan.units.for_file(each.ase_name),
            type_map=plan.type_map if each.ase_name else (),
        )
        for each in plan.inputs
    )


@stage(version=12)
def parse(
    sink: Sink,
    shard: Shard,
    ase_name: str,
    keys: reading.Keys,
    engine: Engine,
    skip: bool,
    isolated_types: Sequence[str] = (),
    units: Units = AS_GIVEN,
    type_map: Sequence[int] = (),
) -> ParseFacts:
    """In: a shard of xyz, or the files `ase_name` in other formats. Out: its frames as arrays."""
    if ase_name:
        parsed = reading.parse_files(shard, ase_name, keys, skip, type_map)
    else:
        parsed = reading.parse_xyz(shard, keys, engine, skip)
    parsed = replace(parsed, frames=converted(parsed.frames, units))
    store_frames(sink, parsed)
    store_measures(sink, parsed.frames, shard, engine)
    return parse_facts(parsed, isolated_types)


def group_frames(run: Run, options: AtomsOptions, plan: AtomsPlan, parsed: list[ParsedShard]) -> Sequence[Receipt]:
    """In: the training shards. Out: each frame's group under --split_by."""
    places = Places(plan, parsed, run.lines())
    training = zip(plan.inputs, parsed[: plan.training_shards], strict=False)
    grouped = run.each(
        group(each.shard, each.ase_name, frames, key=options.split_by, engine=options.engine)
        for each, frames in training
    )
    check_groups(options.split_by, grouped, places)
    return grouped


@stage(version=5)
def group(sink: Sink, shard: Shard, ase_name: str, parsed: ParsedShard, key: str, engine: Engine) -> GroupFacts:
    """In: a shard. Out: a hash of each frame's value for `key`.

    This is separate from `parse`, so that the parsed frames stay cached when the key changes.
    """
    rows = rows_without_isolated_atoms(parsed)
    lines, groups = parsed["lines"][rows], np.zeros(parsed.facts["frames"], np.uint64)
    try:
        if ase_name:
            groups[rows] = ase_groups(shard, ase_name, lines, key, parsed.facts["piece_frames"])
        else:
            groups[rows] = xyz_groups(shard, lines, key, engine)
    except KeyMissing as missing:
        return {"missing": {"row": int(rows[missing.frame]), "keys": missing.keys}}
    sink.array("groups", groups)
    return {}


def split_frames(run: Run, options: AtomsOptions, plan: AtomsPlan, parsed: list[ParsedShard]) -> Order:
    """In: all parsed shards. Out: the order of the output. With --split_by, each group stays in one set."""
    grouped = group_frames(run, options, plan, parsed) if options.split_by and not plan.split.by_file else []
    return run.one(
        split(
            parsed,
            grouped,
            roles=plan.roles,
            file_sizes=Places(plan, parsed, run.lines()).file_sizes(),
            rule=plan.split,
            shard_bytes=options.shard_bytes,
            shards=options.num_process,
            engine=options.engine,
            selected=select_frames(run, plan, parsed),
        )
    )


@stage(version=9)
def split(
    sink: Sink,
    parsed: list[ParsedShard],
    grouped: Sequence[Receipt],
    roles: list[str],
    file_sizes: list[int],
    rule: SplitRule,
    shard_bytes: int,
    shards: int,
    engine: Engine,
    selected: Sequence[Receipt] = (),
) -> SplitFacts:
    """In: the per-frame figures of all parsed shards. Out: each frame's set and its slot in the output."""
    file_numbers = file_numbers_of(parsed, file_sizes)
    sets = choose_sets(parsed, grouped, roles, file_numbers, rule, tuned=engine == "auto", selected=selected)
    arrangement = sets.arranged(parsed, shard_bytes, files_per_set=shards)
    store_order(sink, parsed, sets, arrangement)
    sizes, apart = (len(sets.train), len(sets.valid)), rule.method == "blocks" and "valid" not in roles
    return {
        "sets": {folder: len(frames) for folder, frames in sets.by_folder.items()},
        "files": list(arrangement.files),
        "firsts": first_frames(parsed),
        "dropped": sets.sieve.dropped,
        "warnings": sets.warnings,
        "leaks": store_copies(sink, parsed, sets.sieve.structures, arrangement.slots, sizes, apart),
        "other_zeros": other_zeros(parsed, file_numbers, is_written=arrangement.slots >= 0),
        "norms": norms(parsed, first_frames(parsed), arrangement.slots, len(sets.train), sets.sieve.judged),
        "units": unit_measures(parsed, first_frames(parsed), arrangement.slots, sets.sieve.marks_of("stride")),
    }


def list_held_out(run: Run, plan: AtomsPlan, order: Order) -> Receipt | None:
    """In: the order. Out: valid_indices_SEED.txt, where MACE would write one."""
    if order.blobs["held_out"].rows < FEWEST_LISTED:
        return None
    return run.one(write_indices(order, is_outside=bool(plan.valid_indices_url)))


@stage(version=1, publishes=True)
def write_indices(sink: Sink, order: Order, is_outside: bool) -> NoFacts:
    """In: the order. Out: the places of the validation frames among the training frames, one per line.

    `is_outside` keeps the result for a --work_dir apart from one that was moved into the output.
    """
    with sink.part_path("txt") as path:
        order["held_out"].tofile(path, sep="\n")
        with path.open("a") as stream:
            stream.write("\n")
    return {}


def shuffle_frames(
    run: Run, parsed: list[ParsedShard], order: Order, shard_bytes: int
) -> tuple[list[Scattered], list[Bucket]]:
    """In: all parsed shards and the order. Out: each shard's figures for the checks, and the frames by bucket."""
    partition = Partition(order["bucket_edges"][:-1].tolist(), fan_for(shard_bytes))
    cuts = partition.cuts()
    scattered = run.each(scatter(shard, ShardOrder.of(order, number), cuts) for number, shard in enumerate(parsed))
    return scattered, into_buckets(run, scattered, partition, shard_bytes)


@stage(version=9, batch=4)
def scatter(sink: Sink, parsed: ParsedShard, order: ShardOrder, cuts: list[int]) -> ScatterFacts:
    """In: a shard and its slots. Out: a pile of its frames, divided by slot, and its figures for the checks."""
    frames, slots = frames_of(parsed), order.slots()
    ordinals, flags = parsed["ordinals"], flags_of(frames, parsed, order)
    for reason in order.filters:
        sink.array(f"dropped_{reason}", ordinals[slots == DROPPED_SLOTS[reason]])
    isolated = np.array([atom["row"] for atom in parsed.facts["isolated"]], np.int64)
    sink.array(f"dropped_{ISOLATED}", ordinals[isolated[slots[isolated] == -1]])
    for reason, places in skipped_by_reason(parsed).items():
        sink.array(f"dropped_{reason}", places)
    store_flags(sink, flags, order.first)
    return {**write_pile(sink, as_records(frames, slots), cuts), **survey_of(frames, parsed, order, flags)}


def write_formats(run: Run, options: AtomsOptions, plan: AtomsPlan, order: Order, buckets: list[Bucket]) -> Written:
    """In: the buckets. Out: the same shards in each format."""
    sizes = order.facts["sets"]
    shards = [(buckets[file.buckets], sizes[file.name.rpartition("/")[0]]) for file in hdf5_files(order)]
    return {
        name: run.each(
            write(shard, name, FRAME_FORMATS.load(name).version, size, plan.type_weights, options.engine)
            for shard, size in shards
        )
        for name in options.format
    }


@stage(version=3, batch=4, publishes=True)
def write(
    sink: Sink,
    buckets: list[Bucket],
    format_name: str,
    format_version: int,
    set_size: int,
    type_weights: dict[str, float],
    engine: Engine,
) -> NoFacts:
    """In: consecutive buckets. Out: one shard of the output, in one format."""
    with sink.part_path("part") as path:
        FRAME_FORMATS.load(format_name).write(path, gathered(buckets, type_weights), set_size, engine)
    return {}


def compute_statistics(
    run: Run, plan: AtomsPlan, parsed: list[ParsedShard], order: Order, engine: Engine
) -> Statistics:
    """In: all parsed shards and the order. Out: statistics.json, and each shard's sums."""
    counted = run.each(neighbours(shard, plan.statistics.r_max, engine) for shard in parsed[: plan.training_shards])
    check_neighbours(plan, counted, Places(plan, parsed, run.lines()))
    tallies = run.each(
        tally(shard, ShardOrder.of(order, number), counted[number] if number < len(counted) else None)
        for number, shard in enumerate(parsed)
    )
    return Statistics(tallies, run.one(statistics(tallies, isolated_energies(plan, parsed), plan.statistics)))


@stage(version=2)
def neighbours(sink: Sink, parsed: ParsedShard, r_max: float, engine: Engine) -> NeighbourFacts:
    """In: a parsed shard. Out: each frame's neighbour counts, or the first frame that is too costly to search."""
    frames = frames_of(parsed)
    try:
        counts = count_neighbours(frames, r_max, engine)
    except SearchTooCostly as error:
        return {"refused": {"row": int(frames.headers["line"][error.frame]), "cause": str(error)}}
    for name in ("pairs", "connected", "closest"):
        sink.array(name, counts[name])
    return {}


@stage(version=4, batch=8)
def tally(sink: Sink, parsed: ParsedShard, order: ShardOrder, counted: Receipt | None) -> Sums:
    """In: a shard, its slots and, for a training shard, its neighbours. Out: its share of the statistics."""
    is_train, is_valid = order.train_and_valid_marks()
    counts = {name: counted[name] for name in ("pairs", "connected")} if counted else None
    sink.array("neighbours_per_atom", (counts["pairs"] / parsed["atoms"])[is_train] if counts else np.zeros(0))
    return partial_sums(frames_of(parsed), is_train, is_valid, counts)


@stage(version=2, publishes=True)
def statistics(
    sink: Sink, tallies: list[Receipt[Sums]], isolated: dict[int, float], rule: StatisticsRule
) -> StatisticsFacts:
    """In: every shard's sums and the energies of the isolated atoms. Out: statistics.json."""
    sums = [shard.facts for shard in tallies]
    content, warnings = dataset_statistics.statistics(sums, isolated, rule)
    sink.part("json", json.dumps(content).encode())
    return {"content": content, "warnings": warnings, "fit": dataset_statistics.fit_rank(sums, isolated, rule)}
