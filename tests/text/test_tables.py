import numpy as np
import pytest

from shardmill.text.table_cache import cached_tables

TABLES = {
    "columns": np.arange(6, dtype=np.int32).reshape(2, 3).T,
    "empty": np.zeros((0, 4)),
    "kind": np.array(["unigram"]),
}


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SHARDMILL_USER_CACHE", str(tmp_path))
    return tmp_path / "tokenizers"


def as_lists(tables):
    return {name: (array.dtype, array.shape, array.tolist()) for name, array in tables.items()}


@pytest.mark.parametrize("tables", [TABLES, {}])
def test_tables_are_built_once_and_come_back_read_only(cache, tables):
    cached_tables("a", lambda: tables)
    loaded = cached_tables("a", lambda: pytest.fail("built again"))
    assert as_lists(loaded) == as_lists(tables)
    assert all(array.flags.c_contiguous and not array.flags.writeable for array in loaded.values())


@pytest.mark.parametrize("damage", ["remove", "cut", "change"])
def test_damage_to_any_file_is_repaired(cache, damage):
    cached_tables("a", lambda: TABLES)
    paths = sorted((cache / "a.tables").iterdir())
    assert len(paths) == len(TABLES) + 1
    for path in paths:
        intact = path.read_bytes()
        path.unlink()
        if damage != "remove":
            path.write_bytes(intact[:-1] if damage == "cut" else intact[:-1] + b"\x07")
        assert as_lists(cached_tables("a", lambda: TABLES)) == as_lists(TABLES)
        assert path.read_bytes() == intact


def test_the_file_of_an_earlier_release_is_left_alone(cache):
    cache.mkdir(exist_ok=True)
    (cache / "a").write_bytes(b"{}\n")
    assert as_lists(cached_tables("a", lambda: TABLES)) == as_lists(TABLES)
    assert (cache / "a").read_bytes() == b"{}\n"
