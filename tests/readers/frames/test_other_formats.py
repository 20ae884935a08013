import re
from pathlib import Path

import ase.db
import ase.io
import numpy as np
import pytest
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator
from ase.constraints import FixAtoms

from helpers.inputs import expand
from helpers.support import gzipped
from shardmill.errors import InputError
from shardmill.frames.batch import VECTOR_6
from shardmill.readers.frames.base import reader_of
from shardmill.readers.frames.keys import Keys
from shardmill.readers.frames.xyz import XyzReader
from shardmill.storage.inputs import shards, sources

LITERAL = Keys(energy="energy", forces="forces", stress="stress")
FORCES = [[1.0, 2, 3], [4, 5, 6]]
XYZ = "1\ncomment\nH 0 0 0\n"


def structure(energy):
    atoms = Atoms("CO", [[0, 0, 0], [0, 0, 1.1]], cell=[4, 5, 6], pbc=True, constraint=FixAtoms([0]))
    atoms.calc = SinglePointCalculator(atoms, energy=energy, forces=FORCES, stress=np.arange(6.0))
    return atoms


@pytest.fixture
def parse(cache):
    def parse(path, keys=LITERAL, skip=False):
        source = sources.open_binary(expand(str(path))[0], cache)
        assert reader_of(source) is not XyzReader
        reader, source = reader_of(source)(keys, skip).opened(source, "utf-8", cache)
        return reader.read(shards.Shard([shards.Piece(source, 0, source.size)]))

    return parse


@pytest.mark.parametrize("suffix", ["traj", "db", "json"])
def test_results_without_constraints(tmp_path, parse, suffix):
    ase.io.write(tmp_path / f"a.{suffix}", [structure(-1.0), structure(-2.0)])
    packed = tmp_path / f"run@1.{suffix}.gz"
    packed.write_bytes(gzipped((tmp_path / f"a.{suffix}").read_bytes()))
    parsed = parse(packed)
    assert (parsed.frames.energies.tolist(), parsed.frames.headers["line"].tolist()) == ([-1, -2], [0, 1])
    assert parsed.frames.forces.tolist() == FORCES * 2
    assert parsed.frames.headers["properties"]["stress"]["form"].tolist() == [VECTOR_6] * 2
    assert "energy" in parsed.piece_keys[0].header
    assert "forces" in parsed.piece_keys[0].columns


def test_keys_and_data_of_a_database_row(tmp_path, parse):
    database = ase.db.connect(tmp_path / "a.db")
    database.write(structure(0.0), REF_energy=7.5, config_type="gas", data={"REF_forces": -np.array(FORCES)})
    frames = parse(tmp_path / "a.db", Keys()).frames
    assert (frames.energies[0], frames.config_types[0], frames.forces[1, 2]) == (7.5, b"gas", -6)


def test_faults_name_the_frame(tmp_path, parse):
    ase.io.write(tmp_path / "a.traj", [structure(1.0), structure(np.nan), Atoms(), structure(2.0)])
    with pytest.raises(InputError, match=r"a\.traj, frame 2: energy holds NaN"):
        parse(tmp_path / "a.traj")
    parsed = parse(tmp_path / "a.traj", skip=True)
    assert (parsed.frames.energies.tolist(), parsed.dropped) == ([1, 2], [(1, "not_finite"), (2, "no_atoms")])


def test_a_poscar_whose_title_is_a_number(tmp_path, parse):
    (tmp_path / "POSCAR").write_text("12\n1.0\n4 0 0\n0 4 0\n0 0 4\nSi\n1\nDirect\n0 0 0.5\n")
    assert parse(tmp_path / "POSCAR").frames.positions.tolist() == [[0, 0, 2]]


@pytest.mark.parametrize("name", ["a.traj", "a.db", "OUTCAR", "a.unknown", "a"])
def test_an_unreadable_file(tmp_path, parse, name):
    (tmp_path / name).write_text("nothing of use\n" * 100)
    with pytest.raises(InputError, match=f"{name}: ASE") as raised:
        parse(tmp_path / name)
    assert "shardmill-" not in str(raised.value)


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.XYZ.gz", gzipped(b"junk")), ("a.txt", XYZ.encode("utf-16")), ("a", XYZ.replace("\n", "\r").encode())],
    ids=["name", "utf-16", "cr"],
)
def test_xyz_by_name_or_content(tmp_path, cache, name, content):
    (tmp_path / name).write_bytes(content)
    assert XyzReader is reader_of(sources.open_binary(expand(str(tmp_path / name))[0], cache))


def vasprun(steps):
    structure = (
        '<crystal><varray name="basis"><v>4 0 0</v><v>0 4 0</v><v>0 0 4</v></varray></crystal>'
        '<varray name="positions"><v>0 0 0</v></varray></structure>'
    )
    energy = '<energy><i name="e_fr_energy">-1</i><i name="e_0_energy">-1</i></energy>'
    forces = '<varray name="forces"><v>1 2 3</v></varray>'
    return (
        '<modeling><kpoints><varray name="kpointlist"><v>0 0 0</v></varray><varray name="weights"><v>1</v></varray>'
        '</kpoints><atominfo><array name="atoms"><set><rc><c>H</c></rc></set></array></atominfo>'
        f'<structure name="initialpos">{structure}\n'
        + f"<calculation><scstep>{energy}</scstep><structure>{structure}{forces}{energy}</calculation>\n" * steps
        + "</modeling>\n"
    )


def outcar(steps):
    # ASE ships this file for its own tests.
    text = (Path(ase.__file__).parent / "test/testdata/vasp/OUTCAR_example_1").read_text()
    start, stop = text.rindex("\n", 0, text.index("- Iteration")), text.index("General timing")
    return text[:start] + text[start:stop] * steps + text[stop:]


def espresso(steps):
    start = (
        "Program PWSCF\ncelldm(1)= 8.0\nnumber of atoms/cell = 1\nnumber of atomic types = 1\ncrystal axes:\n"
        "a(1) = ( 1 0 0 )\na(2) = ( 0 1 0 )\na(3) = ( 0 0 1 )\nsite n. atom positions (alat units)\n"
        "1 H tau( 1) = ( 0.0 0.0 0.0 )\n"
    )
    step = "Self-consistent Calculation\n!    total energy = -1.0 Ry\nForces acting on atoms\n\natom 1 force = 1 2 3\n"
    return start + "ATOMIC_POSITIONS (angstrom)\nH 0 0 1\n\n".join([step] * steps) + "JOB DONE.\n"


def xdatcar(steps):
    return "H\n1\n4 0 0\n0 4 0\n0 0 4\nH\n1\n" + "Direct configuration= 1\n0 0 0\n" * steps


def lammps(steps):
    box = "ITEM: BOX BOUNDS pp pp pp\n0 4\n0 4\n0 4\n"
    atoms = "ITEM: ATOMS id element x y z\n1 H 0 0 0\n2 O 0 0 1\n"
    return f"ITEM: TIMESTEP\n0\nITEM: NUMBER OF ATOMS\n2\n{box}{atoms}" * steps


def pdb(steps):
    atom = "ATOM      1    H MOL     1       0.000   0.000   0.000  1.00  0.00           H\n"
    return f"MODEL     1\n{atom}ENDMDL\n" * steps + "END\n"


def third(text, marker):
    return [found.start() for found in re.finditer(marker, text)][2]


def garbled(text, marker):
    return text[: third(text, marker)] + "\0" + text[third(text, marker) + 1 :]


def cut(text, marker):
    return text[: third(text, marker)]


@pytest.mark.parametrize(
    ("name", "make", "damage", "marker", "kept", "begun"),
    [
        ("vasprun.xml", vasprun, garbled, "<calculation>", 2, 4),
        ("vasprun.xml", vasprun, garbled, "1 2 3", 2, 4),
        ("vasprun.xml", vasprun, cut, "<v>1 2 3", 2, 3),
        ("OUTCAR", outcar, garbled, "FREE ENERGIE", 3, 4),
        ("OUTCAR", outcar, cut, "FREE ENERGIE", 2, 3),
        ("a.pwo", espresso, garbled, "ATOMIC_POSITIONS", 3, 4),
        ("a.pwo", espresso, cut, "!    total", 2, 3),
        ("XDATCAR", xdatcar, garbled, "Direct", 2, 4),
        ("a.lammpstrj", lammps, garbled, "ITEM: TIMESTEP", 3, 4),
        ("a.lammpstrj", lammps, garbled, "ITEM: ATOMS", 3, 4),
        ("a.lammpstrj", lammps, cut, "1 H", 2, 3),
        ("a.lammpstrj", lammps, cut, "2 O", 2, 3),
        ("a.pdb", pdb, garbled, "ENDMDL", 2, 4),
        ("a.pdb", pdb, cut, "ENDMDL", 2, 3),
    ],
)
def test_frames_that_ase_passes_over_are_an_error_or_counted(tmp_path, parse, name, make, damage, marker, kept, begun):
    (tmp_path / name).write_text(make(4))
    assert len(parse(tmp_path / name).frames) == 4
    (tmp_path / name).write_text(damage(make(4), marker))
    with pytest.raises(InputError, match=f"{name}: .* only {kept} of its {begun} frames"):
        parse(tmp_path / name)
    parsed = parse(tmp_path / name, skip=True)
    assert (len(parsed.frames), [reason for _, reason in parsed.dropped]) == (kept, ["cut_short"] * (begun - kept))


@pytest.mark.parametrize("suffix", ["traj", "db", "json"])
def test_half_a_trajectory_or_database_is_an_error(tmp_path, parse, suffix):
    path = tmp_path / f"a.{suffix}"
    ase.io.write(path, [structure(-1.0)] * 20)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(InputError, match="ASE cannot read it"):
        parse(path)
