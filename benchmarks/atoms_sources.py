"""DeePMD's folders beside dpdata, and the memory that a large file in MPtrj's layout takes. No frame repeats."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np

from benchmarks.harness import ROOT, SCRATCH, Timing, flow, megabytes, report, scratch, timed
from helpers.published import crystals, mptrj_frame

PEER = [sys.executable, ROOT / "benchmarks/peers/dpdata_timings.py"]
ELEMENTS = ["H", "C", "N", "O", "Si"]


def _run(path: Path, *flags: object, runs: int = 3) -> Timing:
    return flow("atoms", "--train_file", path, *flags, output_flag="--h5_prefix", runs=runs)


def systems(count: int, frames: int, as_text: bool = False) -> Path:
    """Rattled crystals of 64 atoms, each system with a composition of its own."""
    rng, folder, grid = np.random.default_rng(0), scratch("systems"), 2.2 * np.indices((4, 4, 4)).reshape(3, -1).T
    for number in range(count):
        (system := folder / f"{number:05}" / "set.000").mkdir(parents=True)
        np.savetxt(system.parent / "type.raw", np.sort(rng.choice(5, 64, p=rng.dirichlet([3] * 5))), "%d")
        (system.parent / "type_map.raw").write_text("\n".join(ELEMENTS))
        forces, virials = rng.normal(size=(frames, 64, 3)), rng.normal(size=(frames, 3, 3))
        arrays = {
            "coord": grid + rng.normal(0, 0.1, (frames, 64, 3)),
            "box": np.tile(8.8 * np.eye(3), (frames, 1, 1)),
            "energy": rng.normal(-300, 1, frames),
            "force": forces - forces.mean(axis=1, keepdims=True),
            "virial": virials + virials.transpose(0, 2, 1),
        }
        for name, values in arrays.items():
            if as_text:
                np.savetxt(system.parent / f"{name}.raw", values.reshape(frames, -1))
            else:
                np.save(system / f"{name}.npy", values.reshape(frames, -1).astype(np.float32))
    return folder


def _compare(what: str, path: Path, source: str, target: str, *flags: object) -> None:
    theirs = float(timed(*PEER, path, source, scratch("dpdata") / "out", target).output.split()[-1])
    report(f"{what}, from {source} to {target}: dpdata, without start-up", theirs, "s")
    ours = _run(path, "--format", target.partition("/")[0], *flags).seconds
    report(f"  speed of the whole command, which takes {ours:.1f} s, relative to that", theirs / ours, "×", at_least=5)


def mptrj(size_mb: int) -> Path:
    """Materials of ten frames. The noise goes into the text, since json would take minutes."""
    rng, [atoms] = np.random.default_rng(0), crystals(1, formulas=["Li6Co6O18"])
    atoms.arrays["REF_forces"][:], atoms.info["REF_energy"] = 77.0, 77.0
    positions, atoms.positions = atoms.positions.copy(), 77.0
    template = json.dumps(mptrj_frame(atoms, "mp")).replace("77.0", "%.12f")
    with (path := scratch("mptrj") / "MPtrj.json").open("w") as file:
        material = 0
        while file.tell() < size_mb * 1e6:
            noise = [[*(positions + rng.normal(0, 0.1, (30, 3))).flat, *rng.normal(size=91)] for _ in range(10)]
            frames = ", ".join(f'"mp-{material}-{n}": {template % tuple(values)}' for n, values in enumerate(noise))
            file.write(f'{", " if material else "{"}"mp-{material}": {{{frames}}}')
            material += 1
        file.write("}")
    return path


def main() -> None:
    for count, frames in (20, 5000), (2000, 50):
        what, folder = f"{count:,} systems of {frames:,} frames", systems(count, frames)
        _compare(what, folder, "deepmd/npy", "deepmd/npy")
        _compare(what, folder, "deepmd/npy", "extxyz")
    keys = "--energy_key", "energy", "--forces_key", "forces", "--virials_key", "virial"
    _compare("the same", shutil.move(SCRATCH / "dpdata/out", scratch("xyz") / "in.xyz"), "extxyz", "deepmd/npy", *keys)
    _compare("20 systems of 5,000 frames", systems(20, 5000, as_text=True), "deepmd/raw", "extxyz")
    timing = _run(path := mptrj(2000), runs=1)
    report(f"{megabytes(path):,.0f} MB in MPtrj's layout", timing.seconds, "s")
    report("  largest process", timing.peak_mb, "MB", at_most=1000)
    for name in "mptrj", "systems", "xyz", "dpdata", "out":
        shutil.rmtree(SCRATCH / name)
