"""The corpus flow beside datatrove's tokenizer, with GPT-2 on JSONL that is made from NTREX."""

import lzma
import random
from functools import cache
from pathlib import Path

import orjson

from benchmarks import engine
from benchmarks.harness import ROOT, SCRATCH, TOOLS, flow, megabytes, report, scratch, shared_data, timed
from shardmill.text.frozen import freeze

MODEL = engine.BPE_MODEL
USUAL_BYTES = 10**9


@cache
def sentences() -> list[str]:
    sides = [lzma.decompress((shared_data() / f"ntrex/many.{side}.xz").read_bytes()) for side in ("src", "trg")]
    return [line.strip() for side in sides for line in side.decode().split("\n")[:-1]]


def documents(name: str, scale: float) -> Path:
    """Two files, since datatrove gives a task whole files. Each document is a new draw, so no two shards are alike."""
    folder, rng = scratch(name), random.Random(0)
    for number in range(2):
        with (folder / f"{number}.jsonl").open("wb") as stream:
            while stream.tell() <= scale * USUAL_BYTES / 2:
                text = "\n".join(" ".join(rng.choices(sentences(), k=4)) for _ in range(rng.randint(1, 9)))
                stream.write(orjson.dumps({"id": f"{number}/{stream.tell()}", "text": text}) + b"\n")
    return folder


def flags(folder: Path) -> list[object]:
    return ["--input", folder, "--tokenizer", MODEL, "--append_eod"]


def job(scale: float) -> list[object]:
    """The flow's flags, less --output, for a new input of this multiple of the usual size."""
    return flags(documents(f"corpus-{scale:g}", scale))


def _peer_seconds(folder: Path) -> float:
    peer = [TOOLS / "datatrove/bin/python", ROOT / "benchmarks/peers/datatrove_tokens.py"]
    return timed(*peer, freeze(MODEL).url, folder, scratch("peer")).seconds


def peer_rate() -> float:
    """datatrove's MB/s on a tenth of the usual input, less the time that it takes for two documents."""
    tenth, tiny = documents("corpus-tenth", 0.1), documents("corpus-tiny", 0)
    start_up = min(_peer_seconds(tiny) for _ in range(2))
    return megabytes(tenth) / (_peer_seconds(tenth) - start_up)


def main() -> None:
    baseline = peer_rate()
    tenth = SCRATCH / "corpus-tenth"
    flow("corpus", *flags(tenth), runs=1)  # compiles the kernels

    rates = engine.measure_bpe(sorted(tenth.iterdir()), TOOLS / "bpe-peers/bin/python")
    for name, rate in rates.items():
        report(f"engine, on a tenth: {name}", rate, "MB/CPU-s")
    for state in ("cold", "warm"):
        library = max(rates[f"gigatoken_{state}"], rates[f"fastokens_{state}"])
        report(f"engine, {state}, against the faster library", rates[f"ours_{state}"] / library, "×")

    report("datatrove with two tasks, on a tenth, less start-up", baseline, "MB/s")
    whole = documents("corpus-1", 1)
    usual = flow("corpus", *flags(whole))
    rate = megabytes(whole) / usual.seconds
    report(f"whole command ({megabytes(whole):.0f} MB, {usual.seconds:.1f} s)", rate, "MB/s")
    report("  its limit: the warm engine alone on two cores", 2 * rates["ours_warm"], "MB/s")
    report("  against datatrove", rate / baseline, "×", at_least=10)
    report("  largest process", usual.peak_mb, "MB", at_most=1000)
    scratch("corpus-1")
