"""The atoms flow beside mace_prepare_data, on public files repeated to 100,000 frames."""

import sys
from functools import partial
from itertools import cycle, islice

from benchmarks.harness import ROOT, SCRATCH, megabytes, report, scratch, shared_data, timed
from benchmarks.scaling import SMALL_FILES, Job, Workload, measure

FRAMES = 100_000
SETS = {
    "molecular": ("3bpa_train_300K.xyz", ["--energy_key", "energy", "--forces_key", "forces"]),
    "periodic": ("carbon_100.xyz", ["--energy_key", "energy", "--forces_key", "force", "--virials_key", "virial"]),
}
STATISTICS = ["--compute_statistics", "--E0s", "average"]
PEER = [sys.executable, ROOT / "benchmarks/peers/mace_timings.py"]
PEER_ENVIRONMENT = {"TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD": "1", "OMP_NUM_THREADS": "1"}


def job(kind: str, scale: float, files: int = 1) -> Job:
    """Each frame gets a serial number, so that no two shards are alike and the cache cannot help."""
    name, keys = SETS[kind]
    lines, frames = (shared_data() / "xyz" / name).read_bytes().splitlines(keepends=True), []
    while lines:
        size = int(lines[0]) + 2
        frames.append((lines[0], b"".join(lines[1:size])))
        del lines[:size]
    folder, count, numbered = scratch(f"atoms-{scale:g}"), round(scale * FRAMES), enumerate(cycle(frames))
    for number in range(files):
        with (folder / f"{number:04}.xyz").open("wb") as stream:
            own = islice(numbered, count // files)
            stream.writelines(b"%sserial=%d %s" % (first, serial, rest) for serial, (first, rest) in own)
    train = folder if files > 1 else folder / "0000.xyz"
    return Job(folder, ["--train_file", train, *keys, *STATISTICS], count)


def workload(kind: str) -> Workload:
    return Workload("atoms", "frames", partial(job, kind), partial(job, kind, 1, SMALL_FILES), "--h5_prefix")


def main() -> None:
    for kind in SETS:
        tenth, theirs = job(kind, 0.1), scratch("mace")
        arguments = [*tenth.flags, "--num_process", 2, "--h5_prefix", f"{theirs}/", "--work_dir", scratch("work")]
        baseline = tenth.amount / float(timed(*PEER, "prepare", *arguments, env=PEER_ENVIRONMENT).output.split()[-1])
        report(f"{kind}: the peer: mace_prepare_data, on a tenth, without start-up", baseline, "frames/s")
        workload(kind).run(tenth, "--num_process", 2)  # compiles the kernels, too
        folders = SCRATCH / "out/train", theirs / "train"
        smaller = megabytes(folders[1]) / megabytes(folders[0])
        report("  output, smaller by", smaller, "×", at_least=2.5 if kind == "molecular" else None)
        rates = timed(*PEER, "read", *folders, env=PEER_ENVIRONMENT).output.split()[-2:]
        report("  MACE reads it, relative to its own", float(rates[0]) / float(rates[1]), "×", at_least=1)
        measure(workload(kind), baseline, floor=25, aim=100)
