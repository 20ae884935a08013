"""`tlm --steps clean` beside OpusFilter, on pairs of ParaCrawl that people have labelled, and on clean NTREX."""

import csv
import json
import lzma
import random
from pathlib import Path

import numpy as np

from benchmarks.harness import ROOT, SCRATCH, TOOLS, flow, report, scratch, shared_data, timed

AS_TEXT = ["--layout", "translation", "--format", "text"]


def _write(path: Path, pairs: list) -> Path:
    path.write_text("".join(f"{source}\t{target}\n" for source, target in pairs))
    return path


def _dropped(files: list[Path], steps: str) -> np.ndarray:
    """Near duplicates are not counted, since they are no fault of the pair."""
    sources = [f"en-{file.stem}={file}" for file in files]
    flow("tlm", "--sources", *sources, "--steps", steps, "--runner", "inline", runs=1)
    lists = [path for path in (SCRATCH / "out").glob("dropped_*.tsv") if "duplicates" not in path.name]
    rows = (row for path in lists for row in csv.DictReader(path.read_text().splitlines(), delimiter="\t"))
    places = {(row["source_file"], int(row["source_line"])) for row in rows}
    return np.array(
        [(str(file), line + 1) in places for file in files for line in range(file.read_bytes().count(b"\n"))]
    )


def main() -> None:
    lines = lzma.decompress((shared_data() / "paracrawl/judged.tsv.xz").read_bytes()).decode().split("\n")[:-1]
    rows, folder = [line.split("\t") for line in lines], scratch("pairs")
    # The thresholds were chosen on the other half.
    held_out = sorted({row[0] for row in rows})[1::2]
    files = [_write(folder / f"{each}.tsv", [row[1:3] for row in rows if row[0] == each]) for each in held_out]
    labels = np.array([row[3] for each in held_out for row in rows if row[0] == each])
    peer = timed(TOOLS / "opusfilter/bin/python", ROOT / "benchmarks/peers/opusfilter_rules.py", *files)
    _, verdicts = json.loads(peer.output.splitlines()[-1])
    theirs = ~np.concatenate([verdicts[each] for each in held_out])
    shares = {}
    for name, dropped in {
        "OpusFilter": theirs,
        **{each: _dropped(files, each) for each in ("clean", "clean,strict=yes")},
    }.items():
        shares[name] = 100 * dropped[np.isin(labels, ["L", "A"])].mean(), 100 * dropped[labels == "V"].mean()
        least, most = {"clean": (60, 10), "OpusFilter": (None, None)}.get(
            name, (shares["OpusFilter"][0], shares["OpusFilter"][1] * 2 / 3)
        )
        report(f"{name}: bad pairs removed", shares[name][0], "%", at_least=least)
        report("  valid pairs lost", shares[name][1], "%", at_most=most)

    def ntrex(name: str) -> list[str]:
        return [" ".join(line.split()) for line in (shared_data() / f"ntrex/{name}.txt").read_text().split("\n")[:-1]]

    for code, name in {"de": "deu", "zh": "zho-CN", "ar": "arb"}.items():
        clean = _write(folder / f"{code}.tsv", list(zip(ntrex("eng"), ntrex(name), strict=True)))
        report(f"NTREX, {code}: lost", 100 * _dropped([clean], "clean").mean(), "%", at_most=2)

    # Each is two pairs of German joined, so that none repeats.
    german, rng, timings = [row[1:3] for row in rows if row[0] == "de" and len(row[1]) < 80], random.Random(0), []
    for count in 200_000, 1_000_000:
        pairs = [tuple(map(" ".join, zip(*rng.sample(german, 2), strict=True))) for _ in range(count)]
        flags = ["--input_pairs", _write(folder / "many.tsv", pairs), "--languages", "en", "de", "--steps", "clean"]
        timings.append(flow("tlm", *flags, *AS_TEXT, "--shard_size", "16MB", runs=1))
    peer = timed(
        TOOLS / "opusfilter/bin/python",
        ROOT / "benchmarks/peers/opusfilter_rules.py",
        _write(folder / "de.tsv", pairs[:10_000]),
    )
    seconds, _ = json.loads(peer.output.splitlines()[-1])
    rate = 1_000_000 / timings[1].cpu_seconds
    report(
        f"a million pairs, whole command ({rate:,.0f} per CPU-s), relative to OpusFilter's {10_000 / seconds:,.0f}",
        rate * seconds / 10_000,
        "×",
        at_least=10,
    )
    report(
        f"  largest process ({timings[1].peak_mb:.0f} MB), relative to a fifth",
        timings[1].peak_mb / timings[0].peak_mb,
        "×",
        at_most=1.25,
    )
