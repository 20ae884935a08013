"""extxyz and aselmdb hold what HDF5 holds, bit for bit."""

from dataclasses import replace

import ase.db
import ase.io
import numpy as np
import pytest

from helpers.random_frames import random_frames, with_further_labels
from shardmill.errors import InputError
from shardmill.formats.frames import ase_keys, aselmdb
from shardmill.formats.frames.aselmdb import LmdbFile
from shardmill.formats.frames.extxyz import XyzFile
from shardmill.formats.mace_hdf5 import ShardFile
from shardmill.storage import files

WRITERS = {
    "tuned.xyz": (lambda path, chunks: XyzFile.write(path, chunks, 0, "auto"), XyzFile),
    "plain.xyz": (lambda path, chunks: XyzFile.write(path, chunks, 0, "reference"), XyzFile),
    "rows.aselmdb": (lambda path, chunks: LmdbFile.write(path, chunks, 0, "auto"), LmdbFile),
}
AWKWARD = ["12", "T", "nan", "1 2", "a b", 'say "x"', "back\\slash", "a=b", "two\nlines", "_JSON 1", " ", "[x", "5%b"]


def bits(frame):
    def of(name, value):
        if value is None or isinstance(value, str):
            return value if value != "None" else None
        array = np.asarray(value, float)
        if name in ("stress", "virials") and array.size > 1:
            array = (array[[0, 5, 4, 5, 1, 3, 4, 3, 2]] if array.size == 6 else array).reshape(3, 3)
        return array.shape, array.tobytes()

    # HDF5 cannot tell the text "None" from an absent value, and nothing uses the weight of a head.
    found = {name: bits(value) if isinstance(value, dict) else of(name, value) for name, value in frame.items()}
    found.get("property_weights", {}).pop("head", None)
    return found


@pytest.mark.parametrize("name", WRITERS)
def test_every_form_reads_back_as_from_hdf5(tmp_path, name):
    write, reader = WRITERS[name]
    frames = with_further_labels(1, random_frames(1, np.random.default_rng(1).integers(1, 6, 60)))
    frames.headers["cell"][::7] = 0
    frames.headers["weight"][::3] = 1
    ShardFile.write(tmp_path / "a.h5", [frames], len(frames), "auto")
    write(tmp_path / name, [frames])
    assert list(map(bits, reader(str(tmp_path / name)))) == list(map(bits, ShardFile(str(tmp_path / "a.h5"))))


@pytest.mark.parametrize("name", WRITERS)
def test_ase_reads_any_float_and_any_text_back(tmp_path, name):
    frames = random_frames(2, [40] * len(AWKWARD), labels=["energy"])
    floats = np.random.default_rng(2).integers(0, 2**64, frames.positions.shape, np.uint64).view(float)
    floats[~np.isfinite(floats)] = 0
    floats[:2] = [[-0.0, 5e-324, 1e16], [1e-5, 1.7976931348623157e308, 0.1 + 0.2]]
    frames = replace(frames, positions=floats, config_types=np.array([text.encode() for text in AWKWARD]))
    WRITERS[name][0](tmp_path / name, [frames])
    read = ase.io.read(tmp_path / name, ":")
    assert np.concatenate([atoms.positions for atoms in read]).tobytes() == floats.tobytes()
    if name.endswith(".aselmdb"):
        with ase.db.connect(tmp_path / name, readonly=True) as database:
            assert [row.config_type for row in database.select()] == AWKWARD
    else:
        assert [atoms.info["config_type"] for atoms in read] == AWKWARD


@pytest.mark.parametrize("name", WRITERS)
def test_the_bytes_do_not_depend_on_the_chunks(tmp_path, name, monkeypatch):
    frames, write = with_further_labels(3, random_frames(3, [3, 90, 1] * 20)), WRITERS[name][0]
    monkeypatch.setattr(aselmdb, "_ROWS_PER_TRANSACTION", 16)
    write(tmp_path / "whole", [frames])
    monkeypatch.setattr(ase_keys, "_ATOMS_PER_CHUNK", 50)
    write(tmp_path / "parts", map(frames.take, np.split(np.arange(60), [1, 1, 25])))
    assert (tmp_path / "parts").read_bytes() == (tmp_path / "whole").read_bytes()


def test_ase_can_select_from_and_add_to_a_database(tmp_path):
    frames = random_frames(4, [2] * 30)
    LmdbFile.write(tmp_path / "a.aselmdb", [frames], len(frames), "auto")
    with ase.db.connect(tmp_path / "a.aselmdb") as database:
        assert database.count("config_type=bulk") == (frames.config_types == b"bulk").sum() > 0
        assert database.write(ase.Atoms("H")) == 31


@pytest.mark.parametrize("name", ["tuned.xyz", "rows.aselmdb"])
def test_a_remote_file_reads_and_a_damaged_one_is_named(tmp_path, name, monkeypatch):
    write, reader = WRITERS[name]
    write(tmp_path / name, [random_frames(5, [30] * 20)])
    content, url = (tmp_path / name).read_bytes(), f"memory://{tmp_path.name}/{name}"
    expected = list(map(bits, reader(str(tmp_path / name))))
    monkeypatch.setattr(files, "STREAM_BLOCK", 997)
    files.write_bytes(url, content)
    assert list(map(bits, reader(url))) == expected
    for damaged in content[: len(content) // 2], b"x" * 20 + content[20:], b"":
        files.write_bytes(url, damaged)
        with pytest.raises(InputError, match=f"{name}: not a readable"):
            reader(url).check()
