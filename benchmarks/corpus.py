"""The corpus flow beside datatrove's tokenizer, with Qwen's tokenizer on text that does not repeat."""

from pathlib import Path

from benchmarks.distinct_text import write_documents
from benchmarks.harness import ROOT, TOOLS, megabytes, report, scratch, timed
from benchmarks.scaling import SMALL_FILES, Job, Workload, measure
from helpers.makers import makers_name
from shardmill.text.frozen import freeze


def job(scale: float, files: int = 2) -> Job:
    """Two files, since datatrove gives a task whole files."""
    folder = write_documents(scale, files)
    return Job(folder, ["--input", folder, "--tokenizer", makers_name("qwen"), "--append_eod"], megabytes(folder))


WORKLOAD = Workload("corpus", "MB", job, lambda: job(1, SMALL_FILES))


def _peer_seconds(folder: Path) -> float:
    peer = [TOOLS / "datatrove/bin/python", ROOT / "benchmarks/peers/datatrove_tokens.py"]
    return timed(*peer, freeze(makers_name("qwen")).url, folder, scratch("peer")).seconds


def main() -> None:
    tenth, tiny = job(0.1), job(0)
    start_up = min(_peer_seconds(tiny.folder) for _ in range(2))
    baseline = tenth.amount / (_peer_seconds(tenth.folder) - start_up)
    report("the peer: datatrove with two tasks, on a tenth, without start-up", baseline, "MB/s")
    WORKLOAD.run(tenth)  # freezes the tokenizer
    measure(WORKLOAD, baseline, floor=10, aim=20)
