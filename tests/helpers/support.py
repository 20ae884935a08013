"""Helpers that many tests share."""

import gzip
import json
import os
import random
import subprocess
import sys
import time
from pathlib import Path

from shardmill.formats.indexed import IndexedFile

ROOT = Path(__file__).parents[2]
TOOLS = ROOT / ".tools"
XLMR = "FacebookAI/xlm-roberta-base"
BERT = "google-bert/bert-base-cased"
GPT2 = "openai-community/gpt2"
WORDS = [
    "the",
    "mill",
    "grinds",
    "Korn",
    "über",
    "Nacht",
    "水车",
    "转动",
    "río",
    "naïve",
    "12",
    "3.5",
    ",",
    "?",
    "Привет",
]


def command(*arguments, env=None, cwd=None, timeout=300):
    """Run the real `shardmill` command."""
    return subprocess.run(
        [sys.executable, "-m", "flows", *map(str, arguments)],
        env=os.environ | (env or {}),
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=timeout,
    )


def summary_of(*arguments, **settings):
    done = command(*arguments, "--json", **settings)
    assert done.returncode == 0, done.stderr
    assert "Traceback" not in done.stderr
    return json.loads(done.stdout)


def flags(options):
    listed = {name: value if isinstance(value, list) else [value] for name, value in options.items()}
    return [str(word) for name, values in listed.items() for word in (f"--{name}", *values) if word is not True]


def sentences(count, seed):
    rng = random.Random(seed)
    return [" ".join(rng.choices(WORDS, k=rng.randint(1, 25))) for _ in range(count)]


def write_lines(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes("".join(f"{line}\n" for line in lines).encode())
    return path


def gzipped(data):
    """Without the time stamp that gzip writes by default, so that equal data gives equal bytes."""
    return gzip.compress(data, mtime=0)


def items_of(prefix):
    file = IndexedFile(prefix)
    file.check()
    return [file[item].tolist() for item in range(len(file))]


def listed_lines(path):
    """The line numbers in a list of dropped records."""
    header, *rows = (line.split("\t") for line in Path(path).read_text().splitlines())
    places = ["file", "line"], ["source_file", "source_line", "target_file", "target_line"]
    # The list of a step has two more columns.
    assert header in (*places, *([*each, "rule", "value"] for each in places))
    return [int(row[1]) for row in rows]


def snapshot(folder):
    """Every visible file of an output."""
    found = {path.relative_to(folder).as_posix(): path for path in Path(folder).rglob("*") if path.is_file()}
    return {name: path.read_bytes() for name, path in found.items() if ".shardmill" not in name}


def data_files(folder):
    """The files that must not depend on how a run was carried out, or on where its input lay."""
    of_the_run = "manifest.json", "report.html", "flagged.tsv"
    return {name: data for name, data in snapshot(folder).items() if name not in of_the_run}


def computed(summary):
    return {stage: counts["computed"] for stage, counts in summary["stages"].items() if counts["computed"]}


def wait_for(condition, seconds=120, pause=0.05):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(pause)
    return result


def fairseq(program, *arguments):
    done = subprocess.run([TOOLS / "fairseq/bin" / program, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr * (program != "python")
