"""The tlm flow beside InfoXLM's recipe, with XLM-R on NTREX."""

import lzma
import random
import sys
from pathlib import Path

from benchmarks import engine
from benchmarks.harness import ROOT, SCRATCH, TOOLS, flow, median_of, megabytes, report, scratch, shared_data, timed

MODEL = "FacebookAI/xlm-roberta-base"
EMPTY_FLOW = "from prefect import flow\nflow(lambda: None, name='empty')()"


def corpus(name: str, pairs: list[tuple[bytes, bytes]], copies: int = 1) -> list[Path]:
    folder = scratch(name)
    for column, side in enumerate(("src", "trg")):
        text = b"".join(pair[column] + b"\n" for pair in pairs)
        with (folder / side).open("wb") as stream:
            stream.writelines([text] * copies)
    return [folder / "src", folder / "trg"]


def inputs(files: list[Path]) -> list[object]:
    return ["--input_src", files[0], "--input_trg", files[1]]


def main() -> None:
    sides = [lzma.decompress((shared_data() / f"ntrex/many.{side}.xz").read_bytes()) for side in ("src", "trg")]
    pairs = list(zip(*(side.split(b"\n")[:-1] for side in sides), strict=True))
    shuffled = random.Random(0).sample(pairs * 10, 10 * len(pairs))
    once, tenfold = corpus("tlm-1", pairs), corpus("tlm-10", shuffled)
    tenth = corpus("tlm-tenth", shuffled[: len(pairs)])
    flow("tlm", *inputs(once), runs=1)  # freezes the tokenizer and compiles the kernels

    rates = engine.measure(once, TOOLS / "tokenizers1/bin/python")
    for name, rate in rates.items():
        report(f"engine: {name}", rate, "MB/CPU-s")
    report("engine, cold, against tokenizers 1.0", rates["ours_cold"] / rates["tokenizers_1.0"], "×", at_least=2)

    peer = timed(sys.executable, ROOT / "benchmarks/peers/infoxlm_recipe.py", MODEL, *tenth, SCRATCH / "peer.bin")
    baseline = megabytes(*tenth) / float(peer.output)
    report("InfoXLM's recipe, on a tenth, less start-up", baseline, "MB/s")
    for name, files, floor in (("unrepeated", once, None), ("ten times, shuffled", tenfold, 15)):
        usual = flow("tlm", *inputs(files))
        report(f"whole command, {name} ({megabytes(*files):.0f} MB)", usual.seconds, "s")
        report("  against the recipe", megabytes(*files) / usual.seconds / baseline, "×", at_least=floor)
    report("  largest process", usual.peak_mb, "MB", at_most=1000)
    large = flow("tlm", *inputs(corpus("tlm-100", shuffled, copies=10)), runs=1)
    report("largest process at ten times that input", large.peak_mb / usual.peak_mb, "×", at_most=1.25)
    scratch("tlm-100")

    home = {"PREFECT_HOME": str(scratch("prefect-home")), "PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS": "120"}
    empty = median_of([timed(sys.executable, "-c", EMPTY_FLOW, env=home) for _ in range(4)][1:])
    report("an empty Prefect flow on its stock temporary server", empty.seconds, "s")
    tiny = inputs([ROOT / "examples/tlm/train.en", ROOT / "examples/tlm/train.de"])
    for runner, ceiling in (("process", 1), ("inline", 0.5)):
        seconds = flow("tlm", *tiny, "--runner", runner).seconds
        report(f"12 pairs, {runner} ({seconds:.1f} s), against that", seconds / empty.seconds, "×", at_most=ceiling)
