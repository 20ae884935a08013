import pytest

from shardmill.errors import InputError
from shardmill.readers.frames import xyz
from shardmill.readers.frames.xyz import frame_end

GOOD = "1\nREF_energy=1\nH 0 0 0\n"
FORCES = "Properties=species:S:1:pos:R:3:REF_forces"


def frame(header="", atom="H 0 0 0"):
    return f"1\n{header}\n{atom}\n"


FAULTS = [
    ("3\n\nH 0 0 0\n", "wrong_count", 4, "the count is 3, but the next frame begins after 1"),
    (frame() + "O 1 1 1\n", "wrong_count", 7, "goes on with 'O 1 1 1'"),
    ("0\n\n", "no_atoms", 4, "no atoms"),
    ("9" * 30 + "\n\nH 0 0 0\n", "over_limit", 4, "1,000,000 atoms"),
    (frame("a=" + "x" * (1 << 20)), "over_limit", 5, "1 MB"),
    (frame("config_type=" + "é" * 128), "over_limit", 5, "255 bytes"),
    (frame("Properties=species:S:1:pos:R:3:a:R:999999999"), "over_limit", 5, "10,000 columns"),
    (frame(atom="Qq 0 0 0"), "unknown_element", 6, "'Qq' is not an element"),
    (frame(atom="119 0 0 0"), "unknown_element", 6, "'119'"),
    (frame(atom="H 0 0"), "bad_columns", 6, "3 of its 4 columns"),
    (frame("Properties=species:S:1"), "bad_columns", 5, "no pos"),
    (frame("Properties=species:S"), "bad_columns", 5, "name:type:width"),
    (frame(atom="H 0 0 ****"), "bad_number", 6, "'****' in the column 'pos'"),
    (frame(atom="H 0 NaN 0"), "not_finite", 6, "position of atom 1"),
    (frame(f"{FORCES}:R:3", "H 0 0 0 0 1e999 0"), "not_finite", 6, "REF_forces of atom 1"),
    (frame("REF_energy=-inf"), "not_finite", 5, "REF_energy"),
    (frame("config_weight=nan"), "not_finite", 5, "config_weight"),
    (frame("REF_energy=1 config_energy_weight=inf"), "not_finite", 5, "config_energy_weight"),
    (frame("REF_energy=T"), "bad_label", 5, "not numeric"),
    (frame('REF_stress="1 2 3"'), "bad_label", 5, "has 3 values, where MACE takes 6 values or 9"),
    (frame(f"{FORCES}:R:1", "H 0 0 0 0"), "bad_label", 5, "is R:1, not R:3"),
    (frame("head=a\0b"), "bad_label", 5, "NUL"),
    (frame('Lattice="1 2 3"'), "bad_cell", 5, "Lattice has 3 values"),
    (frame("Lattice=[[1,0,0],[0,1,0],[0,0,1]]"), "bad_cell", 5, "rows or columns"),
    (frame("pbc=maybe"), "bad_cell", 5, "'maybe'"),
    (frame() + "VEC2 1 0 0\n", "bad_cell", 7, "is not VEC1"),
    (frame('Lattice=".1 .2 .3 .4 .5 .6 .7 .8 .9"'), "singular_cell", 5, "singular"),
    (frame('Lattice="1 0 0 0 1 0 2 0 0" pbc="T F T"'), "singular_cell", 5, "singular"),
    (frame('pbc="F F T"'), "singular_cell", 5, "singular"),
]


@pytest.mark.parametrize(("text", "reason", "line", "cause"), FAULTS, ids=[fault[1] for fault in FAULTS])
def test_a_fault_is_named_or_skipped(read, text, reason, line, cause):
    message = read(GOOD + text + GOOD, sizes=[1, 30])
    assert message.startswith(f"0.xyz, line {line}, frame 2: ")
    assert cause in message
    assert message.endswith("--on_error skip.")
    frames, dropped, *_ = read(GOOD + text + GOOD, skip=True, sizes=[1, 30])
    assert (frames.energies.tolist(), dropped) == ([1, 1], [(3, reason)])


@pytest.mark.parametrize("rest", ["2", "2\nREF_ener", "2\n\nH 0 0 0\n"])
def test_a_frame_cut_short_does_not_reach_into_the_next_file(read, rest):
    files = GOOD * 3, GOOD + rest, GOOD
    assert read(*files, sizes=[1]).startswith("1.xyz, line 4, frame 2: the file ends after")
    frames, dropped, *_ = read(*files, skip=True, sizes=[1])
    assert (len(frames), dropped) == (5, [(12, "cut_short")])


def test_text_ahead_of_the_first_count(read):
    assert read("\ntitle\n" + GOOD).startswith("0.xyz, line 2, frame 1: 'title' is not a number of atoms")
    assert read("\ntitle\n" + GOOD, skip=True, sizes=[1])[1] == [(1, "no_count")]


def test_nan_outside_the_chosen_keys_is_no_fault(read):
    assert len(read.frames(frame("other=nan Properties=species:S:1:a:R:1:pos:R:3", "H nan 0 0 0"))) == 1


def test_bytes_that_are_not_utf8_are_never_skipped(read):
    message = read(GOOD.encode() + b"1\nauthor=Andr\xe9\nH 0 0 0\n", skip=True)
    assert message.startswith("0.xyz, line 5: byte 0xe9 is not UTF-8")


def test_frame_end_across_its_windows(read):
    padded = "1".center(1024) + "\n"
    for length in range(14_000, 16_500, 97):
        first = f"1\n{'x' * length}\nH 0 0 0\n"
        [source] = read.sources(first + padded + padded + "H 0 0 0\n" + GOOD)
        assert frame_end(source, 0) == len(first)
        assert frame_end(source, len(first)) == source.stop - len(GOOD)


def test_the_search_for_a_frame_is_bounded(read, monkeypatch):
    monkeypatch.setattr(xyz, "MAX_FRAME_BYTES", 1 << 15)
    [source] = read.sources("not a structure\n" * 20_000)
    with pytest.raises(InputError, match="line 2: no frame begins"):
        frame_end(source, 20)
