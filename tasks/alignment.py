"""The stage that finds misaligned lines, for every flow of pairs."""

from collections.abc import Iterable, Sequence

import numpy as np

from shardmill.runtime.run import Run
from shardmill.runtime.stage import stage
from shardmill.steps.pairs.checks import (
    AlignmentFacts,
    Misalignment,
    Sides,
    joined_sections,
    misalignments_among,
    sections_of,
)
from shardmill.storage.cache import Sink


def find_misalignments(run: Run, sides: Sequence[Sides], sources: Iterable[range] = ()) -> list[Misalignment]:
    """In: both sides of every shard, and each source's shard numbers. Out: the misaligned line ranges."""
    sections = {shards: sections_of(sides, shards) for shards in list(sources) or [range(len(sides))]}
    searched = run.groups(
        {shards: [align(each.sides, each.start, each.stop) for each in sections[shards]] for shards in sections}
    )
    return [stretch for shards in sections for stretch in joined_sections(sections[shards], searched[shards])]


@stage(version=3, batch=8)
def align(sink: Sink, sides: Sequence[Sides], start: int, stop: int) -> AlignmentFacts:
    """In: the sentence lengths of consecutive shards. Out: the misaligned ranges between rows `start` and `stop`."""
    source_lengths = np.concatenate([source["bytes"] for source, _ in sides])[start:stop]
    target_lengths = np.concatenate([target["bytes"] for _, target in sides])[start:stop]
    rows = np.flatnonzero(np.concatenate([source["is_record"] for source, _ in sides])[start:stop])
    return {"misaligned": misalignments_among(rows, source_lengths, target_lengths)}
