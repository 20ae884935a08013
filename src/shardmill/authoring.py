"""All that a new step, format, reader or flow needs, in one import. docs/architecture.md shows how to write each."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from shardmill.formats.frames.ase_keys import Structure, as_stored, structures
from shardmill.formats.frames.base import FrameFormat
from shardmill.formats.tokens.base import Items, TokenFormat
from shardmill.frames.batch import Frames
from shardmill.options.common import CommonOptions, WritesToFolder
from shardmill.options.declare import Location, Locations, option, options_class
from shardmill.ragged import Texts
from shardmill.readers.text.base import BrokenRecord, TextBatch
from shardmill.readers.text.records import RecordReader
from shardmill.report.summary import CountFacts
from shardmill.runtime.pipeline import pipeline
from shardmill.runtime.run import Outcome, Plan, Run
from shardmill.runtime.stage import stage
from shardmill.steps.base import Columns, Compare, Mask, Measure, RecordError, Rewrite, step
from shardmill.steps.drops import total_counts
from shardmill.storage.cache import Receipt, Sink
from shardmill.storage.inputs.lines import read_lines
from shardmill.storage.inputs.shards import Shard, cut
from shardmill.storage.publishing.output import Claim
from shardmill.storage.workspace import Workspace

if TYPE_CHECKING:
    from shardmill.readers.frames.whole_files import FileReader
    from shardmill.steps.frames.base import Check, Flags, Found

# These are imported at first use, since they load ASE, which a step of text has no need of.
_OF_FRAMES = {"FileReader": "readers.frames.whole_files"} | dict.fromkeys(
    ["Check", "Flags", "Found"], "steps.frames.base"
)


def __getattr__(name: str) -> Any:
    if name not in _OF_FRAMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"shardmill.{_OF_FRAMES[name]}"), name)


__all__ = [
    "BrokenRecord",
    "Check",
    "Claim",
    "Columns",
    "CommonOptions",
    "Compare",
    "CountFacts",
    "FileReader",
    "Flags",
    "Found",
    "FrameFormat",
    "Frames",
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
    "Structure",
    "TextBatch",
    "Texts",
    "TokenFormat",
    "Workspace",
    "WritesToFolder",
    "as_stored",
    "cut",
    "option",
    "options_class",
    "pipeline",
    "read_lines",
    "stage",
    "step",
    "structures",
    "total_counts",
]
