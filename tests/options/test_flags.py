import pytest

from helpers.support import write_lines
from shardmill.errors import InputError
from shardmill.options import FLOWS
from shardmill.options.flags import Parser, flags_and_warnings


def test_a_flag_given_twice_is_a_warning_in_the_summary(tmp_path, monkeypatch, call):
    monkeypatch.chdir(tmp_path)
    write_lines(tmp_path / "in.jsonl", ['{"a": "x", "b": "yz"}'])
    flags = "--input in.jsonl --tokenizer bytes --output out --runner inline --text_key a --text-key b"
    summary = call("corpus", *flags.split(), "--json")
    assert "--text_key takes one value, but was given `a`, `b`. Only the last is used." in summary["warnings"]


@pytest.mark.parametrize(
    ("flags", "values", "warnings"),
    [
        ("--dedup --no-dedup", {"dedup": False}, 1),
        ("--dedup --dedup true", {"dedup": "true"}, 0),
        ("--max_pos 8 --max-pos 8", {"max_pos": "8"}, 0),
        ("--max_pos 8 --max-pos=9", {"max_pos": "9"}, 1),
        ("--input_src a b --input-src c", {"input_src": ["a", "b", "c"]}, 0),
    ],
)
def test_a_repeated_flag_loses_no_value_in_silence(flags, values, warnings):
    found, warned = flags_and_warnings(FLOWS["tlm"], flags.split())
    assert (found, len(warned)) == (values, warnings)


def test_a_command_without_a_summary_prints_the_warning(capsys):
    parser = Parser()
    parser.add_argument("--port", type=int)
    assert parser.parse_args(["--port", "1", "--port", "2"]).port == 2
    assert "Warning: --port takes one value" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flow", "flag", "meant"),
    [
        ("corpus", "--json-keys", "text_key"),
        ("corpus", "--tokeniser", "tokenizer"),
        ("corpus", "--tokenizer-type", None),
        ("atoms", "--total_energy_key", None),
        ("atoms", "--energy_weight", None),
        ("atoms", "--e0s", "E0s"),
        ("atoms", "--force_key", "forces_key"),
        ("atoms", "--valid", None),
        ("tlm", "--min_length", None),
        ("tlm", "--model", "model_name"),
        ("asm", "--destdir", "output"),
        ("corpus", "-o", "output"),
        ("atoms", "--output", "h5_prefix"),
        ("tlm", "--tokenizer", "model_name"),
        ("corpus", "--model_name", "tokenizer"),
    ],
)
def test_a_hint_is_given_only_where_it_is_right(flow, flag, meant):
    with pytest.raises(InputError) as refusal:
        flags_and_warnings(FLOWS[flow], [flag, "x"])
    hint = f" Did you mean --{meant}?" if meant else ""
    assert str(refusal.value).startswith(f"Unknown argument {flag}.{hint} See")


def test_help_shows_defaults_as_they_are_typed(capsys):
    with pytest.raises(SystemExit):
        flags_and_warnings(FLOWS["atoms"], ["--help"])
    text = " ".join(capsys.readouterr().out.split())
    for default in ("hdf5", "true", "blocks"):
        assert f"Default: `{default}`." in text
