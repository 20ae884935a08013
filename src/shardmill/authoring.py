"""All that a new flow needs, in one import. docs/architecture.md shows how to write one."""

from shardmill.options.common import CommonOptions, WritesToFolder
from shardmill.options.declare import Location, Locations, option, options_class
from shardmill.report.summary import CountFacts
from shardmill.runtime.outcome import Outcome
from shardmill.runtime.pipeline import pipeline
from shardmill.runtime.plan import Plan
from shardmill.runtime.run import Run
from shardmill.runtime.stage import stage
from shardmill.steps.drops import total_counts
from shardmill.storage.cache import Receipt, Sink
from shardmill.storage.inputs.lines import read_lines
from shardmill.storage.inputs.shards import Shard, cut
from shardmill.storage.publishing.output import Claim
from shardmill.storage.workspace import Workspace

__all__ = [
    "Claim",
    "CommonOptions",
    "CountFacts",
    "Location",
    "Locations",
    "Outcome",
    "Plan",
    "Receipt",
    "Run",
    "Shard",
    "Sink",
    "Workspace",
    "WritesToFolder",
    "cut",
    "option",
    "options_class",
    "pipeline",
    "read_lines",
    "stage",
    "total_counts",
]
