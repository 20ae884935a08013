"""Archives give all their lines or an error, and the limit on a line is exact."""

import bz2
import gzip
import lzma
import random
from functools import partial

import pytest

from helpers.inputs import expand
from shardmill.errors import InputError
from shardmill.storage.cache import Cache
from shardmill.storage.inputs import sources, unpacking
from shardmill.storage.inputs.unpacking import zstd

CHECKSUM = {zstd.CompressionParameter.checksum_flag: 1}
PACKERS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": partial(zstd.compress, options=CHECKSUM),
}
PARTS = [b"".join(b"line %d of %d\n" % (line, part) for line in range(30)) for part in range(4)]
LIMIT = 1 << 20


def text_of(folder, data):
    (folder / "in").write_bytes(data)
    found = expand(str(folder / "in"))
    text = sources.open_text("utf-8", Cache(str(folder / "cache"), f"{folder}/"), *found)
    return text.read(text.start, text.stop)


@pytest.mark.parametrize(("kind", "zeros"), [("xz", 4), ("xz", 200_000), ("bz2", 0), ("gz", 0), ("zst", 0)])
def test_every_stream_is_read_past_padding(tmp_path, kind, zeros):
    data = b"".join(PACKERS[kind](part) + bytes(zeros) for part in [PARTS[0], b"", *PARTS[1:]])
    assert text_of(tmp_path, data) == b"".join(PARTS)


@pytest.mark.parametrize("kind", PACKERS)
def test_a_damaged_or_cut_later_stream_is_an_error(tmp_path, kind):
    first, second, *rest = map(PACKERS[kind], PARTS)
    flipped = [second[:at] + bytes([second[at] ^ 0x55]) + second[at + 1 :] + b"".join(rest) for at in (0, 1, 2, 12)]
    cut = [second[:size] for size in (1, 2, 3, 5, 11, len(second) // 2, len(second) - 1)]
    for tail in [*flipped, *cut, b"a line that was appended\n"]:
        with pytest.raises(InputError, match="in: the archive is truncated or damaged"):
            text_of(tmp_path, first + tail)


@pytest.mark.parametrize("lost", [1, 3])
@pytest.mark.parametrize("kind", ["bz2", "gz", "zst"])
def test_a_stream_that_was_overwritten_with_zeros_is_an_error(tmp_path, kind, lost):
    streams = [PACKERS[kind](part) for part in PARTS]
    streams[lost] = bytes(len(streams[lost]))
    with pytest.raises(InputError, match="in: the archive is truncated or damaged"):
        text_of(tmp_path, b"".join(streams))


@pytest.mark.parametrize("kind", ["bz2", "gz"])
def test_zeros_may_fill_the_last_block(tmp_path, kind):
    data = PACKERS[kind](PARTS[0])
    for filled in data + bytes(3), data.ljust(10240, b"\0"):
        assert text_of(tmp_path, filled) == PARTS[0]


@pytest.mark.parametrize("block", [1, 7, len(PARTS[0])])
def test_gzip_gives_all_that_it_holds_back_at_a_full_block(tmp_path, monkeypatch, block):
    monkeypatch.setattr(unpacking.files, "STREAM_BLOCK", block)
    assert text_of(tmp_path, b"".join(map(gzip.compress, PARTS))) == b"".join(PARTS)


def test_xz_padding_comes_in_fours(tmp_path):
    with pytest.raises(InputError, match="padding"):
        text_of(tmp_path, lzma.compress(PARTS[0]) + bytes(3))


def test_an_archive_in_an_archive_is_unpacked_up_to_the_limit(tmp_path):
    data = PARTS[0]
    for pack in PACKERS.values():
        data = pack(data)
        assert text_of(tmp_path, data) == PARTS[0]
    with pytest.raises(InputError, match="more than 4 layers of compression"):
        text_of(tmp_path, gzip.compress(data))


SAVED = {
    "plain": str.encode,
    "marked": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "utf-16": lambda text: text.encode("utf-16"),
    "gzip": lambda text: gzip.compress(text.encode("utf-8-sig"), 1),
    "gzip of utf-32": lambda text: gzip.compress(text.replace("\n", "\r\n").encode("utf-32"), 1),
}


@pytest.mark.parametrize("form", SAVED)
@pytest.mark.parametrize(("layout", "line"), [("{}", 1), ("{}\nb\n", 1), ("a\n{}\nb\n", 2), ("a\nb\n{}", 3)])
def test_the_line_limit_is_exact(tmp_path, monkeypatch, form, layout, line):
    monkeypatch.setattr(sources, "MAX_LINE_BYTES", LIMIT)
    assert text_of(tmp_path, SAVED[form](layout.format("x" * LIMIT))).count(b"x") == LIMIT
    with pytest.raises(InputError, match=f"in, line {line}: longer than the limit of 1 MB"):
        text_of(tmp_path, SAVED[form](layout.format("x" * (LIMIT + 1))))


def test_a_lone_cr_does_not_hide_a_long_line(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "MAX_LINE_BYTES", LIMIT)
    with pytest.raises(InputError, match="line 1: longer"):
        text_of(tmp_path, b"x\r" * 2 * LIMIT + b"\n")


def test_probes_find_what_measuring_every_line_finds():
    rng = random.Random(0)
    for _ in range(400):
        data = bytes(rng.choices(b"xxxx\r\n", k=rng.randrange(40)))
        long = [number for number, line in enumerate(data.split(b"\n")) if len(line.removesuffix(b"\r")) > 7]
        offset = unpacking.find_long_line(lambda start, stop, data=data: data[start:stop], 0, len(data), 7)
        assert ([] if offset is None else [data.count(b"\n", 0, offset)]) == long[:1]


@pytest.mark.parametrize("kind", PACKERS)
def test_an_endless_line_is_refused_before_it_is_unpacked(tmp_path, kind):
    data = PACKERS[kind](b"a\n") + PACKERS[kind](b"x" * LIMIT) * 1000
    (tmp_path / "in").write_bytes(data)
    with pytest.raises(InputError, match="in, line 2: longer"):
        unpacking.decompress(str(tmp_path / "in"), "in", data, tmp_path / "plain", line_limit=LIMIT)
    assert (tmp_path / "plain").stat().st_size <= 5 * LIMIT
