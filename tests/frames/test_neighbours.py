"""The tuned neighbour count equals ASE's list."""

import numpy as np
import pytest
from ase.build import bulk

from helpers.random_frames import frames_of
from shardmill.frames.neighbours import SearchTooCostly, count_neighbours, overlaps


def structure(rng, atoms, edge):
    """A triclinic cell of any periodicity, with atoms well outside it."""
    cell = edge * (np.diag(rng.uniform(0.6, 1.4, 3)) + rng.uniform(-0.25, 0.25, (3, 3)))
    pbc = rng.random(3) < 0.65
    fractions = rng.random((atoms, 3)) + rng.integers(-3, 4, (atoms, 3)) * pbc
    return fractions @ cell, np.where(pbc[:, None] | (rng.random() < 0.5), cell, 0), pbc


def assert_engines_agree(structures, r_max):
    tuned, plain = (count_neighbours(frames_of(structures), r_max, engine) for engine in ("auto", "reference"))
    assert tuned[["pairs", "connected"]].tolist() == plain[["pairs", "connected"]].tolist()
    np.testing.assert_allclose(tuned["closest"], plain["closest"], rtol=1e-7)
    assert tuned["pairs"].any()


@pytest.mark.parametrize("seed", range(3))
def test_small_frames_in_cells_smaller_and_larger_than_the_cutoff(seed):
    rng = np.random.default_rng(seed)
    sizes = [1, 2, 3, *rng.integers(1, 30, 20)]
    assert_engines_agree([structure(rng, atoms, rng.uniform(2.5, 14)) for atoms in sizes], rng.uniform(2, 5))


@pytest.mark.parametrize("atoms", [600, 601, 1500])
def test_frames_on_both_sides_of_the_change_to_bins(atoms):
    rng = np.random.default_rng(atoms)
    assert_engines_agree([structure(rng, atoms, edge) for edge in (14, 30, 300)], 3.0)


def test_a_large_cell_that_is_thinner_than_the_cutoff():
    positions = np.random.default_rng(0).random((700, 3)) * [90, 90, 2]
    assert_engines_agree([(positions, np.diag([90.0, 90, 2]), [True] * 3)], 4.5)


def test_20000_atoms_of_a_crystal_and_a_shell_at_the_cutoff():
    crystal = bulk("Cu", a=4.0, cubic=True).repeat((20, 25, 10))
    frames = frames_of([(crystal.positions, crystal.cell[:], crystal.pbc)])
    found = [count_neighbours(frames, r_max, "auto")[0]["pairs"] / 20_000 for r_max in (3.0, 4.0, 4.1)]
    assert found == [12, 12, 18]


def test_a_cell_too_thin_to_search_is_refused_with_its_frame():
    fine, thin = ((np.zeros((1, 3)), edge * np.eye(3), [True] * 3) for edge in (3, 0.01))
    with pytest.raises(SearchTooCostly, match="periodic images") as refusal:
        count_neighbours(frames_of([fine, thin]), 5.0, "auto")
    assert refusal.value.frame == 1


@pytest.mark.parametrize("engine", ["auto", "reference"])
@pytest.mark.parametrize(
    ("atoms", "edge", "pbc", "r_max"), [(50_000, 0, False, 1000), (50_000, 1e6, True, 1000), (200, 15, True, 100)]
)
def test_too_many_pairs_are_refused_before_counting(engine, atoms, edge, pbc, r_max):
    positions = np.random.default_rng(0).random((atoms, 3)) * 80
    positions[0] = 1e5
    with pytest.raises(SearchTooCostly, match="20,000 per atom"):
        count_neighbours(frames_of([(positions, edge * np.eye(3), [pbc] * 3)]), r_max, engine)


def test_atoms_heaped_on_one_point_overlap_without_a_search():
    assert overlaps(frames_of([(np.zeros((50_000, 3)), np.zeros((3, 3)), [False] * 3)]), "reference").tolist() == [0]
