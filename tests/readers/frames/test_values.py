"""What is read from sound files. The `read` fixture holds the two engines equal in every case."""

import subprocess
import sys

import numpy as np
import pytest

from shardmill.frames.batch import ABSENT, INTEGER, MATRIX, PER_ATOM, SCALAR, VECTOR_3, VECTOR_6, VECTOR_9

CELL = 'Lattice="4 0 0 1 5 0 2 3 6"'
COLUMNS = "Properties=species:S:1:pos:R:3"
CLEAN = f"2\n{CELL} {COLUMNS}:REF_forces:R:3 REF_energy=-1.5\nFe 0 0 0.001 1 2 3\nO 1 1 1 4 5 6\n"
NINE, SIX = "1. 2 3 4 5 6 7 8 9", "1. 2 3 4 5 6"


def label(frames, name, group="properties"):
    stored = frames.headers[group][name][0]
    return stored["form"], np.trim_zeros(stored["values"], "b").tolist()


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.rstrip(),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(" ", "\t"),
        f"\n \n{CLEAN}\n\t\n",
        CLEAN.replace("2\n", "  +2  \n", 1),
        CLEAN.replace("0.001", "1.0D-03").replace("-1.5", "-15d-1"),
        CLEAN.replace("Lattice", "lattice").replace("REF_", "ref_").replace("Properties", "properties"),
        CLEAN.replace("Fe", "FE").replace("\nO", "\no").replace("pos", "Pos"),
        CLEAN.replace("species:S", "Z:I").replace("Fe", "26").replace("\nO", "\n8"),
        CLEAN.replace(CELL, "Lattice=[4, 0, 0, 1, 5, 0, 2, 3, 6]"),
        CLEAN.replace("=-1.5", " = -1.5"),
        CLEAN.replace("=-1.5", "=-1.5 ref_energy=7").replace(CELL, f"REF_ENERGY=8 {CELL}"),
        CLEAN.replace(CELL, f'{CELL} stress=high a="_JSON {{" b="\\" REF_energy=3" c=水'),
        CLEAN.replace(" 3\n", " 3 undeclared\n"),
        CLEAN.replace(":REF_f", ":move_mask:L:1:REF_f").replace("0.001", "0.001 F").replace("1 1 1", "1 1 1 T"),
    ],
)
def test_spellings_of_one_frame(read, text):
    frames = read.frames(text)
    assert frames.numbers.tolist() == [26, 8]
    assert frames.positions.tolist() == [[0, 0, 0.001], [1, 1, 1]]
    assert frames.forces.tolist() == [[1, 2, 3], [4, 5, 6]]
    assert label(frames, "energy") == (SCALAR, [-1.5])
    assert frames.headers["cell"].tolist() == [[[4, 0, 0], [1, 5, 0], [2, 3, 6]]]
    assert frames.headers["pbc"].all()
    assert (frames.config_types[0], frames.heads[0], frames.headers["weight"][0]) == (b"Default", b"", 1)


@pytest.mark.parametrize(
    ("header", "keys", "name", "form", "values"),
    [
        ("energy=2.5", {"energy": "energy"}, "energy", SCALAR, [2.5]),
        ("Energy=2", {"energy": "energy"}, "energy", SCALAR + INTEGER, [2]),
        ("energy=1 free_energy=2.5", {"energy": "free_energy"}, "energy", SCALAR, [2.5]),
        ('stress="1 2 3 4 5 6 7 8 9"', {"stress": "stress"}, "stress", VECTOR_6, [1, 5, 9, 8, 7, 4]),
        (f"stress=[{SIX}]", {"stress": "stress"}, "stress", VECTOR_6, [1, 2, 3, 4, 5, 6]),
        (f"virial='{NINE}'", {"virials": "virial"}, "virials", MATRIX, [1, 4, 7, 2, 5, 8, 3, 6, 9]),
        (f"virial={{{SIX}}}", {"virials": "virial"}, "virials", VECTOR_6, [1, 2, 3, 4, 5, 6]),
        (f'REF_stress="{NINE}"', {}, "stress", VECTOR_9, [*range(1, 10)]),
        ('REF_virials="_JSON [[1, 2, 3], [4, 5, 6], [7, 8, 9]]"', {}, "virials", MATRIX + INTEGER, [*range(1, 10)]),
        ('dipole="1 2 3"', {}, "dipole", VECTOR_3, [1, 2, 3]),
        ('mu="_JSON [1, 2.5, 3]"', {"dipole": "mu"}, "dipole", VECTOR_3, [1, 2.5, 3]),
        (f'polarizability="{NINE}"', {}, "polarizability", VECTOR_9, [*range(1, 10)]),
        ("total_charge=-1", {}, "total_charge", SCALAR + INTEGER, [-1]),
        ("total_spin=2.0", {}, "total_spin", SCALAR, [2]),
    ],
)
def test_header_labels(read, header, keys, name, form, values):
    frames = read.frames(f"1\n{header}\nH 0 0 0\n1\n\nH 0 0 0\n", **keys)
    assert label(frames, name) == (form, values)
    assert frames.has(name).tolist() == [True, False]
    assert frames.headers["weights"][name]["values"][:, 0].tolist() == [1, 0]
    assert read.twin_frames == 0


def test_nested_brackets(read):
    frames = read.frames("1\nREF_stress=[[1., 2, 3], [4, 5, 6], [7, 8, 9]] REF_energy=2.\nH 0 0 0\n")
    assert (label(frames, "stress"), label(frames, "energy")) == ((VECTOR_9, [*range(1, 10)]), (SCALAR, [2]))


@pytest.mark.parametrize(
    ("column", "key", "form"),
    [("charge:R", "charges", PER_ATOM), ("charges:I", "charges", PER_ATOM), ("q:I", "q", PER_ATOM + INTEGER)],
)
def test_charges(read, column, key, form):
    frames = read.frames(f"1\n{COLUMNS}:{column}:1\nH 0 0 0 -2\n", charges=key)
    assert (frames.charges.tolist(), label(frames, "charges")[0]) == ([-2], form)


def test_literal_forces_on_fixed_atoms(read):
    frames = read.frames(f"1\n{COLUMNS}:move_mask:L:1:forces:R:3\nH 0 0 0 F 1 2 3\n1\n\nH 0 0 0\n", forces="forces")
    assert frames.forces.tolist() == [[1, 2, 3], [0, 0, 0]]
    assert frames.headers["properties"]["forces"]["form"].tolist() == [PER_ATOM, ABSENT]
    assert frames.headers["weights"]["forces"]["values"][:, 0].tolist() == [1, 0]


def test_weights_and_names(read):
    frames = read.frames(
        '1\nconfig_weight=3 REF_energy=1 config_energy_weight=2 config_forces_weight=5 dipole="1 1 1" '
        'config_dipole_weight="1 2 .5" config_type="bulk é" head=pbe\nH 0 0 0\n1\nconfig_type=007\nH 0 0 0\n'
    )
    assert frames.headers["weight"].tolist() == [3, 1]
    assert label(frames, "energy", "weights") == (SCALAR + INTEGER, [2])
    assert label(frames, "forces", "weights") == (SCALAR, [])
    assert label(frames, "dipole", "weights") == (VECTOR_3, [1, 2, 0.5])
    assert frames.headers["weights"]["head"]["values"].tolist() == [[1], [1]]
    assert (frames.config_types.tolist(), frames.heads.tolist()) == (["bulk é".encode(), b"007"], [b"pbe", b""])


@pytest.mark.parametrize(
    ("header", "after", "pbc"),
    [
        ("lattice=fcc", "", [0, 0, 0]),
        (f"{CELL} pbc=F", "", [0, 0, 0]),
        (f"{CELL} PBC=[True, false, T]", "", [1, 0, 1]),
        ('Lattice="4 0 0 1 5 0 0 0 0" pbc="1 1 0"', "", [1, 1, 0]),
        ("", "VEC1 4 0 0\nVEC2 1 5 0\n", [1, 1, 0]),
    ],
)
def test_periodicity(read, header, after, pbc):
    frames = read.frames(f"1\n{header} REF_energy=3\nH 0 0 0\n{after}")
    assert (frames.headers["pbc"].tolist(), frames.energies[0]) == ([pbc], 3)
    assert frames.headers["cell"][0, 1].tolist() == ([0, 0, 0] if "fcc" in header else [1, 5, 0])


def test_plain_comments_at_every_shard_size(read):
    text = "1\n2\nH 0 0 1\n\n\n1\n\nHe 0 0 2\n2\n1\n3 0 0 3\n4 0 0 4\n1\nit's a stress test\nB 0 0 5"
    frames = read.frames(text, sizes=range(1, len(text)))
    assert frames.numbers.tolist() == frames.positions[:, 2].tolist() == [1, 2, 3, 4, 5]
    assert frames.headers["line"].tolist() == [0, 5, 8, 12]


def test_keys_are_listed_as_spelt_and_bounded(read):
    assert read(f"1\nremark Energy=1\nH 0 0 0\n1\n{COLUMNS}:F:R:1\nH 0 0 0 0\n")[2:] == (
        ["Energy", "Properties"],
        ["species", "pos", "F"],
    )
    assert read("".join(f"1\nk{n}=1\nH 0 0 0\n" for n in range(600)))[2] == [f"k{n}" for n in range(256)]


def test_heavy_libraries_load_only_when_needed(tmp_path):
    (tmp_path / "a.xyz").write_text(CLEAN)
    script = """
import sys
from shardmill.readers.frames.xyz import XyzReader
from shardmill.storage.inputs import finding, shards, sources
assert not {"numba", "ase.io"} & set(sys.modules)
[shard] = shards.cut([sources.open_text("utf-8", None, *finding.expansion_of("a.xyz", lambda url: False).files)], 1000)
assert len(XyzReader().read(shard).frames) == 1
assert not {"numba", "torch", "mace"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
