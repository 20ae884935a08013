import json
import random
import shutil

import pytest

from helpers.jobs import FLOWS, run_inline
from helpers.support import command, snapshot
from shardmill.errors import RunError
from shardmill.storage import files
from shardmill.storage.blobs import digest_of


def faults(call, output):
    with pytest.raises(RunError) as caught:
        call("verify", output)
    return [line.strip() for line in str(caught.value).splitlines()[1:]]


def replace_and_list(output, name, data):
    """As if the writer itself had gone wrong: the digests agree with the bad file."""
    (output / name).write_bytes(data)
    record = json.loads((output / "manifest.json").read_text())
    record["files"][name] = {"size": len(data), "blocks": [[len(data), digest_of(data)]]}
    (output / "manifest.json").write_text(json.dumps(record))


@pytest.mark.parametrize("flow", FLOWS)
def test_each_flipped_bit_cut_or_loss_names_its_file_alone(flow, copy_of, call):
    output, rng = copy_of(flow), random.Random(0)
    assert "is intact" in call("verify", output)
    listed = {name: data for name, data in snapshot(output).items() if name != "manifest.json"}
    for name in rng.sample(sorted(listed), min(4, len(listed))):
        flipped = bytearray(listed[name])
        flipped[rng.randrange(len(flipped))] ^= 1 << rng.randrange(8)
        for data, cause in (flipped, "is damaged"), (listed[name][:-1], "has"), (None, "is missing"):
            (output / name).unlink() if data is None else (output / name).write_bytes(data)
            [fault] = faults(call, output)
            assert fault.startswith(f"{output / name} {cause}")
        (output / name).write_bytes(listed[name])


@pytest.mark.parametrize(
    ("flow", "name", "spoil"),
    [
        ("tlm", "train.0.bin", lambda data: data[:-2]),
        ("corpus", "corpus.idx", lambda data: data[:-8] + bytes(8)),
        ("corpus", "valid.jsonl", lambda _: b'{"tokens": [1]}\n{"tokens": "12"}\n'),
        ("asm", "dict.asm.txt", lambda data: data + b"lonely\n"),
        ("atoms", "val/val_1.h5", lambda data: data[: len(data) // 2]),
        ("atoms", "statistics.json", lambda data: data[:10]),
    ],
)
def test_structure_is_checked_where_the_digests_agree(flow, name, spoil, copy_of, call):
    output = copy_of(flow)
    replace_and_list(output, name, spoil(snapshot(output).get(name)))
    [fault] = faults(call, output)
    assert fault.startswith(str(output / name))


@pytest.mark.parametrize(
    ("flow", "loaded", "harmless"),
    [("atoms", "train/old.h5", "train/.DS_Store"), ("asm", "train1.asm-eqn.asm.bin", "notes.txt")],
)
def test_an_unlisted_file_counts_only_where_a_trainer_would_load_it(flow, loaded, harmless, copy_of, call):
    output = copy_of(flow)
    for name in loaded, harmless:
        (output / name).write_text("x")
    [fault] = faults(call, output)
    assert fault.startswith(f"{output / loaded} is not in the manifest")


def test_a_publish_that_fails_halfway_is_reported_until_a_run_completes_it(made, copy_of, call, monkeypatch):
    output, remove = copy_of("corpus"), files.remove

    def die_after_the_manifest(url):
        remove(url)
        if url == f"{output}/manifest.json":
            raise RunError("stopped")

    with monkeypatch.context() as patch:
        patch.setattr(files, "remove", die_after_the_manifest)
        with pytest.raises(RunError, match="stopped"):
            run_inline("corpus", made("corpus")[0], output)
    [fault] = faults(call, output)
    assert fault.startswith(f"{output}/publishing.json shows that publishing was interrupted")
    run_inline("corpus", made("corpus")[0], output)
    assert "is intact" in call("verify", output)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda text: text[:100],
        lambda text: text.replace('"flow"', '"flaw"'),
        lambda text: "[" * 100_000,
        lambda text: text.replace('"blocks"', '"blacks"'),
        lambda text: text.replace('"writes": "', '"writes": "('),
        lambda text: text.replace('"folders": []', '"folders": [".."]'),
    ],
)
def test_a_damaged_manifest_is_named(spoil, copy_of, call):
    manifest = copy_of("tlm") / "manifest.json"
    manifest.write_text(spoil(manifest.read_text()))
    assert faults(call, manifest.parent) == [f"{manifest} is damaged, or is not shardmill's."]


def test_the_exit_statuses_of_the_real_command_on_a_prefix(made, tmp_path):
    for path in made("atoms")[1].iterdir():
        (shutil.copytree if path.is_dir() else shutil.copy)(path, tmp_path / f"run_{path.name}")
    assert command("verify", "run_", cwd=tmp_path).returncode == 0
    (tmp_path / "run_manifest.json").unlink()
    done = command("verify", "run_", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (1, "")
    assert f"{tmp_path}/run_manifest.json is missing" in done.stderr
    assert command("verify", "other_", cwd=tmp_path).returncode == 2
