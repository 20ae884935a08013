"""--select: its coverage beside --stride, its speed beside skmatter and QUESTS, and its memory."""

import shutil
from pathlib import Path

import ase.io
import numpy as np
from ase.build import bulk, molecule
from ase.cluster import Icosahedron
from scipy.spatial.distance import cdist

from benchmarks.harness import ROOT, SCRATCH, TOOLS, Timing, flow, report, scratch, shared_data, timed
from helpers.dynamics import heated, trajectory
from shardmill.frames.descriptors import descriptors
from shardmill.readers.frames.images import ImageStore
from shardmill.readers.frames.keys import Keys

PEER = [TOOLS / "selection/bin/python", ROOT / "benchmarks/peers/selection_timings.py"]
SETS = {"molecular": "3bpa_train_300K.xyz", "periodic": "carbon_100.xyz"}


def _run(path: Path, *flags: object, runs: int = 1) -> Timing:
    given = ["--train_file", path, "--format", "extxyz", "--valid_fraction", 0]
    return flow("atoms", *given, *flags, output_flag="--h5_prefix", runs=runs)


def _coverage() -> None:
    cluster, alloy = Icosahedron("Ag", 2), bulk("Cu", a=3.8, cubic=True).repeat((2, 2, 1))
    cluster.symbols[:5], alloy.symbols[::3] = "Cu", "Au"
    decorrelated = ase.io.read(shared_data() / "xyz" / SETS["molecular"], ":")
    for serial, frame in enumerate(decorrelated):
        frame.calc, frame.info = None, {"serial": serial, "REF_energy": frame.get_potential_energy()}
    for name, frames in [
        ("copper", heated(bulk("Cu", cubic=True).repeat(2), 5000, (600, 600), 5)),
        ("ethanol", heated(molecule("CH3CH2OH"), 5000, (500, 500), 1)),
        ("a heated cluster", heated(cluster, 5000, (300, 1100), 15)),
        ("a heated alloy", heated(alloy, 5000, (300, 1500), 5)),
        ("copper at constant energy", trajectory("crystal", 5000)),
        ("ethanol at constant energy", trajectory("molecule", 5000)),
        ("3BPA", decorrelated),
    ]:
        ase.io.write(path := scratch("md") / "md.xyz", frames)
        own = descriptors(ImageStore(Keys(), {}, "auto").store(frames).frames, "auto")
        distances = np.array([np.sort(frame.get_all_distances(mic=True), None) for frame in frames])
        left = []
        for flags in ("--select", len(frames[::17])), ("--stride", 17):
            _run(path, "--keep_keys", "serial", *flags)
            picks = [int(frame.info["serial"]) for frame in ase.io.read(SCRATCH / "out/train.xyz", ":")]
            left.append(np.array([cdist(points, points[picks]).min(axis=1).max() for points in (own, distances)]))
        report(f"{name}: coverage relative to --stride", left[0][0] / left[1][0], "×", at_most=0.65)
        report("  the same, measured by the sorted distances between atoms", left[0][1] / left[1][1], "×")


def rattled(kind: str, count: int) -> Path:
    """Unlabelled candidates. Each is a public structure with noise of its own, so none repeats."""
    rng, structures = np.random.default_rng(0), ase.io.read(shared_data() / "xyz" / SETS[kind], ":")
    with (path := scratch("candidates") / "in.xyz").open("w") as file:
        for number in range(count):
            atoms = structures[number % len(structures)]
            cell = f'Lattice="{" ".join(map(str, atoms.cell.ravel()))}"' if kind == "periodic" else ""
            lines = "".join(f"{symbol} %.5f %.5f %.5f\n" for symbol in atoms.get_chemical_symbols())
            positions = atoms.positions + rng.normal(0, 0.04, (len(atoms), 3))
            file.write(f"{len(atoms)}\n{cell}\n" + lines % tuple(positions.ravel().tolist()))
    return path


def main() -> None:
    for kind in SETS:
        for count in 5000, 100_000:
            path, picks = rattled(kind, count), max(300, count // 100)
            peers = {peer: float(timed(*PEER, peer, path, picks).output.split()[-1]) for peer in ("skmatter", "quests")}
            for peer, seconds in peers.items():
                report(f"{kind}: {picks:,} of {count:,}: {peer}, without start-up", seconds, "s")
            report("  whole command", seconds := _run(path, "--select", picks, runs=3).seconds, "s")
            report("  speed relative to the faster peer", min(peers.values()) / seconds, "×", at_least=2)
    timing = _run(path := rattled("molecular", 1_000_000), "--select", 10_000)
    report("10,000 of a million frames", timing.seconds, "s")
    report("  largest process", timing.peak_mb, "MB", at_most=2000)
    shutil.rmtree(path.parent)
    _coverage()
