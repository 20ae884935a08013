"""Runs of `corpus` that write text, in the test's own folder."""

import csv
import json
from pathlib import Path

import shardmill


def write_records(path, records):
    Path(path).write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def clean(source, **options):
    """The summary, and the records that are written."""
    summary = shardmill.run("corpus", **{"input": source, "output": "out", "runner": "inline"} | options)
    written = Path(summary["location"], "corpus.jsonl")
    return summary, list(map(json.loads, written.read_bytes().splitlines())) if written.exists() else None


def listed(reason):
    """The line, rule and value of each dropped record."""
    with open(f"out/dropped_{reason}.tsv") as stream:
        return [(int(row["line"]), row["rule"], row["value"]) for row in csv.DictReader(stream, delimiter="\t")]
