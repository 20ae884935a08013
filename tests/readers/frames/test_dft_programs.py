"""Runs of CP2K, SIESTA, ABACUS and FHI-aims, given as folders and without a flag."""

import os
import shutil
import subprocess
from pathlib import Path

import ase.io
import dpdata
import numpy as np
import pytest
from ase import units

import shardmill
from helpers.published import BOHR, KBAR
from helpers.support import TOOLS
from shardmill.errors import InputError

AIMS = Path(ase.__file__).parent / "test/testdata/aims"


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(name="runs", **options):
    given = {"h5_prefix": "out/", "format": "extxyz", "valid_fraction": 0, "shuffle": False, "runner": "inline"}
    summary = shardmill.run("atoms", train_file=name, **given | options)
    return summary["counts"]["dropped"], ase.io.read("out/train.xyz", ":")


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


def stress_of(frame):
    stress = np.ravel(frame.info["REF_stress"])
    return stress.reshape(3, 3) if len(stress) == 9 else stress[[[0, 5, 4], [5, 1, 3], [4, 3, 2]]]


CP2K = """
&GLOBAL\n PROJECT water\n RUN_TYPE {run_type}\n&END
&MOTION
 &MD\n ENSEMBLE NVE\n STEPS 3\n TEMPERATURE 600\n &END
 &GEO_OPT\n MAX_ITER 2\n &END
&END
&FORCE_EVAL
 STRESS_TENSOR ANALYTICAL
 &PRINT\n &FORCES\n &END\n &STRESS_TENSOR\n &END\n &END
 &DFT
  BASIS_SET_FILE_NAME BASIS_MOLOPT\n POTENTIAL_FILE_NAME GTH_POTENTIALS
  &MGRID\n CUTOFF 300\n &END\n &SCF\n EPS_SCF 1e-7\n &END\n &XC\n &XC_FUNCTIONAL PADE\n &END\n &END
 &END
 &SUBSYS
  &CELL\n ABC {cell[0]} {cell[1]} {cell[2]}\n &END
  &COORD\n{coordinates}\n &END
  &KIND Ow\n ELEMENT O\n BASIS_SET SZV-MOLOPT-SR-GTH\n POTENTIAL GTH-PADE\n &END
  &KIND Ho\n ELEMENT H\n BASIS_SET SZV-MOLOPT-SR-GTH\n POTENTIAL GTH-PADE\n &END
 &END
&END
"""
WATER = np.array([[2, 2, 2], [2.85, 2.6, 2], [1.25, 2.55, 2.1]])


def cp2k(folder, positions=WATER, cell=(4.5, 4.5, 4.5), run_type="ENERGY_FORCE"):
    """Its kinds are not named after their elements."""
    lines = (f"{kind} {x} {y} {z}" for kind, (x, y, z) in zip(["Ow", "Ho", "Ho"], positions, strict=True))
    write(f"{folder}/water.inp", CP2K.format(run_type=run_type, cell=cell, coordinates="\n".join(lines)))
    settings = os.environ | {"CP2K_DATA_DIR": str(TOOLS / "cp2k/share/cp2k/data"), "OMP_NUM_THREADS": "1"}
    program = [TOOLS / "cp2k/bin/cp2k.ssmp", "-i", "water.inp", "-o", "water.out"]
    subprocess.run(program, cwd=folder, env=settings, check=True, capture_output=True, timeout=200)


@pytest.mark.outside
def test_the_forces_and_stress_of_cp2k_are_the_slopes_of_its_energy():
    cp2k("runs/0")
    for number, sign in enumerate([1, -1]):
        cp2k(f"runs/{1 + number}", WATER + sign * 0.004 * np.outer([0, 1, 0], [1, 0, 0]))
        cp2k(f"runs/{3 + number}", WATER * (strain := np.array([1 + sign * 0.002, 1, 1])), 4.5 * strain)
    _, frames = read()
    first, energies = frames[0], [each.info["REF_energy"] for each in frames]
    assert (str(first.symbols), first.positions.tolist()) == ("OH2", WATER.tolist())
    assert first.arrays["REF_forces"][1, 0] == pytest.approx((energies[2] - energies[1]) / 0.008, rel=0.01)
    assert stress_of(first)[0, 0] == pytest.approx((energies[3] - energies[4]) / 0.004 / 4.5**3, rel=0.01)
    assert energies[0] == pytest.approx(-17.1 * units.Hartree, rel=0.01)


@pytest.mark.outside
@pytest.mark.parametrize("run_type", ["MD", "GEO_OPT"])
def test_each_step_of_cp2k_has_the_labels_of_its_own_structure(run_type):
    cp2k("runs/a", run_type=run_type)
    _, frames = read()
    assert len(frames) >= 3
    cp2k("again", frames[2].positions)
    _, [again] = read("again")
    assert again.info["REF_energy"] == pytest.approx(frames[2].info["REF_energy"], abs=1e-5)
    np.testing.assert_allclose(again.arrays["REF_forces"], frames[2].arrays["REF_forces"], atol=2e-3)

    log = Path("runs/a/water.out").read_text()
    write("runs/a/water.out", log[: log.rindex("ATOMIC FORCES") + 150])
    with pytest.raises(InputError, match=r"water.out: .*unfinished"):
        read()
    dropped, left = read(on_error="skip")
    assert dropped["cut_short"] == 1
    assert [each.info["REF_energy"] for each in left[:2]] == [each.info["REF_energy"] for each in frames[:2]]


def siesta(steps, has_positions=True):
    """Step n has the energy -30 - n, and a bond of 1.4 + n / 10 Bohr."""
    text = "   *  WELCOME TO SIESTA  *\nSpecies number:   1 Atomic number:    1 Label: Hx\n"
    text += "siesta: Atomic coordinates (Bohr) and species\nsiesta: 0.0 0.0 0.0  1  1\nsiesta: 1.4 0.0 0.0  1  2\n\n"
    for n in range(steps):
        text += f"     Begin CG opt. move =      {n}\n"
        if has_positions:
            text += f"outcoor: Atomic coordinates (Bohr):\n  0.0 0.0 0.0 1 1 Hx\n  {1.4 + n / 10} 0.0 0.0 1 2 Hx\n\n"
        text += f"outcell: Unit cell vectors (Ang):\n  5 0 0\n  0 6 0\n  0 1 7\n\nsiesta: E_KS(eV) =   {-30 - n}\n"
        text += "siesta: Atomic forces (eV/Ang):\n     1  0.5 0.0 0.0\n     2 -0.5 0.0 0.0\n-----\n"
        text += "siesta: Stress tensor (static) (eV/Ang**3):\n  0.01 0 0\n  0 0.02 0\n  0 0 -0.03\n\n"
    return text + ">> End of run:  1-JAN-2026\n"


def test_siesta():
    write("runs/a/h2.out", siesta(3))
    write("runs/a/h2.fdf", "SystemLabel h2\n")
    _, frames = read()
    assert [each.info["REF_energy"] for each in frames] == [-30, -31, -32]
    assert [each.positions[1, 0] / BOHR for each in frames] == pytest.approx([1.4, 1.5, 1.6])
    assert frames[2].arrays["REF_forces"].tolist() == [[0.5, 0, 0], [-0.5, 0, 0]]
    assert stress_of(frames[2]).diagonal().tolist() == [0.01, 0.02, -0.03]
    assert frames[2].cell[2].tolist() == [0, 1, 7]


def test_steps_of_siesta_without_positions_or_without_an_end_are_counted():
    write("runs/a/h2.out", siesta(3, has_positions=False))
    assert read()[0] == {"not_printed": 2}
    write("runs/a/h2.out", siesta(3)[:-90])
    with pytest.raises(InputError, match=r"h2.out: .*only 2 of its 3 frames"):
        read()
    assert read(on_error="skip")[0] == {"cut_short": 1}


def abacus(energies, dumped=None):
    """Dynamics. An energy of None did not converge. Step n has a bond of 0.7 + n / 100 Å."""
    write("runs/a/INPUT", "INPUT_PARAMETERS\ncalculation md\nsuffix h2\n")
    cell = "LATTICE_VECTORS\n5 0 0\n0 5 0\n0 0 5\n"
    write(
        "runs/a/STRU",
        f"ATOMIC_SPECIES\nH 1.008 H.upf\n\nLATTICE_CONSTANT\n{1 / BOHR}\n\n{cell}\n"
        "ATOMIC_POSITIONS\nCartesian\n\nH\n0\n2\n0 0 0 1 1 1\n0.7 0 0 1 1 1\n",
    )
    ends = (f"final etot is {each} eV" if each else "!! convergence has not been achieved @_@" for each in energies)
    write("runs/a/OUT.h2/running_md.log", "".join(f" STEP OF MOLECULAR DYNAMICS\n {end}\n" for end in ends))
    dumps = (
        f"MDSTEP:  {n}\nLATTICE_CONSTANT: 1.0 Angstrom\n{cell}VIRIAL (kbar)\n2 0 0\n0 2 0\n0 0 2\n"
        "INDEX LABEL POSITION (Angstrom) FORCE (eV/Angstrom)\n"
        f"0 H 0 0 0 0.5 0 0\n1 H {0.7 + n / 100} 0 0 -0.5 0 0\n\n\n"
        for n in range(dumped or len(energies))
    )
    write("runs/a/OUT.h2/MD_dump", "".join(dumps))


def test_abacus_with_steps_that_did_not_converge():
    abacus([-30.5, None, -31.5, None, -32.5])
    dropped, frames = read()
    assert sum(dropped.values()) == 2
    assert [each.info["REF_energy"] for each in frames] == [-30.5, -31.5, -32.5]
    assert [each.positions[1, 0] for each in frames] == pytest.approx([0.7, 0.72, 0.74])
    assert stress_of(frames[1]).diagonal() == pytest.approx([-2 * KBAR] * 3)


def test_a_run_of_abacus_that_was_stopped_between_its_two_files():
    abacus([-30.5, -31.5, -32.5], dumped=2)
    with pytest.raises(InputError, match=r"running_md\.log"):
        read()
    write("runs/b/h2.out", siesta(1))
    dropped, frames = read(on_error="skip")
    assert sum(dropped.values()) + len(frames) == 4


def aims(name):
    """ASE's test files lack the line that a real output begins with."""
    return "          Invoking FHI-aims ...\n" + (AIMS / name).read_text()


@pytest.mark.parametrize("name", ["md.out", "relax.out", "singlepoint.out", "numerical_stress.out"])
def test_fhi_aims_gives_what_ase_gives(name):
    write("runs/aims.log", aims(name))
    write("runs/control.in", "xc pbe\n")
    for ours, step in zip(read()[1], ase.io.read(AIMS / name, ":", format="aims-output"), strict=True):
        assert ours.info["REF_energy"] == step.calc.results["free_energy"]
        np.testing.assert_array_equal(ours.arrays.get("REF_forces"), step.calc.results.get("forces"))
        np.testing.assert_array_equal(ours.positions, step.positions)


@pytest.mark.parametrize("name", ["md.out", "relax.out"])
def test_a_stopped_run_of_fhi_aims_keeps_its_finished_steps(name):
    text = aims(name)
    write("runs/aims.out", text[: text.rindex("Total atomic forces")])
    with pytest.raises(InputError, match=r"aims.out: .*unfinished"):
        read()
    dropped, frames = read(on_error="skip")
    assert (dropped, len(frames)) == ({"cut_short": 1}, len(ase.io.read(AIMS / name, ":", "aims-output")) - 1)


def test_an_outcar_gives_what_dpdata_gives():
    Path("runs").mkdir()
    shutil.copy(AIMS.parent / "vasp/OUTCAR_example_1", "runs/OUTCAR")
    [ours], theirs = read()[1], dpdata.LabeledSystem("runs/OUTCAR", "vasp/outcar")
    assert ours.info["REF_energy"] == theirs["energies"][0]
    np.testing.assert_allclose(ours.arrays["REF_forces"], theirs["forces"][0], atol=1e-12)
    np.testing.assert_allclose(stress_of(ours), -theirs["virials"][0] / ours.get_volume(), atol=1e-8)
