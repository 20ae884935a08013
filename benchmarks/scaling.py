"""What is measured for every flow: start-up and marginal rate apart, workers, a rerun, a large input, many files."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from benchmarks.harness import SCRATCH, Timing, flow, megabytes, report

SMALL_FILES = 5000


@dataclass(frozen=True)
class Job:
    """An input that has been written: its folder, the flags that name it, and its size in the flow's unit."""

    folder: Path
    flags: list[object]
    amount: float


@dataclass(frozen=True)
class Workload:
    flow: str
    unit: str
    # Writes this multiple of the usual input.
    job: Callable[[float], Job]
    # Writes the usual input as `SMALL_FILES` files, where the flow takes that many.
    scattered: Callable[[], Job] | None
    output_flag: str = "--output"

    def run(self, job: Job, *more: object, runs: int = 1, fresh: bool = True) -> Timing:
        return flow(self.flow, *job.flags, *more, output_flag=self.output_flag, runs=runs, fresh=fresh)


def measure(workload: Workload, peer_rate: float, floor: float, aim: float) -> None:
    """`floor` is the least ratio to the peer of the whole command, and `aim` that of the marginal rate."""
    unit, run = workload.unit, workload.run
    usual = workload.job(1)
    two = run(usual, runs=3)
    report(f"whole command ({usual.amount:,.0f} {unit})", two.seconds, "s")
    report("  speed relative to the peer", usual.amount / two.seconds / peer_rate, "×", at_least=floor)
    _report_sizes(usual, two)
    report("  rerun with nothing to do", run(usual, fresh=False, runs=3).seconds, "s")
    one = run(usual, "--workers", 1)
    shutil.rmtree(usual.folder)

    fourfold = workload.job(4)
    extra_two, extra_one = run(fourfold).seconds - two.seconds, run(fourfold, "--workers", 1).seconds - one.seconds
    report("speed of two workers relative to one, without start-up", extra_one / extra_two, "×", at_least=1.8)
    shutil.rmtree(fourfold.folder)

    tenfold = workload.job(10)
    large = run(tenfold)
    report("ten times the input", large.seconds, "s")
    _report_sizes(tenfold, large)
    report("  largest process, relative to the usual input's", large.peak_mb / two.peak_mb, "×", at_most=1.25)
    shutil.rmtree(tenfold.folder)

    marginal = (tenfold.amount - usual.amount) / (large.seconds - two.seconds)
    start_up = two.seconds - usual.amount / marginal
    report("rate without start-up, from the two sizes", marginal, f"{unit}/s")
    report("  speed relative to the peer", marginal / peer_rate, "×", at_least=aim)
    report("  fixed start-up", start_up, "s")
    report("  which is half of a run at", start_up * marginal, unit)

    if workload.scattered:
        scattered = workload.scattered()
        many = run(scattered)
        report(f"the usual input in {SMALL_FILES:,} files", many.seconds, "s")
        report("  relative to the usual input's time", many.seconds / two.seconds, "×", at_most=1.3)
        _report_sizes(scattered, many)
        shutil.rmtree(scattered.folder)


def _report_sizes(job: Job, timing: Timing) -> None:
    given, cache = megabytes(job.folder), megabytes(SCRATCH / "out/.shardmill")
    report("  largest process", timing.peak_mb, "MB", at_most=1000)
    report(f"  cache, relative to the input's {given:,.0f} MB", cache / given, "×")
    report("  output, relative to the input", (megabytes(SCRATCH / "out") - cache) / given, "×")
