import pytest

from shardmill.errors import InputError
from shardmill.options.flags import flags_and_warnings
from shardmill.options.tlm import TlmOptions
from shardmill.runtime.settings import load_options

BASE = "input_src: a\ninput-trg: [b, c]\noutput: no\n"


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def load(*texts, flags=""):
        names = [f"{number}.yaml" for number in range(len(texts))]
        for name, text in zip(names, texts, strict=True):
            (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_options(TlmOptions, flags_and_warnings(TlmOptions, ["--config", *names, *flags.split()])[0])

    return load


def test_files_merge_and_a_flag_overrides_them(load):
    options = load(BASE, "max-pos: 64\nlegacy: yes\nworkers: 3", "# nothing", flags="--max-pos 32 --no-legacy")
    assert (options.input_src, options.input_trg, options.output) == (["a"], ["b", "c"], "no")
    assert (options.max_pos, options.legacy, options.workers) == (32, False, 3)


@pytest.mark.parametrize(("flags", "value"), [("--legacy", True), ("--legacy False", False), ("--legacy=1", True)])
def test_a_switch_may_take_a_value(load, flags, value):
    assert load(BASE, flags=flags).legacy is value


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_yaml_as_windows_saves_it(load, encoding):
    assert load(BASE.replace("\n", "\r\n").encode(encoding)) == load(BASE)


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ("\nmaxpos: 3", r"1.yaml, line 2: unknown key `maxpos`. Did you mean max_pos\?"),
        ("input_trg: x", "`input_trg` is set twice: in 0.yaml, line 2 and in 1.yaml, line 1"),
        ("max_pos: 5\nmax-pos: 6", "`max_pos` is set twice: in 1.yaml, line 1 and in 1.yaml, line 2"),
        ("max_pos: 2", "1.yaml, line 1: max_pos: expected greater than or equal to 3"),
        ("shard_size: lots", "1.yaml, line 1: shard_size: expected a size"),
        ("encoding: klingon", "expected an encoding"),
        ("- a", "1.yaml, line 1: expected lines of `key: value`"),
        ("a: [\n", "1.yaml, line 2: not valid YAML"),
        (b"\nbos_token: \xe9\n", "1.yaml, line 2: not valid YAML"),
        ("input_tsv: x", "Give both --input_src and --input_trg, or --input_tsv alone"),
    ],
)
def test_a_fault_names_its_place(load, second, message):
    with pytest.raises(InputError, match=message):
        load(BASE, second)
