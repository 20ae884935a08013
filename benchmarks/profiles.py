"""Where the processor time of each whole command goes, by py-spy over all its processes."""

import re
import shutil
import sys
from collections import Counter
from pathlib import Path

from benchmarks import asm, atoms, corpus, tlm
from benchmarks.harness import SCRATCH, report, scratch, timed

# A sample counts for the first kind that matches anywhere in its stack. The rest is orchestration.
KINDS = {
    "start-up": r"importlib\._bootstrap|load_overload|create_app|_populate_api_route_state|cached_tables",
    "I/O": r"read_range|Sink\.(array|part)|digest_of|publishing/(assemble|publish)\.py",
    "checks": r"steps/|repeats\.py|report/|density|Texts\.(hash|fin)|occurrences",
    "compute": r"tasks/|shardmill/(text|tlm|corpus|asm|atoms|arrange|readers|frames|formats|storage)/",
}


def shares(samples: str) -> Counter[str]:
    counts: Counter[str] = Counter()
    for stack, count in re.findall(r"^(.*) (\d+)$", samples, re.MULTILINE):
        counts[next((kind for kind, marks in KINDS.items() if re.search(marks, stack)), "orchestration")] += int(count)
    return counts


def main() -> None:
    for workload in tlm.WORKLOAD, atoms.workload("molecular"), corpus.WORKLOAD, asm.WORKLOAD:
        job, samples = workload.job(1), SCRATCH / "samples.txt"
        spy = [Path(sys.executable).with_name("py-spy"), "record", "--subprocesses", "--nonblocking", "--format", "raw"]
        command = [sys.executable, "-m", "flows", workload.flow, *job.flags, workload.output_flag, f"{scratch('out')}/"]
        timed(*spy, "--output", samples, "--", *command, "--workers", 2)
        counts = shares(samples.read_text(errors="replace"))
        for kind in [*KINDS, "orchestration"]:
            report(f"{workload.flow}: {kind}", 100 * counts[kind] / counts.total(), "%")
        shutil.rmtree(job.folder)
