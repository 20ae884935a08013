"""Mutated xyz through both readers, and whatever they accept through both HDF5 writers."""

import random
import re
from dataclasses import replace
from itertools import pairwise

import numpy as np

from helpers.mace import exactly, frames_in
from helpers.random_frames import random_frames
from helpers.rounds import rounds
from readers.frames.test_engines import ODD, REMARKS, mutated, random_frame, random_keys
from shardmill.formats.mace_hdf5 import ShardFile, direct
from shardmill.readers.frames.builder import MAX_NAME_BYTES

WORDS = [
    *["0", "-1", "+1", "007", "1_0", "1.", ".", "-", "1e", "1e400", "1e-400", "0x10", "٣", "inf", "-nan", "1,5"],
    *[str(number) for bits in (8, 31, 32, 53, 63, 64) for number in (2**bits - 1, 2**bits + 1, -(2**bits))],
    *["T", "F", "True", "false", "None", "X", "Xx", "R", "I", "S", "L", "pos", "Z", "species", "pbc", "Lattice"],
    *["", '""', "[]", "[[]]", "_JSON", "a\0b", "\0", "é" * 300, "9" * 400],
]


def with_other_words(rng, text):
    """Whole words and lines change, which reaches further into a reader than a changed byte does."""
    parts = re.split(r"([\s=:\"',\[\]]+)", text)
    for _ in range(rng.randint(1, 2)):
        parts[rng.randrange(0, len(parts), 2)] = rng.choice(WORDS if rng.random() < 0.7 else parts[::2])
    lines = "".join(parts).split("\n")
    if rng.random() < 0.1:
        at = rng.randrange(len(lines))
        lines[at : at + 1] = [lines[at]] * rng.choice([0, 2])
    return "\n".join(lines)


def mutated_frames(rng, count):
    frames = (random_frame(rng, rng.randint(1, 3), rng.choice([REMARKS, REMARKS, ODD * 2])) for _ in range(count))
    return [rng.choice([mutated, with_other_words, with_other_words])(rng, frame) for frame in frames]


def assert_writers_agree(rng, folder, frames):
    edges, drop_last = sorted({0, rng.randrange(len(frames)), len(frames)}), rng.random() < 0.5
    for engine in ("auto", "reference"):
        (folder / engine).mkdir()
        chunks = (frames.take(np.arange(*span)) for span in pairwise(edges))
        ShardFile.write(folder / engine / "shard_0.h5", chunks, 2 + drop_last, engine)
    assert exactly(frames_in(folder / "auto")) == exactly(frames_in(folder / "reference"))


@rounds(4)
def test_both_readers_give_the_same_frames_or_the_same_error(read, seed):
    rng = random.Random(seed)
    texts = mutated_frames(rng, 300)
    assert len(read.frames("".join(texts), skip=True, **random_keys(rng))) > 20
    for text in texts[:15]:
        # The kernels' buffer ends where this frame is cut.
        read(text[: rng.randint(len(text) * 3 // 4, len(text))] + rng.choice(["1", " x"]), sizes=[rng.randint(1, 300)])


@rounds(2)
def test_what_is_read_can_be_written(read, tmp_path, seed):
    rng = random.Random(seed)
    texts = mutated_frames(rng, 30)
    texts += [f'1\n{rng.choice(["head", "config_type"])}="{word}"\nH 0 0 0\n' for word in rng.sample(WORDS, 8)]
    assert_writers_agree(rng, tmp_path, read.frames("".join(texts), skip=True))


@rounds(3)
def test_the_writers_agree_on_texts_of_any_length(tmp_path, monkeypatch, seed):
    rng = random.Random(seed)
    monkeypatch.setattr(direct, "BLOCK_FRAMES", rng.choice([1, 3, 100]))
    frames = random_frames(seed, rng.choices([1, 2, 7, 3000], [9, 9, 9, 1], k=rng.choice([1, 8, 9, 40])))
    lengths = [rng.choice([rng.randrange(20), rng.randrange(MAX_NAME_BYTES), MAX_NAME_BYTES]) for _ in frames.headers]
    texts = np.array([rng.randbytes(length).hex()[:length].encode() for length in lengths])
    assert_writers_agree(rng, tmp_path, replace(frames, config_types=texts))
