"""All that a new step, format, reader or flow needs, in one import. docs/architecture.md shows how to write each."""

from shardmill.formats.tokens.base import Items, TokenFormat
from shardmill.options.common import CommonOptions, WritesToFolder
from shardmill.options.declare import Location, Locations, option, options_class
from shardmill.ragged import Texts
from shardmill.readers.text.base import BrokenRecord, TextBatch
from shardmill.readers.text.records import RecordReader
from shardmill.report.summary import CountFacts
from shardmill.runtime.pipeline import pipeline
from shardmill.runtime.plan import Outcome, Plan
from shardmill.runtime.run import Run
from shardmill.runtime.stage import stage
from shardmill.steps.base import Columns, Compare, Mask, Measure, RecordError, Rewrite, step
from shardmill.steps.drops import total_counts
from shardmill.storage.cache import Receipt, Sink
from shardmill.storage.inputs.lines import read_lines
from shardmill.storage.inputs.shards import Shard, cut
from shardmill.storage.publishing.output import Claim
from shardmill.storage.workspace import Workspace

__all__ = [
    "BrokenRecord",
    "Claim",
    "Columns",
    "CommonOptions",
    "Compare",
    "CountFacts",
    "Items",
    "Location",
    "Locations",
    "Mask",
    "Measure",
    "Outcome",
    "Plan",
    "Receipt",
    "RecordError",
    "RecordReader",
    "Rewrite",
    "Run",
    "Shard",
    "Sink",
    "TextBatch",
    "Texts",
    "TokenFormat",
    "Workspace",
    "WritesToFolder",
    "cut",
    "option",
    "options_class",
    "pipeline",
    "read_lines",
    "stage",
    "step",
    "total_counts",
]
