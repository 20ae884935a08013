"""The tuned writer: a column of many frames at a time.

orjson prints each float as the shortest decimal that reads back to the same bits, as the twin's `repr` does. The two
differ only in when and how they write an exponent.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import orjson

from shardmill.formats.ase_keys import Alike, alike, small_chunks
from shardmill.formats.extxyz.spelling import XYZ_KEYS, quoted, spelt
from shardmill.formats.frames import Frames
from shardmill.ragged import Array


def text_directly(frames: Frames) -> Iterator[bytes]:
    for chunk in small_chunks(frames):
        texts = np.empty(len(chunk), object)
        for group in alike(chunk, XYZ_KEYS):
            lines, edges = _atom_lines(group), pairwise(group.frames.offsets.tolist())
            texts[group.rows] = [
                b"%d\n%b\n%b\n" % (stop - start, comment, b"\n".join(lines[start:stop]))
                for comment, (start, stop) in zip(_comments(group), edges, strict=True)
            ]
        yield b"".join(texts.tolist())


def _atom_lines(group: Alike) -> list[bytes]:
    from ase.data import chemical_symbols

    symbols = np.array([symbol.encode() for symbol in chemical_symbols], object)[group.frames.numbers].tolist()
    columns = map(_rows, [group.frames.positions, *group.arrays.values()])
    return list(map(b" ".join, zip(symbols, *columns, strict=True)))


def _comments(group: Alike) -> Iterator[bytes]:
    headers, properties = group.frames.headers, "species:S:1:pos:R:3"
    for key, values in group.arrays.items():
        properties += f":{key}:{'R' if values.dtype.kind == 'f' else 'I'}:{values[0].size}"
    pairs = {"Lattice": _values(headers["cell"].reshape(-1, 9))} if headers["cell"][0].any() else {}
    pairs["Properties"] = [properties.encode()] * len(headers)
    pairs |= {key: _values(values) for key, values in group.info.items()}
    pairs["pbc"] = [b'"%c %c %c"' % tuple(flags) for flags in np.where(headers["pbc"], ord("T"), ord("F")).tolist()]
    template = " ".join(f"{quoted(key).replace('%', '%%')}=%b" for key in pairs).encode()
    return (template % values for values in zip(*pairs.values(), strict=True))


def _values(values: Array) -> list[bytes]:
    """Each frame's value for one key."""
    if values.dtype.kind == "S":
        return [spelt(text.decode()).encode() for text in values.tolist()]
    if values.ndim == 1:
        return _rows(values)
    if values.ndim == 2 and values.shape[1] > 1:
        return [b'"%b"' % row for row in _rows(values)]
    return [b'"_JSON %b"' % _json(value) for value in values]


def _rows(table: Array) -> list[bytes]:
    return _json(table.reshape(len(table), -1))[2:-2].replace(b",", b" ").split(b"] [")


def _json(array: Array) -> bytes:
    # A field of a record may be unaligned, and orjson takes only plain arrays.
    return orjson.dumps(np.require(array, requirements=["C", "A"]), option=orjson.OPT_SERIALIZE_NUMPY)
