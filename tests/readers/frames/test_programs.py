"""The output of Gaussian, Quantum ESPRESSO, CP2K, VASP and LAMMPS, where ASE alone would misread it."""

import struct
from pathlib import Path

import ase.db
import ase.io
import numpy as np
import pytest
from ase import units

from flows.atoms import atoms
from helpers.mace import frames_in
from helpers.molecules import molecules
from shardmill.errors import InputError

SHIPPED = Path(ase.__file__).parent / "test/testdata/vasp"
RULE = " " + "-" * 69 + "\n"


@pytest.fixture
def read(tmp_path, monkeypatch):
    """Runs the flow on one file, and returns the summary and the file's frames in order."""
    monkeypatch.chdir(tmp_path)
    valid = molecules(1)[0]
    valid.info |= dict.fromkeys(["energy", "E"], valid.info.pop("REF_energy"))
    valid.arrays["forces"] = valid.arrays.pop("REF_forces")
    ase.io.write("valid.xyz", valid)

    def read(name, content=None, **options):
        if content:
            Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
        given = {"energy_key": "energy", "forces_key": "forces", "shuffle": False, "runner": "inline"}
        summary = atoms(train_file=name, valid_file="valid.xyz", h5_prefix="out/", **given | options)
        return summary, frames_in("out/train")

    return read


def energies(frames, unit=1.0):
    return pytest.approx([each["properties/energy"] / unit for each in frames], abs=1e-9)


def numbers_in(listing):
    return [int(line.split("\t")[1]) for line in Path(f"out/{listing}.tsv").read_text().splitlines()[1:]]


def gaussian_job(length, energy, orientations=("Input", "Standard"), before_energy=""):
    """Hydrogen fluoride, along x in the input orientation and along z in the standard one."""
    text = " Entering Gaussian System, Link 0=g16\n"
    for name in orientations:
        x, z = (length, 0) if name == "Input" else (0, length)
        text += f" {name} orientation:\n{RULE} Center\n Number\n{RULE}"
        text += f" 1 9 0 0.000000 0.000000 0.000000\n 2 1 0 {x:.6f} 0.000000 {z:.6f}\n{RULE}"
    text += f"{before_energy} SCF Done:  E(RHF) =  {energy}     A.U. after    9 cycles\n"
    text += " Dipole moment (field-independent basis, Debye):\n X= 0.0 Y= 0.0 Z= 1.9 Tot= 1.9\n"
    text += f" Center     Atomic                   Forces (Hartrees/Bohr)\n Number\n{RULE}"
    text += f" 1 9 0.010000 0.000000 0.000000\n 2 1 -0.010000 0.000000 0.000000\n{RULE}"
    return text + " 1\\1\\GINC-NODE\\Force\n Normal termination of Gaussian 16\n"


def test_gaussian_forces_without_the_input_orientation_are_broken(read):
    log = gaussian_job(0.9, -100.1) + gaussian_job(1.0, -100.2, ["Standard"])
    with pytest.raises(InputError, match=r"hf.log, frame 2: the forces are in the input orientation.*NoSymm"):
        read("hf.log", log)
    assert read("hf.log", on_error="skip")[0]["counts"]["dropped"] == {"mixed_axes": 1}


def test_every_gaussian_job_is_read_and_no_label_is_in_other_axes(read):
    jobs = [gaussian_job(0.9, -100.1), gaussian_job(0.9, -100.1), gaussian_job(1.0, -100.2, ["Input"])]
    _, frames = read("hf.log", "".join(jobs))
    assert energies(frames, units.Hartree) == [-100.1, -100.2]
    assert frames[0]["positions"][1].tolist() == [0.9, 0, 0]
    assert frames[0]["properties/forces"][1] == pytest.approx([-0.01 * units.Hartree / units.Bohr, 0, 0])
    assert frames[0]["properties/dipole"] == b"None"
    assert frames[1]["properties/dipole"] == pytest.approx([0, 0, 1.9 * units.Debye])


def test_an_unconverged_gaussian_job_is_flagged(read):
    log = gaussian_job(0.9, -100.1) + gaussian_job(1.0, -99.0, before_energy=" >>>> Convergence criterion not met.\n")
    assert any("Unconverged SCF loops: 1 frame" in text for text in read("hf.log", log)[0]["findings"])
    assert energies(read("hf.log", drop="unconverged")[1], units.Hartree) == [-100.1]


ESPRESSO_START = """     Program PWSCF v.7.2 starts
     number of atoms/cell      =            1
     number of atomic types    =            1
     celldm(1)=   7.500000  celldm(2)=   0.000000  celldm(3)=   0.000000
     crystal axes: (cart. coord. in units of alat)
               a(1) = (   1.000000   0.000000   0.000000 )
               a(2) = (   0.000000   1.000000   0.000000 )
               a(3) = (   0.000000   0.000000   1.000000 )
     site n.     atom                  positions (alat units)
         1           Al  tau(   1) = (   0.0000000   0.0000000   0.0000000  )
"""


def test_quantum_espresso_gives_the_last_energy_of_each_geometry(read):
    def results(*lines):
        forces = "     Forces acting on atoms (Ry/au):\n\n     atom    1 type  1   force =  0.0 0.0 0.0\n\n"
        return "".join(f"{mark:5}total energy              =   {value} Ry\n" for mark, value in lines) + forces

    moved = "ATOMIC_POSITIONS (angstrom)\nAl 0.5 0.0 0.0\n\n"
    log = ESPRESSO_START + results(("!", -4.1), ("!", -4.2)) + moved + results(("!", -4.3), ("!!", -4.4)) + "JOB DONE\n"
    _, frames = read("al.out", f"\n{log}")
    assert [each["properties/energy"] / units.Ry for each in frames] == pytest.approx([-4.2, -4.4], rel=1e-6)


def test_cp2ks_energies_are_not_taken_for_ev(read):
    text = "".join(f"2\n i = {i}, time = {i}.000, E = -1.1{i}\nH 0 0 0\nH 0 0 0.7{i}\n" for i in range(2))
    for key in "REF_energy", "E":
        with pytest.raises(InputError, match=r"run-pos-1.xyz: CP2K .* --energy_key E --energy_unit Hartree"):
            read("run-pos-1.xyz", text, energy_key=key)
    _, frames = read("run-pos-1.xyz", energy_key="E", energy_unit="Hartree")
    assert energies(frames, units.Hartree) == [-1.10, -1.11]
    with pytest.raises(InputError, match="forces or velocities"):
        read("run-frc-1.xyz", text, energy_key="E", energy_unit="Hartree")


ML_REPORT = """
  ML FORCE on cell =-STRESS in cart. coord. units (eV/cell)
  in kB       9.00000     9.00000     9.00000     0.00000     0.00000     0.00000
  POSITION                                       TOTAL-FORCE (eV/Angst) (ML)
  ML FREE ENERGIE OF THE ION-ELECTRON SYSTEM (eV)
  free  energy ML TOTEN  =         1.00000000 eV
  ML energy  without entropy=        1.00000000  ML energy(sigma->0) =        1.00000000
"""


def run_with_a_force_field(name, steps):
    """One letter per step: D for DFT, and M for the force field."""
    if name == "OUTCAR":
        text = (SHIPPED / "OUTCAR_example_1").read_text()
        start, stop = text.rindex("\n", 0, text.index("- Iteration")), text.index("General timing")
        parts = {"D": ML_REPORT + text[start:stop], "M": ML_REPORT}
    else:
        text = (SHIPPED / "vasprun_pstress.xml").read_text()
        text = text.replace("<incar>", '<incar><i type="logical" name="ML_LMLFF"> T </i>')
        start, stop = text.index("<calculation>"), text.index("</calculation>") + len("</calculation>")
        structure = text[text.index("<structure>", start) : text.index("</structure>", start)]
        parts = {"D": text[start:stop], "M": f"{structure}</structure>"}
    return text[:start] + "".join(parts[step] for step in steps) + text[stop:]


@pytest.mark.parametrize("name", ["OUTCAR", "vasprun.xml"])
def test_the_steps_of_vasps_force_field_are_dropped_and_counted(read, name):
    summary, frames = read(name, run_with_a_force_field(name, "DMMDM"), stress_key="stress")
    assert summary["counts"] == {"read": 6, "kept": 3, "dropped": {"predicted": 3}}
    assert numbers_in("dropped_predicted") == [2, 3, 5]
    assert not any("broken" in text for text in summary["warnings"])
    plain = ase.io.read(SHIPPED / ("OUTCAR_example_1" if name == "OUTCAR" else "vasprun_pstress.xml"))
    assert energies(frames) == [plain.get_potential_energy()] * 2
    assert frames[1]["properties/stress"] == pytest.approx(plain.get_stress())
    with pytest.raises(InputError, match="has no DFT step"):
        read(name, run_with_a_force_field(name, "MM"))


def text_dump(frames=2):
    box = "ITEM: NUMBER OF ATOMS\n2\nITEM: BOX BOUNDS pp pp pp\n0 7\n0 7\n0 7\nITEM: ATOMS id type x y z fx fy fz\n"
    return "".join(f"ITEM: TIMESTEP\n{n}\n{box}1 2 1 1 1 0.5 0 0\n2 1 3.{n} 1 1 -0.5 0 0\n" for n in range(frames))


def binary_dump(frames=2):
    columns, parts = b"id type x y z fx fy fz", []
    for step in range(frames):
        parts += [struct.pack("=q10siiqqi6i6di", -10, b"DUMPCUSTOM", 1, 2, step, 2, 0, *[0] * 6, *[0, 7] * 3, 8)]
        parts += [struct.pack("=ibi", 0, 0, len(columns)), columns]
        parts += [struct.pack("=ii16d", 1, 16, 1, 2, 1, 1, 1, 0.5, 0, 0, 2, 1, 3 + step / 10, 1, 1, -0.5, 0, 0)]
    return b"".join(parts)


@pytest.mark.parametrize("dump", [text_dump(), binary_dump()], ids=["text", "binary"])
def test_a_dump_of_any_name_needs_its_types_named_and_gets_its_units_converted(read, dump):
    for on_error in "fail", "skip":
        with pytest.raises(InputError, match=r"dump.nvt: the dump has LAMMPS's type numbers.*--type_map Cu O"):
            read("dump.nvt", dump, on_error=on_error)
    with pytest.raises(InputError, match="atoms of type 2, and --type_map names 1"):
        read("dump.nvt", type_map=["Cu"])
    summary, frames = read("dump.nvt", type_map=["Cu", "O"], energy_unit="kcal/mol")
    assert [each["atomic_numbers"].tolist() for each in frames] == [[8, 29]] * 2
    assert frames[1]["positions"][1].tolist() == [3.1, 1, 1]
    assert frames[1]["properties/forces"][0, 0] == pytest.approx(0.5 * units.kcal / units.mol)
    assert frames[1]["properties/energy"] == b"None"
    assert not any("pass --energy_key" in text for text in summary["warnings"] + summary["findings"])


def test_a_dump_that_declares_other_units_is_not_taken_for_ev(read):
    with pytest.raises(InputError, match=r"`real` units.*--energy_unit kcal/mol"):
        read("md.dump", "ITEM: UNITS\nreal\n" + text_dump(), type_map=["Cu", "O"])
    assert len(read("md.dump", type_map=["Cu", "O"], energy_unit="kcal/mol")[1]) == 2


@pytest.mark.parametrize("lost", [8, 200])
def test_a_binary_dump_that_is_cut_in_a_frame_is_broken(read, lost):
    with pytest.raises(InputError, match=r"md.bin: .*the file ends within a frame"):
        read("md.bin", binary_dump(3)[:-lost], type_map=["Cu", "O"])
    summary, frames = read("md.bin", type_map=["Cu", "O"], on_error="skip")
    assert (summary["counts"]["dropped"], len(frames)) == ({"unreadable": 1}, 2)


@pytest.mark.parametrize("engine", ["auto", "reference"])
@pytest.mark.parametrize(
    ("damage", "lost"),
    [("\n2x\n", [3]), ("\n\n", [3]), ("\n", [3]), ("\n-2\n", [3]), ("2\n", [2, 3])],
    ids=["letter", "blank", "missing", "negative", "joined to the atom before it"],
)
def test_a_damaged_count_line_costs_only_the_frames_that_it_spoils(read, damage, lost, engine):
    bodies = [f"energy=-{number}\nH 0 0 0\nH 0 0 0.7{number}" for number in range(1, 6)]
    text = "2\n" + "\n2\n".join(bodies[:2]) + damage + "\n2\n".join(bodies[2:]) + "\n"
    with pytest.raises(InputError, match=rf"in.xyz, line \d+, frame {lost[0]}"):
        read("in.xyz", text, engine=engine)
    summary, frames = read("in.xyz", on_error="skip", engine=engine)
    assert (summary["counts"]["read"], numbers_in("dropped_broken")) == (6, lost)
    assert energies(frames) == [-number for number in range(1, 6) if number not in lost]


def test_a_database_whose_energies_are_lists_of_one_is_read(read):
    frames = molecules(3)
    with ase.db.connect("schnetpack.db") as database:
        for each in frames:
            database.write(each, data={"energy": np.array([each.info["REF_energy"]])})
    assert energies(read("schnetpack.db")[1]) == [each.info["REF_energy"] for each in frames]
