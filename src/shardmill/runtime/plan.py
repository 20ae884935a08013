"""What a flow gives the runtime: its plan before the first task, and its outcome after the last."""

from collections.abc import Iterator
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any

from shardmill.report.drops import Filter
from shardmill.report.plots import Plot
from shardmill.report.summary import Counts
from shardmill.storage.blobs import Blob, Files
from shardmill.storage.inputs.shards import Shard
from shardmill.storage.publishing.origins import Trace
from shardmill.storage.publishing.output import Claim


@dataclass(frozen=True)
class Plan:
    """Each flow's plan adds its own shards and settings to this."""

    claim: Claim
    # How many workers the first stage can keep busy.
    width: int

    def every_shard(self) -> Iterator[Shard]:
        return _shards_within(self)


def _shards_within(value: object) -> Iterator[Shard]:
    if isinstance(value, Shard):
        yield value
    elif is_dataclass(value):
        yield from _shards_within([getattr(value, each.name) for each in fields(value)])
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _shards_within(item)


@dataclass(frozen=True)
class Outcome:
    """The output files, and what to say of them."""

    files: Files
    counts: Counts
    details: dict[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    # Files outside the output, by URL. They are written anew each time it is published.
    outside_files: dict[str, Blob] = field(default_factory=dict)
    # Warnings about the data itself, each with file and line. With `--strict` they fail the run.
    findings: list[str] = field(default_factory=list)
    plots: list[Plot] = field(default_factory=list)
    # By data set: the stem of a .bin/.idx or .jsonl, or a folder of HDF5 shards.
    traces: dict[str, Trace] = field(default_factory=dict)
    # Where an earlier run may have left an outside file, which would not describe this output.
    unwritten_outside_files: list[str] = field(default_factory=list)
    # What the next run may want to know of this output, by name. These are kept with the traces.
    notes: dict[str, Blob] = field(default_factory=dict)
    train_command: str = ""
    # By reason, the start of the first records that were dropped.
    excerpts: dict[str, list[str]] = field(default_factory=dict)
    # The run's steps, by name.
    filters: dict[str, Filter] = field(default_factory=dict)
