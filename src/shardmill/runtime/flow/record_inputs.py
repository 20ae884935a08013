"""A plan's steps for files of records, which every flow that reads named fields takes."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from shardmill.storage.inputs.fields import Fields
from shardmill.storage.inputs.finding import InputFile
from shardmill.storage.inputs.keys import Keys
from shardmill.storage.inputs.record_files import Format, cut_records, open_records, open_text_or_parquet
from shardmill.storage.inputs.shards import Shard
from shardmill.storage.inputs.sources import Source, check_not_empty
from shardmill.storage.workspace import Workspace


def texts_and_parquet(space: Workspace[Any], inputs: list[InputFile]) -> list[tuple[bool, Source]]:
    """Whether each file that is not empty is text, and its content. The others are Parquet, or Arrow copied to that."""
    opened = space.with_cache(partial(open_text_or_parquet, space.options.encoding), inputs)
    space.warnings += check_not_empty([source for _, source in opened])
    return [(is_text, source) for is_text, source in opened if source.stop > source.start]


def record_shards(space: Workspace[Any], wanted: Sequence[tuple[Source, Format, Keys]]) -> list[tuple[Shard, Fields]]:
    opened = space.with_cache(open_records, wanted)
    # The files of one data set are alike, so one of them speaks for all.
    space.warnings += next((file.warnings for file in opened if file.warnings), [])
    return cut_records(opened, space.options.shard_bytes)
