"""The kernels against their twin, and the twin against ASE's reading of whole files."""

import random
import re
import struct
from decimal import Context, Decimal

import ase.io
import numpy as np
import pytest
from ase.io.extxyz import key_val_str_to_dict

from shardmill.readers.frames.xyz.header import split_header

REAL_FILES = {
    "3bpa_train_300K": {"energy": "energy", "forces": "forces", "dipole": "dihedrals"},
    "carbon_100": {"energy": "energy", "forces": "force", "virials": "virial"},
    "eth_meth": {"energy": "energy", "forces": "forces"},
    "janus_mlip_train": {"energy": "dft_energy", "forces": "dft_forces", "stress": "dft_stress"},
    "qm9_100": {"energy": "U0"},
    "solvent_xtb_train_200": {"energy": "energy_xtb", "forces": "forces_xtb", "charges": "molID"},
}
REMARKS = ["a=1", 'b="x y"', "word", "s=C(=O)[O-]", 'j="_JSON {\\"k\\": [1]}"', "u=é", "v='水 x'", "ref_ENERGY=4"]
ODD = ['"q k"=1', "e=", 'e=""', "=", "a = b", "n=\u00a0b", "x=[[1, 2], [3, 4]]", "it's", "\\", "head=a\\ b", "\x1c"]
SPLICES = [*" \t\r\n\n\"'[]{}\\=,:.+-0123456789eEdDTFH_\0\x1f\x85é\u2003", "nan", "VEC1 1 0 0\n", "\n1\n", "9" * 20]


@pytest.mark.parametrize(("name", "keys"), REAL_FILES.items())
def test_real_files(read, shared_data, name, keys):
    path = shared_data / "xyz" / f"{name}.xyz"
    frames, images = read.frames(path.read_bytes(), sizes=[50_000], **keys), ase.io.read(path, ":")
    assert read.twin_frames == 0
    assert frames.positions.tobytes() == np.concatenate([atoms.positions for atoms in images]).tobytes()
    assert frames.numbers.tolist() == [number for atoms in images for number in atoms.numbers]
    for index, (atoms, header) in enumerate(zip(images, frames.headers, strict=True)):
        assert (header["cell"].tolist(), header["pbc"].tolist()) == (atoms.cell.tolist(), atoms.pbc.tolist())
        assert frames.config_types[index].decode() == atoms.info.get("config_type", "Default")
        known = atoms.info | atoms.arrays | getattr(atoms.calc, "results", {})
        for role, key in keys.items():
            assert frames.has(role)[index] == (key in known)
            expected = np.ravel(known.get(key, []))
            stored = header["properties"][role]["values"]
            if role in ("forces", "charges"):
                stored = getattr(frames, role)[frames.offsets[index] :].ravel()
            assert np.array_equal(stored[: expected.size], expected)


def number(rng):
    value = rng.gauss(0, 10) * 10 ** rng.choice([0, 0, 0, -9, 7])
    return rng.choice([repr(value), f"{value:.8f}", f"{value:.18E}", f"{value:+.5e}".replace("e", "D"), "-0", "12"])


def numbers(rng, count):
    whole = rng.random() < 0.2
    words = [str(rng.randint(-9, 9)) if whole else repr(rng.gauss(0, 1)) for _ in range(count)]
    if rng.random() < 0.3:
        rows = [f"[{', '.join(words[at : at + 3])}]" for at in (0, 3, 6)]
        return f'"_JSON [{", ".join(rows if count == 9 and rng.random() < 0.7 else words)}]"'
    return rng.choice(['"%s"', "'%s'", "[%s]", "{ %s }"]) % rng.choice([" ", ", ", "\t"]).join(words)


def random_frame(rng, atoms, remarks=REMARKS):
    columns = {"pos:R:3": lambda: " ".join(number(rng) for _ in range(3))}
    columns |= rng.choice(
        [{"species:S:1": lambda: rng.choice(["H", "FE", "og"])}, {"Z:I:1": lambda: str(rng.randint(1, 99))}]
    )
    charge = {"REF_charges:I:1": lambda: rng.choice(["-0", "3", "-12"])}
    for extra in ({"REF_forces:R:3": columns["pos:R:3"]}, charge, {"move_mask:L:2": lambda: "T F"}):
        columns |= extra if rng.random() < 0.6 else {}
    order = np.roll(list(columns), rng.randrange(len(columns))).tolist()
    optional = [
        f'Lattice="4 0 0 {rng.random()} 5 0 1 1 6" ' + rng.choice(["", 'pbc="T F T"', "pbc=F"]),
        *(f"{key}={number(rng)}" for key in ("REF_energy", "config_weight", "config_forces_weight", "total_spin")),
        *(f"{key}={numbers(rng, rng.choice([6, 9]))}" for key in ("stress", "virial", "REF_stress", "REF_virials")),
        *(f"{key}={numbers(rng, 3)}" for key in ("dipole", "config_dipole_weight")),
        f"polarizability={numbers(rng, 9)}",
        f"config_type={'t' * rng.randint(1, 40)}",
        "Head='a b'",
        *remarks,
    ]
    pairs = [f"Properties={':'.join(order)}", *rng.sample(optional, rng.randint(0, 12))]
    lines = [rng.choice([" ", "\t", "   "]).join(columns[name]() for name in order) for _ in range(atoms)]
    header = " ".join(rng.sample(pairs, len(pairs)))
    return rng.choice(["\n", "\r\n"]).join([str(atoms), header, *lines, *[""] * rng.randint(1, 2)])


def random_keys(rng):
    return rng.choice([{}, {"stress": "stress", "virials": "virial"}])


@pytest.mark.parametrize("seed", range(4))
def test_ordinary_frames_need_no_twin(read, seed):
    rng = random.Random(seed)
    counts = [*(rng.randint(1, 9) for _ in range(300)), [1, 100, 2000, 20_000][seed]]
    text = "".join(random_frame(rng, count) for count in counts)
    assert read.frames(text, sizes=[5000], **random_keys(rng)).headers["atoms"].tolist() == counts
    assert read.twin_frames == 0


def test_more_frames_and_layouts_than_a_batch_holds(read):
    text = "".join(f"1\nProperties=Z:I:1:pos:R:3:c{n % 130}:R:1 head=h{n}\n1 0 0 {n} 0\n" for n in range(4200))
    assert read.frames(text).positions[:, 2].tolist() == list(range(4200))
    assert 0 < read.twin_frames < 100


def test_odd_headers(read):
    rng = random.Random(0)
    text = "".join(random_frame(rng, 1, REMARKS + ODD) for _ in range(1500))
    assert len(read(text, skip=True)[0]) > 500
    assert 0 < read.twin_frames < 1500


def test_headers_that_swallow_nothing_are_split_as_ase_splits_them():
    rng = random.Random(0)
    for _ in range(5000):
        line = "k=" + "".join(rng.choices("xyz  ==\"'{}]\\", k=rng.randint(1, 14)))
        if re.search(r"""[="'{\\].*\s.*=|(""|''|{})\s""", line[2:]) or re.match(r"k=\s.*=", line):
            continue
        expected = {key: value for key, value in key_val_str_to_dict(line).items() if key}
        pairs = dict(split_header(line))
        assert pairs.keys() <= expected.keys(), line
        assert all(pairs[key] == value for key, value in expected.items() if isinstance(value, str)), line


def test_hard_floats_are_those_of_python(read):
    rng, wide = random.Random(0), Context(prec=1200)
    words = ["9007199254740993", "1e23", "5e-324", "2.2250738585072011e-308", "1.7976931348623157e308", "-0.0", "0e999"]
    words += [".5", "5.", "0." + "0" * 400 + "1", "1" + "0" * 300, "1e-00000001", "0.5000000000000000000000"]
    while len(words) < 9000:
        value = rng.choice([rng.gauss(0, 100), struct.unpack("d", rng.randbytes(8))[0]])
        if abs(value) < 1e308:
            half_way = wide.divide(wide.add(Decimal(value), Decimal(np.nextafter(value, np.inf))), 2)
            words += [repr(value), f"{value:.{rng.randint(0, 25)}e}", f"{half_way:.{rng.randint(15, 21)}e}"]
    frames = read.frames("".join(f"1\nREF_energy={word}\nH 0 0 {word}\n" for word in words))
    assert frames.positions[:, 2].tobytes() == np.array([float(word) for word in words]).tobytes()
    assert read.twin_frames < len(words) / 5


def mutated(rng, text):
    for _ in range(rng.randint(0, 3)):
        at = rng.randrange(len(text))
        text = text[:at] + rng.choice(["", *SPLICES]) + text[at + rng.choice([0, 0, 1, 1, 1, 5]) :]
    return text


@pytest.mark.parametrize("seed", range(6))
def test_mutations_give_the_same_frames_or_the_same_error(read, seed):
    rng = random.Random(seed)
    texts = [mutated(rng, random_frame(rng, rng.randint(1, 2))) for _ in range(1000)]
    frames, dropped, *_ = read("".join(texts), skip=True, **random_keys(rng))
    assert min(len(frames), len(dropped)) > 100
    for at in range(0, 60, 3):
        text = "".join(texts[at : at + 3])
        read(text[: rng.randint(len(text) // 2, len(text))], skip=at % 2 == 0, sizes=[1, rng.randint(2, 900)])
