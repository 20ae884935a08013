"""Text in which no document repeats: the source files and documentation on this machine, and NTREX in 96 languages."""

import lzma
import os
import random
import string
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

import orjson
import xxhash

from benchmarks.harness import SCRATCH, TOOLS, scratch, shared_data

USUAL_BYTES = 500_000_000
_ROOTS = [sys.prefix, sys.base_prefix, TOOLS, "/usr/share", "/usr/include", "/usr/lib", "/usr/local"]
_SUFFIXES = {".py", ".pyi", ".c", ".h", ".hpp", ".cuh", ".js", ".ts", ".pm", ".pod", ".rst", ".md", ".txt", ".html"}
# Smaller files are stubs, and larger ones are generated tables.
_SIZES = range(200, 500_000)
_NEWS_LINES = 16


def _machine_texts() -> Iterator[str]:
    for folder, _, names in (entry for root in _ROOTS for entry in sorted(os.walk(root))):
        for path in (Path(folder, name) for name in sorted(names)):
            with suppress(OSError, UnicodeDecodeError):
                if path.suffix in _SUFFIXES and path.stat().st_size in _SIZES:
                    yield path.read_text("utf-8")


def _news() -> Iterator[str]:
    for side in "src", "trg":
        lines = lzma.decompress((shared_data() / f"ntrex/many.{side}.xz").read_bytes()).decode().splitlines()
        yield from ("\n".join(lines[first : first + _NEWS_LINES]) for first in range(0, len(lines), _NEWS_LINES))


@cache
def _records() -> list[bytes]:
    """JSONL lines in a seeded order. Searching the machine is slow, so they are kept on disk."""
    kept = SCRATCH / "distinct.jsonl"
    if not kept.exists():
        records, size = {}, 0
        for text in (text for texts in (_news(), _machine_texts()) for text in texts):
            record = orjson.dumps({"text": text}) + b"\n"
            if records.setdefault(xxhash.xxh3_128_digest(record), record) is record:
                size += len(record)
            if size >= USUAL_BYTES:
                break
        else:
            sys.exit(f"This machine has only {size / 1e6:.0f} MB of distinct text. Install Debian's linux-doc package.")
        SCRATCH.mkdir(exist_ok=True)
        kept.write_bytes(b"".join(random.Random(0).sample(list(records.values()), len(records))))
    with kept.open("rb") as stream:
        return stream.readlines()


def _varied(record: bytes, number: int, copy: int) -> bytes:
    """A further copy gets a serial number, and every tenth one new words, so that a word cache keeps growing."""
    text = orjson.loads(record)["text"].encode()
    if number % 10 == 0:
        letters = string.ascii_lowercase.encode()
        text = text.translate(bytes.maketrans(letters, letters[copy:] + letters[:copy]))
    return orjson.dumps({"text": f"{copy} {text.decode()}"}) + b"\n"


def write_documents(scale: float, files: int = 2) -> Path:
    """A folder of JSONL with this multiple of the usual size. Up to 1, no document is derived from another."""
    folder, records = scratch(f"corpus-{scale:g}"), _records()
    count = max(files, round(scale * len(records)))
    for file in range(files):
        with (folder / f"{file:04}.jsonl").open("wb") as stream:
            for index in range(file * count // files, (file + 1) * count // files):
                copy, number = divmod(index, len(records))
                stream.write(_varied(records[number], number, copy) if copy else records[number])
    return folder
