"""The corpus flow beside datatrove's tokenizer, with GPT-2 on JSONL that is made from NTREX."""

import lzma
import random
from functools import cache
from pathlib import Path

import orjson

from benchmarks import engine
from benchmarks.harness import ROOT, TOOLS, megabytes, report, scratch, shared_data, timed
from benchmarks.scaling import SMALL_FILES, Job, Workload, measure
from shardmill.text.frozen import freeze

MODEL = engine.BPE_MODEL
USUAL_BYTES = 10**9


@cache
def sentences() -> list[str]:
    sides = [lzma.decompress((shared_data() / f"ntrex/many.{side}.xz").read_bytes()) for side in ("src", "trg")]
    return [line.strip() for side in sides for line in side.decode().split("\n")[:-1]]


def job(scale: float, files: int = 2) -> Job:
    """Two files, since datatrove gives a task whole files. Each document is a new draw, so no two shards are alike."""
    folder, rng = scratch(f"corpus-{scale:g}"), random.Random(0)
    for number in range(files):
        with (folder / f"{number}.jsonl").open("wb") as stream:
            while stream.tell() <= scale * USUAL_BYTES / files:
                text = "\n".join(" ".join(rng.choices(sentences(), k=4)) for _ in range(rng.randint(1, 9)))
                stream.write(orjson.dumps({"id": f"{number}/{stream.tell()}", "text": text}) + b"\n")
    return Job(folder, ["--input", folder, "--tokenizer", MODEL, "--append_eod"], megabytes(folder))


WORKLOAD = Workload("corpus", "MB", job, lambda: job(1, SMALL_FILES))


def _peer_seconds(folder: Path) -> float:
    peer = [TOOLS / "datatrove/bin/python", ROOT / "benchmarks/peers/datatrove_tokens.py"]
    return timed(*peer, freeze(MODEL).url, folder, scratch("peer")).seconds


def main() -> None:
    tenth, tiny = job(0.1), job(0)
    start_up = min(_peer_seconds(tiny.folder) for _ in range(2))
    baseline = tenth.amount / (_peer_seconds(tenth.folder) - start_up)
    WORKLOAD.run(tenth)  # compiles the kernels

    rates = engine.measure_bpe(sorted(tenth.folder.iterdir()), TOOLS / "bpe-peers/bin/python")
    for name, rate in rates.items():
        report(f"engine, on a tenth: {name}", rate, "MB/CPU-s")
    for state in ("cold", "warm"):
        library = max(rates[f"gigatoken_{state}"], rates[f"fastokens_{state}"])
        report(f"engine, {state}, against the faster library", rates[f"ours_{state}"] / library, "×")

    report("the limit: the warm engine alone on two cores", 2 * rates["ours_warm"], "MB/s")
    report("the peer: datatrove with two tasks, on a tenth, less start-up", baseline, "MB/s")
    measure(WORKLOAD, baseline, floor=10, aim=20)
