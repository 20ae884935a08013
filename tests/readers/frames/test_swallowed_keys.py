"""No odd value in a header takes the pairs after it along. The `read` fixture holds the two engines equal."""

import io
import random

import ase.io
import pytest
from ase import Atoms

SLAB = 'Lattice="6 0 0 0 6 0 0 0 6" pbc="T T F" REF_energy=-2.5'
ODD = ["a=", 'a=""', "a=''", "a={}", "a=[]", "a=YWI==", "a= b=", "a=2'-deoxy", "a='tis", 'a=5"', 'a="open', "a=[1"]
ODD += ["a={x", "it's", "a=C:\\runs\\", 'a="C:\\my runs\\"', '""', 'a="x pbc=T"']


@pytest.mark.parametrize("odd", ODD)
@pytest.mark.parametrize("last", ["", "z=3'-end", "z='x y'"])
def test_the_pairs_after_an_odd_value_are_read(read, odd, last):
    frames = read.frames(f"1\n{odd} {SLAB} {last}\nH 0 0 0\n")
    header = frames.headers[0]
    assert (header["cell"][2, 2], header["pbc"].tolist(), frames.energies[0]) == (6, [True, True, False], -2.5)


def test_whatever_text_ase_writes_leaves_the_other_pairs_whole(read):
    rng, stream = random.Random(0), io.StringIO()
    for _ in range(400):
        text = "".join(rng.choices("ab2 ='\"[]{}", k=rng.randint(0, 5)))
        slab = Atoms("H", cell=[6, 6, 6], pbc=[True, True, False], info={"note": text, "REF_energy": -2.5})
        ase.io.write(stream, slab, format="extxyz")
    frames = read.frames(stream.getvalue())
    assert (frames.energies.tolist(), frames.headers["pbc"].tolist()) == ([-2.5] * 400, [[True, True, False]] * 400)


def test_spaces_round_the_equals_sign_still_join_key_and_value(read):
    frames = read.frames("1\nREF_energy = -1 config_type= bulk head= a=1\nH 0 0 0\n")
    assert (frames.energies[0], frames.config_types[0], frames.heads[0]) == (-1, b"bulk", b"")


def test_the_search_for_closing_quotes_is_bounded(read):
    assert "100 unmatched quotes" in read(f"1\n{'a=x[ ' * 150_000}\nH 0 0 0\n")
