"""Pinned digests of whole runs. They hold a change of structure to the same output.

A pin has one short digest for each output file, each key of the summary, and each item that `inspect` shows.
With SHARDMILL_PIN=new, a job that has no pin yet gets one. To change a pin on purpose, delete its line first.
"""

import hashlib
import json
import os
from contextlib import suppress
from pathlib import Path

import shardmill

_SUMMARY_KEYS = ("findings", "warnings", "train_command", "listings")


def _digest(data, folder):
    if not isinstance(data, bytes):
        data = json.dumps(data, default=lambda value: value.tolist()).encode()
    return hashlib.sha256(data.replace(os.fsencode(folder), b"FOLDER")).hexdigest()[:12]


def _files(output):
    """The manifest and the report hold the date, and .shardmill holds the cache."""
    for path in sorted(output.rglob("*")):
        name = path.relative_to(output).as_posix()
        if path.is_file() and ".shardmill" not in name and not name.endswith(("manifest.json", "report.html")):
            yield name, _parquet_values(path) if path.suffix == ".parquet" else path.read_bytes()


def _parquet_values(path):
    """Of Parquet, only the values are promised to stay."""
    import pyarrow.parquet

    table = pyarrow.parquet.read_table(path)
    return [str(table.schema), table.to_pydict()]


def _items(path, numbers):
    for name in shardmill.inspect(path)["sets"]:
        for number in numbers:
            # A set may have fewer items.
            with suppress(shardmill.InputError):
                yield f"{name}[{number}]", shardmill.inspect(path, item=number, set=name)


def digests(summary, output, folder, items=(0, 1, 2, 5, 11, 23)):
    """What a run gave, as digests by name. The path of `folder`, which holds inputs and output, is taken out."""
    found = {f"file {name}": data for name, data in _files(Path(output))}
    found |= {f"summary {key}": summary.get(key) for key in ("counts", *_SUMMARY_KEYS)}
    found |= {f"detail {key}": value for key, value in summary["details"].items()}
    found["order of details"] = list(summary["details"])
    if items:
        found |= {f"item {name}": item for name, item in _items(summary["location"], items)}
    return {name: _digest(value, Path(folder).resolve()) for name, value in found.items()}


def check(pins, job, found):
    """Compare the digests `found` with those of `job` in the JSON file `pins`."""
    pinned = json.loads(pins.read_text()) if pins.exists() else {}
    if job not in pinned and os.environ.get("SHARDMILL_PIN") == "new":
        pinned[job] = found
        lines = (f" {json.dumps(name)}: {json.dumps(pinned[name])}" for name in sorted(pinned))
        pins.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    assert job in pinned, f"`{job}` has no pin. Run with SHARDMILL_PIN=new to add it."
    expected = pinned[job]
    differing = sorted(name for name in expected.keys() | found.keys() if expected.get(name) != found.get(name))
    assert not differing, f"`{job}` differs from its pin in: {', '.join(differing)}"
