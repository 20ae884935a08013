"""Several heads, and the way from the trainer's YAML to train.yaml."""

import ast
import json
import random
import shlex
from pathlib import Path

import ase.io
import pytest
import yaml

from flows.atoms import atoms
from helpers.support import command, computed, data_files
from shardmill.errors import InputError
from shardmill.report.summary import as_text

E0S = {"dft": -13.6, "xtb": -10.7}


def frames(head, count=10, label=None, key="REF_energy", isolated=True):
    rng, label = random.Random(head), f"head={head}" if label is None else label
    lone = [f"1\n{key}={E0S[head]} config_type=IsolatedAtom {label}\nH 0 0 0\n"] * isolated
    header = "Properties=species:S:1:pos:R:3:REF_forces:R:3 {}={} {}"
    return lone + [
        f"2\n{header.format(key, 2 * E0S[head] - rng.random(), label)}\nH 0 0 {at} 0 0 1\nH 0 0 {at}.7{at:02} 0 0 -1\n"
        for at in range(count)
    ]


def write(name, parts):
    Path(name).write_text("".join(parts))
    return name


def run(config=None, **options):
    if config:
        options["train_config"] = write("own.yaml", config if isinstance(config, str) else yaml.safe_dump(config))
    return atoms(**{"h5_prefix": "out/", "runner": "inline"} | options)


def train_yaml():
    return yaml.safe_load(Path("out/train.yaml").read_text())


@pytest.fixture(autouse=True)
def in_a_folder_with_two_heads(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("dft.xyz", frames("dft", label=""))
    write("xtb.xyz", frames("xtb", label="", key="E_xtb"))
    write("both.xyz", frames("dft") + frames("xtb"))


TWO_FILES = {"heads": {"dft": {"train_file": "dft.xyz"}, "xtb": {"train_file": ["xtb.xyz"], "energy_key": "E_xtb"}}}


@pytest.mark.parametrize("seed", range(3))
def test_each_head_of_a_mixed_file_gets_what_a_run_of_its_own_would_give(seed):
    rng = random.Random(seed)
    mixed = [(head, frame) for head in E0S for frame in frames(head, rng.randint(5, 25))]
    rng.shuffle(mixed)
    options = {"format": "extxyz", "compute_statistics": True, "seed": seed, "shard_size": "1kB"}
    write("mixed.xyz", [*(frame for _, frame in mixed), "1\nhead=dft\nH 0 0 x\n"])
    summary = run(train_file="mixed.xyz", head_names=list(E0S), on_error="skip", **options)
    assert summary["counts"]["read"] == len(mixed) + 1
    assert summary["counts"]["dropped"] == {"isolated_atom": 2, "bad_number": 1}
    for head in E0S:
        run(train_file=write("one.xyz", [text for of, text in mixed if of == head]), h5_prefix=f"{head}/", **options)
        for name in ("train.xyz", "val.xyz", "statistics.json"):
            assert Path("out/heads", head, name).read_bytes() == Path(head, name).read_bytes()


def test_heads_in_the_frames_alone_stop_the_run_until_the_user_chooses():
    with pytest.raises(InputError, match=r"pass --head_names dft xtb\. To merge them on purpose, pass --head_key ''"):
        run(train_file="both.xyz")
    assert run(train_file="both.xyz", head_key="")["counts"]["kept"] == 20


def test_several_heads_get_a_format_that_mace_trains_on_rightly():
    summary = run(train_file="both.xyz", head_names=list(E0S))
    assert summary["findings"] == []
    assert "out/heads/xtb/train.xyz" in summary["train_command"]
    assert not list(Path("out").rglob("*.h5"))


def test_several_heads_in_hdf5_alone_are_a_finding_and_get_no_train_yaml():
    run(TWO_FILES)
    summary = run(TWO_FILES, format="hdf5")
    [finding] = summary["findings"]
    assert "gives every frame to the last head" in finding
    assert "train_command" not in summary
    assert Path("out/heads/xtb/train/train_0.h5").exists()
    assert not Path("out/train.yaml").exists()


@pytest.mark.parametrize(
    ("formats", "ending"), [(None, "train.xyz"), (["hdf5", "aselmdb"], "train_lmdb"), ("hdf5,extxyz", "train.xyz")]
)
def test_train_yaml_gives_each_head_its_files_and_energies(formats, ending):
    summary = run(TWO_FILES | {"lr": "1e-3", "swa": True, "seed": 7, "r_max": 3}, format=formats, r_max=4, strict=True)
    written = train_yaml()
    heads = written.pop("heads")
    assert written == {"name": "model", "lr": "1e-3", "swa": True, "seed": 7, "r_max": 4}
    for name, head in heads.items():
        assert head.keys() == {"train_file", "valid_file", "E0s", "atomic_numbers"}
        assert head["train_file"] == str(Path("out/heads", name, ending).absolute())
        assert Path(head["valid_file"]).exists()
        assert ast.literal_eval(head["E0s"]) == {1: E0S[name]}
    assert f"mace_run_train --config {Path('out/train.yaml').absolute()}" in as_text(summary)
    assert "xtb: E0s (eV)" in as_text(summary)


def test_a_change_to_the_training_alone_rewrites_only_train_yaml():
    run(TWO_FILES)
    assert computed(run(TWO_FILES | {"lr": 0.1})) == {"write_yaml": 1}


def test_one_file_serves_two_heads_by_their_keys():
    write("two.xyz", frames("dft", label="other=-5"))
    run("train_file: two.xyz\nheads: \"{'a': {}, 'b': {'info_keys': {'energy': 'other'}}}\"\n")
    assert {each.info["REF_energy"] for each in ase.io.read("out/heads/b/train.xyz", ":")} == {-5}
    assert [head["E0s"] for head in train_yaml()["heads"].values()] == ["{1: -13.6}", "{1: -5.0}"]
    assert train_yaml()["heads"]["b"]["info_keys"] == {"energy": "REF_energy"}


def test_a_head_may_be_missing_from_a_shared_test_file():
    test = write("test.xyz", frames("dft", 13, isolated=False)[10:])
    summary = run(train_file="both.xyz", test_file=test, head_names=list(E0S), format="extxyz", max_force=9)
    assert [head["frames"].get("test/Default") for head in summary["details"]["heads"].values()] == [3, None]
    assert command("inspect", "out", "--item", 0).stdout.startswith("Item 0 of heads/dft/train")
    words = shlex.split(summary["train_command"])
    heads = ast.literal_eval(words[words.index("--heads") + 1])
    assert "'\"'\"'" not in summary["train_command"]
    assert ["test_file" in head for head in heads.values()] == [True, False]


@pytest.mark.parametrize(("energies", "ending"), [("foundation", "out/train"), ("estimated", "out/train.xyz")])
def test_energies_from_the_model_pass_through(energies, ending):
    summary = run({"train_file": "dft.xyz", "E0s": energies, "foundation_model": "base.model"})
    written = train_yaml()
    assert (written["E0s"], written["atomic_numbers"]) == (energies, "[1]")
    assert written["train_file"].endswith(ending)
    assert not Path("out/statistics.json").exists()
    assert summary["train_command"].endswith("train.yaml")
    assert run({"train_file": "dft.xyz", "E0s": energies})["train_command"].endswith("add your --foundation_model")
    assert any("isolated atoms in the training file are not used" in warning for warning in summary["warnings"])


def test_replay_data_keeps_its_keys_and_embeddings_get_ours():
    write("own.xyz", frames("dft", label="T=300 spin=2", key="E"))
    specs = {"temperature": {"per": "graph", "key": "T"}, "total_spin": {"per": "graph", "key": "spin"}}
    kept = {"energy_key": "E", "pt_train_file": "replay.xyz", "embedding_specs": specs}
    run({"train_file": "own.xyz"} | kept, format="extxyz")
    written = train_yaml()
    assert kept.items() <= written.items()
    head, info = written["heads"]["Default"], ase.io.read("out/train.xyz").info
    assert info[head["energy_key"]] < 0
    assert [info[head["info_keys"][name]] for name in specs] == [300, 2]


def test_the_settings_that_choose_maces_own_replay_data_stay():
    kept = {"foundation_model": "small", "atomic_numbers": "[1]", "valid_fraction": 0.3}
    assert not run({"train_file": "dft.xyz"} | kept)["warnings"]
    assert kept.items() <= train_yaml().items()
    assert train_yaml()["heads"]["Default"]["train_file"].endswith("train.xyz")


@pytest.mark.parametrize(
    ("switch", "formats", "ending", "warns"),
    [(True, "hdf5,extxyz", "train.xyz", False), (True, "hdf5", "train", True), (False, None, "train", False)],
)
def test_replay_trains_from_extxyz_where_it_can(switch, formats, ending, warns):
    config = {"train_file": "dft.xyz", "pt_train_file": "replay.xyz", "multiheads_finetuning": switch}
    summary = run(config, format=formats)
    assert train_yaml().get("heads", {"Default": train_yaml()})["Default"]["train_file"].endswith(ending)
    assert any("balance" in warning for warning in summary["warnings"]) == warns


def test_an_embedding_without_a_key_is_read_by_the_key_of_its_label():
    write("own.xyz", frames("dft", label="spin=2"))
    specs = {"total_spin": {"per": "graph"}}
    run({"train_file": "own.xyz", "total_spin_key": "spin", "embedding_specs": specs}, format="extxyz")
    assert ase.io.read("out/train.xyz").info[train_yaml()["heads"]["Default"]["info_keys"]["total_spin"]] == 2


def test_a_model_without_energies_needs_none():
    write("own.xyz", [f'2\ndipole="0 0 {at}"\nH 0 0 0\nF 0 0 1.{at}\n' for at in range(10)])
    run({"train_file": "own.xyz", "model": "AtomicDipolesMACE", "E0s": "average"})
    assert train_yaml()["E0s"] == "{1: 0.0, 9: 0.0}"


def test_a_label_that_only_one_head_has_is_stored_there():
    write("dft.xyz", frames("dft", label="q=-1"))
    [warning] = run(TWO_FILES | {"total_charge_key": "q"})["warnings"]
    assert warning.startswith("Head xtb: --total_charge_key: no frame has q.")
    assert ase.io.read("out/heads/dft/train.xyz").info["total_charge"] == -1


def test_the_frames_stay_in_the_trainers_order_unless_shuffle_is_set():
    def distances(**options):
        run({"train_file": "dft.xyz", "valid_file": "dft.xyz"}, format="extxyz", **options)
        return [atoms.positions[1, 2] for atoms in ase.io.read("out/train.xyz", ":")]

    shuffled = distances(shuffle=True)
    assert distances() == sorted(shuffled) != shuffled


def test_e0s_isolated_means_the_isolated_atoms():
    summary = run({"train_file": "dft.xyz", "E0s": "isolated"})
    assert (summary["details"]["statistics"]["atomic_energies"], summary["warnings"]) == ("{1: -13.6}", [])


def test_a_key_that_a_head_cannot_have_is_a_warning():
    [warning] = run("heads:\n  a:\n    train_file: dft.xyz\n    valid_files: xtb.xyz\n")["warnings"]
    assert warning.startswith("own.yaml, line 4: `valid_files` has no effect")
    assert warning.endswith("Did you mean valid_file?")


@pytest.mark.parametrize("replay", [{}, {"pt_train_file": "replay.xyz"}])
def test_the_trainer_is_told_the_key_of_the_dipoles_in_extxyz(replay):
    write("own.xyz", frames("dft", label='mu="1 2 3"'))
    run({"train_file": "own.xyz", "dipole_key": "mu"} | replay, format="extxyz")
    head = train_yaml()["heads"]["Default"] if replay else train_yaml()
    assert ase.io.read("out/train.xyz").info[head["dipole_key"]].tolist() == [1, 2, 3]
    summary = run(train_file="own.xyz", dipole_key="mu", format="extxyz")
    assert f"--dipole_key {head['dipole_key']}" in summary["train_command"]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "--E0s '{1: -13.6}' --atomic_numbers '[1]'"),
        ({"compute_statistics": True}, "out/statistics.json"),
        ({"train_file": "bare.xyz", "E0s": "{8: -2, 1: -1}"}, "--E0s '{1: -1.0}' --atomic_numbers '[1]'"),
        ({"train_file": "bare.xyz", "E0s": "{8: -2}"}, "rerun with --E0s average --compute_statistics"),
        ({"train_file": "bare.xyz"}, "rerun with --E0s average --compute_statistics"),
    ],
)
def test_every_run_prints_its_training_command(options, expected):
    write("bare.xyz", frames("dft", isolated=False))
    summary = run(**{"train_file": "dft.xyz"} | options)
    assert summary["train_command"].endswith(expected)
    assert summary["train_command"] in as_text(summary)
    assert "train_command" not in json.loads(Path("out/manifest.json").read_text())


@pytest.mark.parametrize(
    ("config", "options", "message"),
    [
        (None, {"train_file": "both.xyz", "head_names": "dft"}, r"both.xyz, line 44, frame 12: unknown head `xtb`"),
        (None, {"train_file": "dft.xyz", "head_names": "dft"}, "frame 1: the frame names no head"),
        (None, {"train_file": "both.xyz", "head_names": [*E0S, "pbe"]}, "Head pbe: No training frame has head=pbe"),
        (None, {"train_file": "both.xyz", "head_names": "dft,xtb"}, "^[^ ]*both.xyz.*with spaces, not commas"),
        ("heads:\n  a: {train_file: xtb.xyz}\n  a: {train_file: dft.xyz}\n", {}, "`a` is set twice.*line 2.*line 3"),
        ("train_file: xtb.xyz\ntrain_file: dft.xyz\n", {}, "`train_file` is set twice"),
        ("heads:\n  a:\n    train_file: xtb.xyz\n    train_file: dft.xyz\n", {}, "`train_file` is set twice"),
        ("heads:\n  a: {train_file: dft.xyz, E0s: '[1]'}\n", {}, "set E0s under `a` in own.yaml, line 2"),
        ("train_file: dft.xyz\nfoundation_model: small\nE0s: average\n", {}, "line 3: mace_run_train refuses"),
        ({"heads": {"dft": {"train_file": "both.xyz"}}}, {}, "unknown head `xtb`.*--head_key ''"),
        ("heads:\n  a:\n    E0s: average\n", {}, "own.yaml, line 2: the head a has no train_file"),
        ("train_file: dft.xyz\nheads:\n  a:\n    valid_fraction: 2\n", {}, "own.yaml, line 4: valid_fraction"),
        ("train_file: dft.xyz\nheads: [a, b]\n", {}, "line 2: heads: expected a mapping"),
        ("train_file: [dft.xyz\n", {}, "not valid YAML"),
        ("- a\n", {}, "expected lines of"),
        (None, {"train_config": "absent.yaml"}, "--train_config absent.yaml: "),
        (TWO_FILES, {"keep_keys": "q"}, "no frame has q.*No other head has that label"),
        (TWO_FILES, {"head_names": "dft"}, "--head_names cannot go with"),
        ({"train_file": "dft.xyz", "E0s": "estimated"}, {"format": "hdf5"}, "only from xyz"),
    ],
)
def test_a_mistake_is_named_and_the_earlier_output_stays(config, options, message):
    run({"train_file": "dft.xyz"})
    before = data_files(Path("out"))
    with pytest.raises(InputError, match=message):
        run(config, **options)
    assert data_files(Path("out")) == before


def test_the_users_own_train_yaml_is_never_replaced():
    with pytest.raises(InputError, match=r"train\.yaml is an input of this run"):
        run(train_config=write("train.yaml", "train_file: dft.xyz"), h5_prefix="", overwrite=True)


def test_the_frames_heads_can_be_ignored():
    summary = run({"heads": {"all": {"train_file": "both.xyz"}}}, head_key="")
    assert summary["counts"]["kept"] == 20
