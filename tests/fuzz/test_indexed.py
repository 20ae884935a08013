"""The .idx reader on mutated files, against `struct`."""

import io
import random
import struct
from contextlib import suppress
from itertools import accumulate

import numpy as np

from helpers.rounds import rounds
from helpers.support import items_of
from shardmill.errors import InputError
from shardmill.formats import indexed

LETTERS = {1: "B", 2: "b", 3: "h", 4: "i", 5: "q", 8: "H", 9: "I", 10: "Q"}
EXTREMES = [0, 1, 2, 8, 2**31 - 1, 2**31, 2**32, 2**61, 2**63 - 1, 2**63, 2**64 - 1]


def plain_items(index, data):
    """None unless the two files are whole."""
    with suppress(struct.error, KeyError):
        magic, version, code, count = struct.unpack_from("<9sQBQ", index)
        letter, body = LETTERS[code], index[26:]
        if len(body) != 12 * count:
            (documents,), body = struct.unpack_from("<Q", body), body[8:]
            if len(body) - 12 * count - 8 * documents not in (0, count):
                return None
            ends = list(struct.unpack_from(f"<{documents}q", body, 12 * count))
            if ends != sorted(ends) or ends[:1] + ends[-1:] != [0, count]:
                return None
        sizes, offsets = struct.unpack_from(f"<{count}i", body), struct.unpack_from(f"<{count}q", body, 4 * count)
        edges = list(accumulate((size * struct.calcsize(letter) for size in sizes), initial=0))
        if (magic, version, edges) == (b"MMIDIDX\0\0", 1, [*offsets, len(data)]):
            spans = zip(sizes, offsets, strict=True)
            return [list(struct.unpack_from(f"<{size}{letter}", data, offset)) for size, offset in spans]
    return None


def mutated(rng, data):
    at = rng.choice([17, 18, 26, *rng.choices(range(len(data) + 1), k=4)])
    new = rng.choice([b"", rng.randbytes(1), rng.choice(EXTREMES).to_bytes(8, "little")[: rng.choice([1, 4, 8])]])
    return data[:at] + new + data[at + rng.choice([len(new)] * 6 + [0, 8, len(data)]) :]


@rounds(10)
def test_a_mutated_file_is_read_as_it_stands_or_refused(tmp_path, monkeypatch, seed):
    rng = random.Random(seed)
    monkeypatch.setattr(indexed, "_ITEMS_PER_STEP", rng.choice([1, 3, 1000]))
    for _ in range(100):
        sizes, dtype = np.array(rng.choices([0, 1, 5], k=rng.choice([0, 1, 7])), int), rng.choice(["<u2", "<i4"])
        stream, data = io.BytesIO(), rng.randbytes(sizes.sum() * np.dtype(dtype).itemsize)
        indexed.write_index(stream, [sizes], len(sizes), rng.choice(["fairseq", "megatron"]), dtype)
        index = stream.getvalue()
        for _ in range(rng.randrange(3)):
            index, data = (mutated(rng, index), data) if rng.random() < 0.9 else (index, mutated(rng, data))
        (tmp_path / "x.idx").write_bytes(index)
        (tmp_path / "x.bin").write_bytes(data)
        try:
            found = items_of(tmp_path / "x")
        except InputError:
            found = None
        assert found == plain_items(index, data), index
        # A loader reads without checking first.
        with suppress(InputError):
            file = indexed.IndexedFile(tmp_path / "x")
            assert [len(file[item]) for item in range(len(file))] == file.sizes().tolist()
