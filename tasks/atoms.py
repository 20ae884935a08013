"""The stages of the atoms flow.

`split` computes the order of the output, in which a frame's position is called its slot. A bucket is a range of slots.
"""

import json
from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from shardmill.arrange.exchange import Bucket, Partition, fan_for, write_pile
from shardmill.atoms.data_files import by_system
from shardmill.atoms.dataset_statistics import StatisticsFacts, StatisticsRule, Sums, partial_sums, statistics_of
from shardmill.atoms.findings import PreparedHead, store_flags, stored_flags, write_flagged
from shardmill.atoms.heads import Membership, UnknownHeadError, as_seen_by, of_other_heads
from shardmill.atoms.inputs import Locator
from shardmill.atoms.order import (
    ChosenFilter,
    Order,
    OrderFacts,
    ShardOrder,
    as_records,
    filter_frames,
    in_order,
    sets_by_role,
    split_sets,
    store_order,
)
from shardmill.atoms.parsed import (
    ISOLATED,
    OTHER_HEADS,
    ParsedShard,
    ParseFacts,
    Refusal,
    frames_of,
    groups_of,
    has_own_measures,
    isolated_energies,
    own_rows,
    parse_facts,
    rows_without_isolated_atoms,
    skipped_by_reason,
    store_frames,
    store_measures,
    store_own_measures,
)
from shardmill.atoms.plan import TRAINING_FILE, AtomsPlan, Head, valid_indices_name
from shardmill.atoms.plots import PlotScales, Scattered, ShardCounts, count_frames, judge, plot_scales
from shardmill.atoms.selection import Selection, select
from shardmill.atoms.split import SplitRule, file_groups
from shardmill.atoms.training import training_yaml
from shardmill.errors import InputError
from shardmill.frames.batch import Frames
from shardmill.frames.descriptors import descriptors
from shardmill.frames.neighbours import SearchTooCostly, count_neighbours
from shardmill.options.common import Engine
from shardmill.readers.frames.base import FrameReader, KeyMissing, read_header_values, read_shard
from shardmill.runtime.run import Run
from shardmill.runtime.stage import stage
from shardmill.steps.base import Measure
from shardmill.steps.drops import listing_files, reasons_in
from shardmill.steps.frames.all_frames import AllFrames, columns_of
from shardmill.steps.frames.base import NO_SET, Check, Comparison, mark_of
from shardmill.storage.blobs import Files
from shardmill.storage.cache import NoFacts, Receipt, Sink
from shardmill.storage.inputs.shards import Shard, Span
from shardmill.tasks.arrange import into_buckets
from shardmill.tasks.dropped import list_drops
from shardmill.tasks.frame_files import name_systems

# MACE lists the validation frames in a file only from this many on.
_FEWEST_LISTED = 10


def read_frames(run: Run, head: Head) -> tuple[list[ParsedShard], Locator]:
    """In: the shards of all three sets. Out: their frames, with those of other heads set aside."""
    checks, types = [check.without_thresholds() for check in head.checks], head.options.isolated_atom_types
    parsed = run.each(parse(each.shard, each.readers, checks, types) for each in head.inputs)
    locator = Locator(head.inputs, parsed, run.lines())
    if not head.name:
        return parsed, locator
    rules = [head.membership[role] for role in head.roles]
    marked = run.each(map(mark_heads, parsed, rules))
    _raise_refusal(marked, locator.in_shard, UnknownHeadError)
    own = list(map(as_seen_by, rules, parsed, marked))
    training = own[head.training]
    if any(OTHER_HEADS in shard.blobs for shard in training) and not any(map(len, map(own_rows, training))):
        raise InputError(f"No training frame has {head.options.head_key}={head.name}. Correct or remove this head.")
    return own, locator


@stage(version=14)
def parse(
    sink: Sink, shard: Shard, readers: list[FrameReader], checks: list[Check], isolated_types: list[str]
) -> ParseFacts:
    """In: a shard. Out: its frames as arrays, in eV and ångströms, and what the checks measure of each."""
    parsed = read_shard(shard, readers)
    store_frames(sink, parsed)
    store_measures(sink, parsed.frames, shard, checks, readers[0].engine)
    return parse_facts(parsed, isolated_types)


@stage(version=2, batch=64)
def mark_heads(sink: Sink, parsed: ParsedShard, rule: Membership) -> Refusal:
    """In: a parsed shard. Out: which of its frames belong to other heads."""
    marks, refusal = of_other_heads(parsed["heads"], rule)
    sink.array(OTHER_HEADS, marks)
    return refusal


def _raise_refusal(
    shards: list[Receipt[Refusal]], place: Callable[[int, int], str], error: type[InputError] = InputError
) -> None:
    for number, shard in enumerate(shards):
        if shard.facts:
            raise error(f"{place(number, shard.facts['row'])}: {shard.facts['cause']}")


def measure_frames(run: Run, head: Head, parsed: list[ParsedShard]) -> list[ChosenFilter]:
    """In: all parsed shards. Out: the filters, with the measures that `parse` has not taken."""
    filters = []
    for option, step, _ in head.filters:
        shards = [] if step in head.checks or not has_own_measures(step) else parsed
        measured = run.each(measure(shard, step.without_thresholds()) for shard in shards)
        filters.append(ChosenFilter(option, step, measured))
    return filters


@stage(version=1)
def measure(sink: Sink, parsed: ParsedShard, step: Measure[Frames]) -> NoFacts:
    """In: a parsed shard. Out: one step's measures of its frames."""
    if parsed.facts["frames"]:
        store_own_measures(sink, frames_of(parsed), step)
    return {}


def describe_frames(run: Run, head: Head, parsed: list[ParsedShard]) -> Selection | None:
    """In: the parsed training shards, and those of --select_against. Out: what --select compares."""
    if not head.options.select:
        return None
    candidates = run.each(describe(shard, head.options.engine) for shard in parsed[head.training])
    against = run.each(describe_known(each.shard, each.readers) for each in head.against)
    return Selection(head.options.select, candidates, against)


@stage(version=1)
def describe(sink: Sink, parsed: ParsedShard, engine: Engine) -> NoFacts:
    """In: a parsed shard. Out: the descriptor of each frame."""
    sink.array("descriptors", descriptors(frames_of(parsed), engine))
    return {}


@stage(version=1)
def describe_known(sink: Sink, shard: Shard, readers: list[FrameReader]) -> NoFacts:
    """In: a shard of --select_against. Out: the descriptor of each frame. The frames are not stored."""
    sink.array("descriptors", descriptors(read_shard(shard, readers).frames, readers[0].engine))
    return {}


def split_frames(
    run: Run,
    head: Head,
    parsed: list[ParsedShard],
    locator: Locator,
    filters: list[ChosenFilter],
    selection: Selection | None,
) -> Order:
    """In: all parsed shards. Out: the order of the output. With --split_by, each group stays in one set."""
    options, key = head.options, "" if head.split.by_file else head.options.split_by
    training = zip(head.inputs, parsed[head.training], strict=False)
    grouped = run.each(group(each.shard, each.readers, shard, key) for each, shard in training if key)
    _raise_refusal(grouped, locator.in_shard)
    return run.one(
        split(
            parsed,
            grouped,
            roles=head.roles,
            file_sizes=locator.file_sizes(),
            filters=filters,
            checks=head.checks,
            rule=head.split,
            selection=selection,
            systems=name_systems(run, head, parsed),
            shard_bytes=options.shard_bytes,
            shards_per_set=options.num_process,
            engine=options.engine,
        )
    )


@stage(version=6)
def group(sink: Sink, shard: Shard, readers: list[FrameReader], parsed: ParsedShard, key: str) -> Refusal:
    """In: a shard. Out: a hash of each frame's value for `key`.

    This is separate from `parse`, so that the parsed frames stay cached when the key changes.
    """
    rows, hashes = rows_without_isolated_atoms(parsed), list[int]()
    try:
        for value in read_header_values(shard, readers, parsed.facts["piece_frames"], parsed["lines"][rows], key):
            hashes.append(xxh3_64_intdigest(value))
    except KeyMissing as missing:
        cause = (
            f"the frame has no {key}, which --split_by needs. Its keys are: {', '.join(missing.args) or 'none'}. "
            "Give every training frame the key, or choose another."
        )
        return {"row": int(rows[len(hashes)]), "cause": cause}
    groups = np.zeros(parsed.facts["frames"], np.uint64)
    groups[rows] = hashes
    sink.array("groups", groups)
    return {}


@stage(version=12)
def split(
    sink: Sink,
    parsed: list[ParsedShard],
    grouped: Sequence[Receipt],
    roles: list[str],
    file_sizes: list[int],
    filters: list[ChosenFilter],
    checks: list[Check],
    rule: SplitRule,
    selection: Selection | None,
    systems: Sequence[Receipt],
    shard_bytes: int,
    shards_per_set: int,
    engine: Engine,
) -> OrderFacts:
    """In: the measures of all frames. Out: each frame's set and slot, and what the checks need of the whole."""
    sets = sets_by_role(AllFrames(parsed, file_sizes), roles)
    # Before the filters, so that none of them changes what a file is known by.
    groups = (
        file_groups(sets, rule) if rule.by_file else groups_of(grouped or parsed, np.diff(sets.frames.firsts).tolist())
    )
    sample = sets.frames.take(filter_frames(sets, filters))
    fits = {check.name: check.fit(sample.of_step(check)) for check in checks}
    train, valid, held_out, warnings = split_sets(sets, groups, filters, rule)
    sink.array("held_out", held_out)
    selected, remarks = select(sink, sets, selection, checks, fits, engine) if selection else (None, [])
    members = in_order(sets, train, valid, rule, engine)
    members = by_system(sink, sets.frames, members, systems) if systems else members
    compared = {}
    for check in (check for check in checks if isinstance(check, Comparison)):
        flags = check.compare(sets)
        store_flags(sink, check.name, flags, sets.is_kept)
        compared[check.name] = flags.facts
    return {
        "sets": {name: len(frames) for name, frames in members.items()},
        "shards": store_order(sink, sets, members, shard_bytes, shards_per_set),
        "firsts": sets.frames.firsts,
        "dropped": sets.dropped,
        "warnings": warnings + remarks,
        "selection": selected,
        "fits": fits,
        "compared": compared,
        "plot_scales": plot_scales(sets, sample, checks, fits),
    }


def compute_statistics(
    run: Run, head: Head, parsed: list[ParsedShard], locator: Locator, order: Order
) -> tuple[list[Receipt[Sums]], Receipt[StatisticsFacts] | None]:
    """In: all parsed shards and the order. Out: each shard's sums, and statistics.json, if they are asked for."""
    if not head.options.compute_statistics:
        return [], None
    training = parsed[head.training]
    counted = run.each(neighbours(shard, head.statistics.r_max, head.options.engine) for shard in training)
    _raise_refusal(counted, lambda number, line: locator.where(head.inputs[number].shard, line))
    sums = run.each(
        add_up(shard, ShardOrder.of(order, number), counts)
        for number, (shard, counts) in enumerate(zip_longest(parsed, counted))
    )
    return sums, run.one(statistics(sums, isolated_energies(training), head.statistics))


@stage(version=3)
def neighbours(sink: Sink, parsed: ParsedShard, r_max: float, engine: Engine) -> Refusal:
    """In: a parsed shard. Out: each frame's neighbour counts, or the line of the first that is too costly to search."""
    frames = frames_of(parsed)
    try:
        counts = count_neighbours(frames, r_max, engine)
    except SearchTooCostly as error:
        return {"row": int(frames.headers["line"][error.frame]), "cause": str(error)}
    for name in ("pairs", "connected"):
        sink.array(name, counts[name])
    return {}


@stage(version=1, batch=8)
def add_up(sink: Sink, parsed: ParsedShard, order: ShardOrder, counted: Receipt | None) -> Sums:
    """In: a shard, its slots and, for a training shard, its neighbours. Out: its share of the statistics."""
    is_train, is_valid = order.train_and_valid_marks()
    counts = {name: counted[name] for name in ("pairs", "connected")} if counted else None
    sink.array("neighbours_per_atom", (counts["pairs"] / parsed["atoms"])[is_train] if counts else np.zeros(0))
    return partial_sums(frames_of(parsed), is_train, is_valid, counts)


@stage(version=3, publishes=True)
def statistics(
    sink: Sink, sums: list[Receipt[Sums]], isolated: dict[int, float], rule: StatisticsRule
) -> StatisticsFacts:
    """In: every shard's sums and the energies of the isolated atoms. Out: statistics.json."""
    facts = statistics_of([shard.facts for shard in sums], isolated, rule)
    sink.part("json", json.dumps(facts["content"]).encode())
    return facts


def shuffle_frames(
    run: Run, head: Head, parsed: list[ParsedShard], order: Order
) -> tuple[list[Scattered], list[Bucket]]:
    """In: all parsed shards and the order. Out: each shard's flags and counts, and the frames by bucket."""
    shard_bytes, facts = head.options.shard_bytes, order.facts
    partition = Partition(order["bucket_edges"][:-1].tolist(), fan_for(shard_bytes))
    shared = partition.cuts(), list(facts["dropped"]), head.checks, facts["fits"], facts["plot_scales"]
    scattered = run.each(scatter(shard, ShardOrder.of(order, number), *shared) for number, shard in enumerate(parsed))
    return scattered, into_buckets(run, scattered, partition, shard_bytes)


@stage(version=10, batch=4)
def scatter(
    sink: Sink,
    parsed: ParsedShard,
    order: ShardOrder,
    cuts: list[int],
    reasons: list[str],
    checks: list[Check],
    fits: dict[str, Any],
    scales: PlotScales,
) -> ShardCounts:
    """In: a shard and its slots. Out: a pile of its frames, divided by slot, and its drops, flags and counts."""
    frames, columns, slots, ordinals = frames_of(parsed), columns_of(parsed), order.slots(), parsed["ordinals"]
    isolated = np.array([atom["row"] for atom in parsed.facts["isolated"]], np.int64)
    dropped = {reason: ordinals[slots == mark_of(reason, reasons)] for reason in reasons}
    dropped |= {ISOLATED: ordinals[isolated[slots[isolated] == NO_SET]], **skipped_by_reason(parsed)}
    for reason, places in dropped.items():
        sink.array(f"dropped_{reason}", places)
    flags, plotted = judge(checks, fits, columns)
    for name, of_check in flags.items():
        store_flags(sink, name, of_check, slots >= 0, order.first)
    pile = write_pile(sink, as_records(frames, slots), cuts)
    return count_frames(frames, columns, order.first, np.flatnonzero(slots >= 0), plotted, scales, pile)


def write_side_files(run: Run, prepared: PreparedHead) -> Files:
    """Out: statistics.json, and the lists of the frames that are dropped, flagged and held out, where there are any."""
    head, order, scattered, locator = prepared.head, prepared.order, prepared.scattered, prepared.locator
    files = {"statistics.json": [prepared.statistics.blobs["json"]]} if prepared.statistics else {}
    reasons = reasons_in(scattered, list(order.facts["dropped"]))
    files |= listing_files(list_drops(run, reasons, scattered, locator.spans))
    if prepared.flagged:
        flagged = run.one(list_flagged(prepared.parsed, [order, *scattered], list(prepared.flagged), locator.all_spans))
        files["flagged.tsv"] = [flagged.blobs["tsv"]]
    if order.blobs["held_out"].rows >= _FEWEST_LISTED:
        indices = run.one(write_indices(order, is_outside=bool(head.valid_indices_url)))
        files[valid_indices_name(head.options)] = [indices.blobs["txt"]]
    return files


@stage(version=3, publishes=True)
def list_flagged(
    sink: Sink, parsed: list[ParsedShard], holders: list[Receipt], checks: list[str], spans: list[Span]
) -> NoFacts:
    """In: the flags of the order and of all shards. Out: the file, frame, finding and value of each, as TSV."""
    with sink.part_path("tsv") as path:
        write_flagged(path, {name: stored_flags(holders, name) for name in checks}, parsed, spans)
    return {}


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


def write_training_file(run: Run, plan: AtomsPlan, prepared: list[PreparedHead]) -> Files:
    """In: the user's --train_config and each head's results. Out: train.yaml."""
    text = training_yaml(plan, prepared)
    return {TRAINING_FILE: [run.one(write_yaml(text)).blobs["yaml"]]} if text else {}


@stage(version=1, publishes=True)
def write_yaml(sink: Sink, text: str) -> NoFacts:
    """In: the trainer's settings as YAML. Out: the same text, as a part to publish."""
    sink.part("yaml", text.encode())
    return {}
