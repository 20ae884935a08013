"""The atoms flow beside mace_prepare_data, on public files repeated to 100,000 frames."""

import sys
from itertools import cycle, islice
from pathlib import Path

from benchmarks.harness import ROOT, SCRATCH, flow, megabytes, report, scratch, shared_data, timed

FRAMES = 100_000
SETS = {
    "molecular": ("3bpa_train_300K.xyz", ["--energy_key", "energy", "--forces_key", "forces"]),
    "periodic": ("carbon_100.xyz", ["--energy_key", "energy", "--forces_key", "force", "--virials_key", "virial"]),
}
STATISTICS = ["--compute_statistics", "--E0s", "average"]
PEER = [sys.executable, ROOT / "benchmarks/peers/mace_timings.py"]
PEER_ENVIRONMENT = {"TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD": "1", "OMP_NUM_THREADS": "1"}


def repeated(name: str, count: int) -> Path:
    """Each frame gets a serial number, so that no two shards are alike and the cache cannot help."""
    lines, frames = (shared_data() / "xyz" / name).read_bytes().splitlines(keepends=True), []
    while lines:
        size = int(lines[0]) + 2
        frames.append((lines[0], b"".join(lines[1:size])))
        del lines[:size]
    path = scratch(f"atoms-{count}") / name
    with path.open("wb") as stream:
        numbered = enumerate(islice(cycle(frames), count))
        stream.writelines(b"%sserial=%d %s" % (first, serial, rest) for serial, (first, rest) in numbered)
    return path


def main() -> None:
    for kind, (name, keys) in SETS.items():
        flags = [*keys, *STATISTICS, "--work_dir", scratch("work")]

        def ours(file: Path, *more: object, flags: list[object] = flags, **settings):
            return flow("atoms", "--train_file", file, *flags, *more, output_flag="--h5_prefix", **settings)

        tenth, theirs = repeated(name, FRAMES // 10), scratch("mace")
        arguments = ["--train_file", tenth, *flags, "--num_process", 2, "--h5_prefix", f"{theirs}/"]
        baseline = FRAMES / 10 / float(timed(*PEER, "prepare", *arguments, env=PEER_ENVIRONMENT).output.split()[-1])
        report(f"{kind}: mace_prepare_data, on a tenth, less start-up", baseline, "frames/s")
        ours(tenth, "--num_process", 2, runs=1)  # compiles the kernels, too
        folders = SCRATCH / "out/train", theirs / "train"
        smaller = megabytes(folders[1]) / megabytes(folders[0])
        report("  output, smaller by", smaller, "×", at_least=2.5 if kind == "molecular" else None)
        rates = timed(*PEER, "read", *folders, env=PEER_ENVIRONMENT).output.split()[-2:]
        report("  MACE reads it, against its own", float(rates[0]) / float(rates[1]), "×", at_least=1)

        whole = repeated(name, FRAMES)
        usual = ours(whole)
        report(f"  whole command ({megabytes(whole):.0f} MB)", usual.seconds, "s")
        report("  against mace_prepare_data", FRAMES / usual.seconds / baseline, "×", at_least=25)
        large = ours(repeated(name, 10 * FRAMES), runs=1)
        report("  largest process at 1,000,000 frames", large.peak_mb, "MB", at_most=1000)
        scratch(f"atoms-{10 * FRAMES}")
