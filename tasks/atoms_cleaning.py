"""The atoms stages that need to know a frame's file: selecting, and listing flagged frames."""

from collections.abc import Sequence

from shardmill.atoms.checks.flagged_table import flag_parts, write_table
from shardmill.atoms.facts import Order, ParsedShard, Scattered
from shardmill.atoms.places import Places
from shardmill.atoms.plan import AtomsPlan
from shardmill.atoms.selection import Selection, unselected
from shardmill.runtime.run import Run
from shardmill.runtime.stage import stage
from shardmill.storage.cache import NoFacts, Receipt, Sink
from shardmill.storage.inputs.shards import Span


def select_frames(run: Run, plan: AtomsPlan, parsed: list[ParsedShard]) -> Sequence[Receipt]:
    """In: all parsed shards. Out: the frames that --stride, --elements and --config_types drop, if any is given."""
    if not plan.selection.reasons:
        return []
    located = zip(parsed, Places(plan, parsed, run.lines()).spans, strict=True)
    return run.each(select(shard, spans, plan.selection) for shard, spans in located)


@stage(version=1, batch=64)
def select(sink: Sink, parsed: ParsedShard, spans: list[Span], selection: Selection) -> NoFacts:
    """In: a parsed shard and its frames' positions in their files. Out: the frames to drop, by reason."""
    for reason, marks in unselected(parsed, spans, selection).items():
        sink.array(reason, marks)
    return {}


def list_flags(
    run: Run, parsed: list[ParsedShard], order: Order, scattered: list[Scattered], places: Places
) -> Receipt | None:
    """In: the flags of the order and of each shard. Out: flagged.tsv, if any frame is flagged."""
    if not flag_parts(order, scattered):
        return None
    return run.one(list_flagged(parsed, order, scattered, [span for spans in places.spans for span in spans]))


@stage(version=2, publishes=True)
def list_flagged(
    sink: Sink, parsed: list[ParsedShard], order: Order, scattered: list[Scattered], spans: list[Span]
) -> NoFacts:
    """In: the flags of all shards. Out: the file, frame number, finding and value of each flag, as TSV."""
    with sink.part_path("tsv") as path:
        write_table(path, flag_parts(order, scattered), parsed, spans)
    return {}
