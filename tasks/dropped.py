"""The files that list what each filter dropped."""

import csv
from collections.abc import Sequence

from shardmill.runtime.stages.run import Run
from shardmill.runtime.stages.stage import stage
from shardmill.storage.blobs import Blob
from shardmill.storage.cache.receipts import Facts, Receipt, Sink
from shardmill.storage.inputs.line_map import Span, locate


def listing_pattern(reasons: Sequence[str]) -> str:
    """What to append to a claim."""
    return "".join(rf"|dropped_{reason}\.tsv" for reason in reasons)


def listings(
    run: Run, reasons: Sequence[str], shards: Sequence[Receipt], sides: Sequence[list[list[Span]]]
) -> dict[str, list[Blob]]:
    """Each receipt has the rows that it dropped as `dropped_<reason>`. `sides` has its shard's spans, side by side."""
    listed = run.groups(
        {
            reason: [list_dropped(shard, reason, spans) for shard, spans in zip(shards, sides, strict=True)]
            for reason in reasons
        }
    )
    return {f"dropped_{reason}.tsv": [part.blobs["tsv"] for part in parts] for reason, parts in listed.items()}


@stage(version=1, batch=64, publishes=True)
def list_dropped(sink: Sink, shard: Receipt, reason: str, sides: list[list[Span]]) -> Facts:
    columns = []
    for spans in sides:
        numbers, lines = locate(spans, shard[f"dropped_{reason}"])
        columns += [[spans[number].file for number in numbers.tolist()], lines.tolist()]
    with (
        sink.part_path("tsv") as path,
        path.open("w", encoding="utf-8", errors="surrogateescape", newline="") as stream,
    ):
        csv.writer(stream, delimiter="\t", lineterminator="\n").writerows(zip(*columns, strict=True))
    return {}
