"""Both tuned searches against ASE, on the cells and positions that a random draw never gives."""

import numpy as np

from helpers.random_frames import frames_of
from helpers.rounds import rounds
from shardmill.frames import neighbour_kernels
from shardmill.frames.neighbours import count_neighbours


def awkward_structure(rng):
    atoms, pbc = rng.choice([1, 2, 3, 8, 25]), rng.random(3) < 0.6
    cell = np.diag(rng.choice([2.0, 3.0, 4.0, 6.0, 9.5, 1000.0], 3) * rng.choice([1, 1, -1], 3))
    if rng.random() < 0.4 and abs(cell).max() < 10:
        cell[1] += rng.choice([0.5, 1, -2]) * cell[0]
        cell[2] += rng.choice([0, 0.5, 1]) * cell[1]
    fractions = [
        rng.random((atoms, 3)),
        rng.integers(0, 5, (atoms, 3)) / 4,  # on the faces, on each other, and at exactly the cutoff
        rng.normal(0, 1e-17, (atoms, 3)),  # wrapping rounds these to 1
        rng.normal(0, 0.002, (atoms, 3)),
        rng.random((atoms, 3)) * (rng.random(3) < 0.5),
    ][rng.integers(5)]
    fractions += rng.integers(-9, 10, (atoms, 3)) * pbc * rng.integers(2)
    if rng.random() < 0.3 and abs(cell).max() < 10:
        cell = cell @ np.linalg.qr(rng.normal(size=(3, 3)))[0]
    else:
        # In a turned cell, this far out, ASE's own rounding would decide the ties.
        fractions[0] += ~pbc * rng.choice([0, 1e3, 1e9])
    return fractions @ cell, cell * (pbc | (rng.random() < 0.5))[:, None], pbc


@rounds(10)
def test_all_pairs_and_bins_both_equal_ase(monkeypatch, seed):
    rng = np.random.default_rng(seed)
    frames, r_max = frames_of([awkward_structure(rng) for _ in range(10)]), rng.choice([0.01, 2.0, 3.0, 4.7])
    plain, by_pairs = (count_neighbours(frames, r_max, engine) for engine in ("reference", "auto"))
    # Only now, as the kernel for all pairs would be compiled and cached with this value.
    monkeypatch.setattr(neighbour_kernels, "MOST_ATOMS_UNBINNED", 0)
    for found in by_pairs, count_neighbours(frames, r_max, "auto"):
        assert found[["pairs", "connected"]].tolist() == plain[["pairs", "connected"]].tolist()
        np.testing.assert_allclose(found["closest"], plain["closest"], rtol=1e-7, atol=1e-6)
