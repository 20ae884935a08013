"""The tuned extxyz writer against its twin, as ASE reads them."""

from dataclasses import replace

import ase.io
import numpy as np

from helpers.random_frames import random_frames, with_further_labels
from helpers.rounds import rounds
from shardmill.formats.frames import ase_keys
from shardmill.formats.frames.extxyz import XyzFile
from shardmill.frames.batch import SCALAR

PIECES = [*"\"'\\{}[]=,%_-+. \t\n\r\x85\u2028eETFa1é水", "_JSON ", "nan", "inf", "True", "pbc=", "1e5"]


def floats(rng, shape):
    """Any finite bits, whole numbers, and the powers of ten at which a writer turns to exponents."""
    any_bits = np.nan_to_num(rng.integers(0, 2**64, shape, np.uint64).view(float))
    choices = [any_bits, rng.normal(0, 3, shape).round(), 10.0 ** rng.integers(-9, 25, shape), rng.normal(size=shape)]
    return np.choose(rng.integers(len(choices), size=shape), choices)


def texts(rng, count):
    return np.array(["".join(rng.choice(PIECES, rng.integers(1, 5))).encode() for _ in range(count)])


def bits(value):
    return value if isinstance(value, str) else (np.asarray(value).dtype, np.shape(value), np.asarray(value).tobytes())


def contents(atoms):
    found = atoms.info | atoms.arrays | getattr(atoms.calc, "results", {}) | {"cell": atoms.cell[:], "pbc": atoms.pbc}
    return {key: bits(value) for key, value in found.items()}


@rounds(8)
def test_ase_reads_the_same_bits_from_both_writers(tmp_path, monkeypatch, seed):
    rng, count = np.random.default_rng(seed), 30
    frames = with_further_labels(seed, random_frames(seed, rng.integers(1, 7, count)))
    frames = replace(
        frames, positions=floats(rng, frames.positions.shape), config_types=texts(rng, count), heads=texts(rng, count)
    )
    cells, energy = frames.headers["cell"], frames.headers["properties"]["energy"]
    cells[:] = np.where(rng.random((count, 1, 1)) < 0.7, floats(rng, cells.shape), 0)
    energy["form"], energy["values"] = SCALAR, floats(rng, (count, 1))
    monkeypatch.setattr(ase_keys, "_ATOMS_PER_CHUNK", int(rng.integers(1, 200)))

    for engine in "auto", "reference":
        XyzFile.write(tmp_path / f"{engine}.xyz", [frames], len(frames), engine)
    tuned, plain = (ase.io.read(tmp_path / f"{engine}.xyz", ":") for engine in ("auto", "reference"))
    assert list(map(contents, tuned)) == list(map(contents, plain))
    assert bits(np.concatenate([atoms.positions for atoms in tuned])) == bits(frames.positions)
    assert bits([atoms.cell[:] for atoms in tuned]) == bits(cells)
    assert bits([atoms.info["REF_energy"] for atoms in tuned]) == bits(frames.energies)
    for key, column in {"config_type": frames.config_types, "head": frames.heads}.items():
        assert [atoms.info[key].encode() for atoms in tuned] == column.tolist()
