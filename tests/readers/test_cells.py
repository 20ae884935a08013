"""What a row of CSV with broken quoting costs."""

import io

import pytest

from shardmill.readers.text.base import BrokenRecord
from shardmill.readers.text.cells import Dialect, rows_of


def test_an_unclosed_quote_costs_one_row():
    found = dict(rows_of(io.BytesIO(b'a,"b\nc\rc,d\ne,"f\ng"\nh,i\n'), Dialect(",")))
    assert isinstance(found.pop(1), BrokenRecord)
    assert found == {2: ["c\rc", "d"], 3: ["e", "f\ng"], 5: ["h", "i"]}


def sound_rows(data, **settings):
    rows = dict(rows_of(io.BytesIO(data), Dialect(","), **settings))
    return {line: cells if isinstance(cells, list) else None for line, cells in rows.items()}


@pytest.mark.parametrize("inner", [b"a,b\n", b'say ""a""\n', b'a","b\n', b"x" * 200 + b"\n"])
def test_no_line_of_a_row_past_the_limit_is_a_row(monkeypatch, inner):
    monkeypatch.setattr("shardmill.readers.text.cells.MAX_ROW_BYTES", 100)
    data = b'a,b\nc,"start\n' + inner * 60 + b'end"\ne,f\n'
    assert sound_rows(data) == {1: ["a", "b"], 2: None, 64: ["e", "f"]}


@pytest.mark.parametrize("last", [b"e,f\n", b'e,"f"\n'])
def test_an_unclosed_quote_costs_one_row_past_the_limit_too(monkeypatch, last):
    monkeypatch.setattr("shardmill.readers.text.cells.MAX_ROW_BYTES", 100)
    assert sound_rows(b'c,"d\n' + b"e,f\n" * 60 + last) == {1: None} | {line: ["e", "f"] for line in range(2, 63)}


def test_the_lines_of_a_cell_with_a_stray_quote_are_no_rows():
    found = sound_rows(b'"one\ntwo\nsaid "three" and\nfour\ne,f\nshort\n', width=2)
    assert found == {1: None, 2: None, 3: None, 4: None, 5: ["e", "f"], 6: ["short"]}
