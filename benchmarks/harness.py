"""Times whole commands, and prints each figure beside its target."""

import os
import shutil
import statistics
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[1]
TOOLS = ROOT / ".tools"
SCRATCH = ROOT / ".bench"

# A small launcher, because a process inherits the peak memory of the one that starts it.
_LAUNCHER = """
import resource, subprocess, sys, time
began = time.perf_counter()
status = subprocess.run(sys.argv[1:]).returncode
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print("\\n", time.perf_counter() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1e3)
sys.exit(status)
"""


@dataclass(frozen=True)
class Timing:
    seconds: float
    cpu_seconds: float
    peak_mb: float  # of the largest process
    output: str


def shared_data() -> Path:
    return Path(os.environ["SHARDMILL_TEST_DATA"]).resolve()


def scratch(name: str) -> Path:
    """An empty folder."""
    shutil.rmtree(SCRATCH / name, ignore_errors=True)
    (SCRATCH / name).mkdir(parents=True)
    return SCRATCH / name


def timed(*command: object, env: dict[str, str] | None = None, cwd: Path = ROOT) -> Timing:
    environment = {name: value for name, value in os.environ.items() if name != "PREFECT_API_URL"}
    quiet = {"DO_NOT_TRACK": "1", "PREFECT_SERVER_ANALYTICS_ENABLED": "false", "HF_HUB_DISABLE_TELEMETRY": "1"}
    # Earlier commands' unwritten pages would slow this one down.
    os.sync()
    launch = [sys.executable, "-c", _LAUNCHER, *map(str, command)]
    done = subprocess.run(launch, env=environment | quiet | (env or {}), cwd=cwd, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{command} failed:\n{done.stdout[-2000:]}{done.stderr[-4000:]}")
    output, _, figures = done.stdout.rstrip().rpartition("\n")
    seconds, cpu_seconds, peak_mb = map(float, figures.split())
    return Timing(seconds, cpu_seconds, peak_mb, output.strip())


def median_of(timings: list[Timing]) -> Timing:
    middle = statistics.median_low(timing.seconds for timing in timings)
    return next(timing for timing in timings if timing.seconds == middle)


def flow(name: str, *flags: object, output_flag: str = "--output", fresh: bool = True, runs: int = 3) -> Timing:
    """The median run of a flow's command. A fresh run has an empty stage cache."""

    def once() -> Timing:
        output = scratch("out") if fresh else SCRATCH / "out"
        return timed(sys.executable, "-m", f"flows.{name}", output_flag, f"{output}/", "--workers", 2, *flags)

    return median_of([once() for _ in range(runs)])


def megabytes(*paths: Path) -> float:
    found = [file for path in paths for file in (path.rglob("*") if path.is_dir() else [path]) if file.is_file()]
    return sum(file.stat().st_size for file in found) / 1e6


def report(what: str, value: float, unit: str, at_least: float | None = None, at_most: float | None = None) -> None:
    verdict = ""
    if at_least is not None:
        verdict = f"  (target ≥ {at_least:g}: {'met' if value >= at_least else 'MISSED'})"
    if at_most is not None:
        verdict = f"  (target ≤ {at_most:g}: {'met' if value <= at_most else 'MISSED'})"
    print(f"{what:<72} {value:>10,.2f} {unit}{verdict}", flush=True)
