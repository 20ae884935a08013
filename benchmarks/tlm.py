"""The tlm flow beside InfoXLM's recipe, with XLM-R on NTREX."""

import io
import lzma
import random
import sys
from functools import cache

from benchmarks import engine
from benchmarks.harness import ROOT, SCRATCH, TOOLS, megabytes, report, scratch, shared_data, timed
from benchmarks.scaling import SMALL_FILES, Job, Workload, measure

MODEL = "FacebookAI/xlm-roberta-base"
AS_THE_PEER = ["--no-shuffle"]


@cache
def ntrex() -> list[tuple[bytes, bytes]]:
    sides = [lzma.decompress((shared_data() / f"ntrex/many.{side}.xz").read_bytes()) for side in ("src", "trg")]
    return list(zip(*(io.BytesIO(side).readlines() for side in sides), strict=True))


def written(name: str, pairs: list[tuple[bytes, bytes]], files_a_side: int = 1) -> Job:
    folder, size = scratch(name), -(-len(pairs) // files_a_side)
    for column, side in enumerate(("src", "trg")):
        (folder / side).mkdir()
        for number in range(files_a_side):
            with (folder / side / f"{number:04}").open("wb") as stream:
                stream.writelines(pair[column] for pair in pairs[number * size : (number + 1) * size])
    return Job(folder, ["--input_src", folder / "src", "--input_trg", folder / "trg", *AS_THE_PEER], megabytes(folder))


def job(scale: float, files_a_side: int = 1) -> Job:
    """The usual input is every pair ten times, shuffled."""
    pairs = ntrex() * max(10, round(10 * scale))
    random.Random(0).shuffle(pairs)
    return written(f"tlm-{scale:g}", pairs[: round(10 * scale * len(ntrex()))], files_a_side)


WORKLOAD = Workload("tlm", "MB", job, lambda: job(1, SMALL_FILES // 2))


def main() -> None:
    once, tenth = written("tlm-once", ntrex()), job(0.1)
    WORKLOAD.run(once)  # freezes the tokenizer and compiles the kernels

    rates = engine.measure(MODEL, sorted(once.folder.glob("*/*")), TOOLS / "tokenizers1/bin/python")
    for name, rate in rates.items():
        report(f"engine: {name}", rate, "MB/CPU-s")
    report("engine, cold, relative to tokenizers 1.0", rates["ours_cold"] / rates["tokenizers_1.0"], "×", at_least=2)

    recipe = ROOT / "benchmarks/peers/infoxlm_recipe.py"
    peer = timed(sys.executable, recipe, MODEL, *sorted(tenth.folder.glob("*/*")), SCRATCH / "peer.bin")
    baseline = tenth.amount / float(peer.output)
    report("the peer: InfoXLM's recipe, on a tenth, without start-up", baseline, "MB/s")
    unrepeated = WORKLOAD.run(once, runs=3).seconds
    report(f"whole command, unrepeated ({once.amount:.0f} MB)", unrepeated, "s")
    report("  speed relative to the peer", once.amount / unrepeated / baseline, "×")
    measure(WORKLOAD, baseline, floor=15, aim=50)
