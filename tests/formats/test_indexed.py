import pickle
import random

import numpy as np
import pytest

from helpers.support import items_of
from shardmill.errors import InputError
from shardmill.formats.fairseq_dictionary import for_vocabulary
from shardmill.formats.indexed import IndexedFile, dtype_for, write_index

ITEMS = [[1, 2, 3], [], [4], [5, 6]]


def write(prefix, flavour, dtype="<u2"):
    np.array([token for item in ITEMS for token in item], dtype).tofile(f"{prefix}.bin")
    with open(f"{prefix}.idx", "wb") as stream:
        write_index(stream, [np.array([3, 0]), np.array([], int), np.array([1, 2])], 4, flavour, dtype)


@pytest.mark.parametrize("flavour", ["fairseq", "megatron"])
@pytest.mark.parametrize("dtype", ["<u2", "<i4", "<u4"])
def test_round_trip(tmp_path, flavour, dtype):
    write(tmp_path / "x", flavour, dtype)
    assert items_of(tmp_path / "x") == ITEMS
    assert pickle.loads(pickle.dumps(IndexedFile(tmp_path / "x"))).flavour == flavour


def test_the_dtype_changes_at_65500():
    assert [dtype_for(65_499), dtype_for(65_500), dtype_for(65_500, unsigned=True)] == ["<u2", "<i4", "<u4"]


@pytest.mark.parametrize("flavour", ["fairseq", "megatron"])
def test_a_damaged_index_is_an_error_and_never_other_items(tmp_path, flavour):
    write(tmp_path / "x", flavour)
    whole, rng, refused = (tmp_path / "x.idx").read_bytes(), random.Random(0), 0
    for _ in range(400):
        data = bytearray(whole[: rng.choice([len(whole), len(whole), rng.randrange(len(whole))])])
        if len(data) == len(whole):
            data[rng.randrange(len(data))] ^= 1 << rng.randrange(8)
        (tmp_path / "x.idx").write_bytes(data)
        try:
            assert items_of(tmp_path / "x") == ITEMS
        except InputError:
            refused += 1
    assert refused > 350


def test_tokens_that_fairseq_cannot_hold_get_stand_ins():
    tokens = ["a", "b", "c", "d", "ok", "two words", None, "<unk>", "<token_5>"]
    assert for_vocabulary(tokens).decode().split()[::2] == ["ok", "<token_5>_", "<token_6>", "<token_7>", "<token_5>"]


@pytest.mark.parametrize("flavour", ["fairseq", "megatron"])
def test_offsets_past_two_and_four_gigabytes(tmp_path, flavour):
    runs = [np.array([2**30, 2**30, 3], np.int32), np.array([2**29, 2], np.int32)]
    with (tmp_path / "x.idx").open("wb") as stream:
        write_index(stream, runs, 5, flavour, "<u2")
    offsets = [0, 2**31, 2**32, 2**32 + 6, 2**32 + 6 + 2**30]
    header = 34 if flavour == "megatron" else 26
    assert np.fromfile(tmp_path / "x.idx", "<i8", 5, offset=header + 4 * 5).tolist() == offsets
    # A sparse file: only the two short items take any space.
    with (tmp_path / "x.bin").open("wb") as stream:
        for offset, ids in ((offsets[2], [1, 2, 3]), (offsets[4], [4, 5])):
            stream.seek(offset)
            stream.write(np.array(ids, "<u2").tobytes())
    file = IndexedFile(tmp_path / "x")
    file.check()
    assert [file[2].tolist(), file[4].tolist()] == [[1, 2, 3], [4, 5]]
