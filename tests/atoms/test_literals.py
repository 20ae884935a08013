import pytest

from shardmill.atoms.plan import parse_e0s
from shardmill.errors import InputError


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_of_energies_however_it_was_saved(tmp_path, encoding):
    (tmp_path / "e.json").write_text('{"1": -1.36e1,\r\n"O": "-2"}', encoding)
    assert parse_e0s(str(tmp_path / "e.json")) == {1: -13.6, 8: -2}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"1": -1, "8": null}', "e.json, O: None is not a finite number"),
        ('{"1": true}', "e.json, H: True is not"),
        (f'{{"1": {"9" * 400}}}', "e.json, H: 9+...9+ is not"),
        ('{"1": -1, "H": -2}', "e.json: H has two energies"),
        ('{"Hx": -1}', "e.json: 'Hx' is not an atomic number"),
    ],
    ids=["null", "true", "huge", "twice", "unknown"],
)
def test_a_bad_energy_is_named_with_its_file_and_element(tmp_path, content, message):
    (tmp_path / "e.json").write_text(content)
    with pytest.raises(InputError, match=message):
        parse_e0s(str(tmp_path / "e.json"))
