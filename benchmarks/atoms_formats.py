"""The atoms flow's extxyz and aselmdb outputs beside plain loops over ASE, on 100,000 and 1,000,000 frames."""

import shutil
import sys

from benchmarks.atoms import STATISTICS, job
from benchmarks.harness import ROOT, SCRATCH, Timing, flow, report, scratch, timed
from benchmarks.scaling import Job

PEER = [sys.executable, ROOT / "benchmarks/peers/ase_timings.py"]
SUFFIXES = {"extxyz": "xyz", "aselmdb": "aselmdb"}
TARGETS = {"extxyz": 10}


def _run(frames: Job, form: str, runs: int = 1) -> Timing:
    """Without statistics, which the peer does not compute either."""
    flags = [flag for flag in frames.flags if flag not in STATISTICS]
    return flow("atoms", *flags, "--format", form, output_flag="--h5_prefix", runs=runs)


def main() -> None:
    small, peer_rates = job("molecular", 0.05), {}
    for form, suffix in SUFFIXES.items():
        seconds = timed(*PEER, small.folder / "0000.xyz", scratch("ase") / f"copy.{suffix}").output.split()[-1]
        peer_rates[form] = small.amount / float(seconds)
        report(f"{form}: the peer: ASE on {small.amount:,.0f} frames, without start-up", peer_rates[form], "frames/s")
    _run(small, "extxyz")  # compiles the kernels
    shutil.rmtree(small.folder)

    for scale, runs in (1, 3), (10, 1):
        frames = job("molecular", scale)
        for form, peer_rate in peer_rates.items():
            timing = _run(frames, form, runs)
            rate = frames.amount / timing.seconds
            report(f"{form}: whole command on {frames.amount:,.0f} frames", rate, "frames/s")
            report("  speed relative to the peer", rate / peer_rate, "×", at_least=TARGETS.get(form))
            report("  largest process", timing.peak_mb, "MB", at_most=1000)
        shutil.rmtree(frames.folder)
    shutil.rmtree(SCRATCH / "out")
