"""What a tiny run costs, relative to the time that importing Prefect takes."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from benchmarks.harness import ROOT, Timing, flow, median_of, report, scratch, timed

TWELVE_PAIRS = ["--input_src", ROOT / "examples/tlm/train.en", "--input_trg", ROOT / "examples/tlm/train.de"]
RUNS = 5


@contextmanager
def _serving() -> Iterator[None]:
    command = [sys.executable, "-m", "flows", "serve", "--port", "0", "--state_dir", str(scratch("serve"))]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as serve:
        try:
            assert serve.stdout
            if not any("Serving." in line for line in serve.stdout):
                raise RuntimeError("`shardmill serve` did not start")
            yield
        finally:
            serve.terminate()
            serve.communicate()


def main() -> None:
    # Keeps these runs away from any `serve` of the user's.
    os.environ["SHARDMILL_SERVE_RECORDS"] = str(scratch("serve-records"))
    flow("tlm", *TWELVE_PAIRS, runs=1)  # freezes the tokenizer
    prefect = median_of([timed(sys.executable, "-c", "from prefect import flow, task") for _ in range(RUNS)]).seconds
    report("from prefect import flow, task", prefect, "s")

    def compare(what: str, timing: Timing, at_most: float | None = None) -> None:
        label = f"{what} ({timing.seconds:.1f} s, {timing.cpu_seconds:.1f} CPU-s), relative to that"
        report(label, timing.seconds / prefect, "×", at_most=at_most)

    compare("12 pairs", flow("tlm", *TWELVE_PAIRS, runs=RUNS), at_most=1.7)
    compare("a rerun with nothing to do", flow("tlm", *TWELVE_PAIRS, fresh=False, runs=RUNS))
    compare("with --runner inline", flow("tlm", *TWELVE_PAIRS, "--runner", "inline", runs=RUNS))
    with _serving():
        compare("while `serve` is running", flow("tlm", *TWELVE_PAIRS, runs=RUNS), at_most=2)
