import json
import shutil

import pytest

import shardmill
from helpers.jobs import run_inline
from helpers.support import ROOT, write_lines
from shardmill.errors import InputError
from shardmill.outputs.cleaning import clean
from shardmill.storage.publishing import manifest
from shardmill.storage.publishing.output import Output

RELEASED = ROOT / "tests/released/format-1"


def stored(flow="corpus"):
    return json.loads((RELEASED / flow / "manifest.json").read_text())


def read_whole(tmp_path, text):
    (tmp_path / "manifest.json").write_text(text)
    return manifest.read_whole(str(tmp_path / "manifest.json"))


@pytest.mark.parametrize("flow", ["tlm", "atoms", "corpus", "asm"])
def test_reading_keeps_every_key_and_their_order(tmp_path, flow):
    text = json.dumps({"note": {"b": 1, "a": [2]}, **stored(flow)})
    assert json.dumps(read_whole(tmp_path, text)) == text


def test_a_file_name_that_is_not_utf8_is_no_damage(tmp_path):
    record = stored()
    record["inputs"][0]["file"] = record["options"]["output"] = "caf\udce9"
    record["files"]["caf\udce9"] = {"size": 0, "blocks": []}
    assert read_whole(tmp_path, json.dumps(record)) == record


@pytest.mark.parametrize("key", ["flow", "created", "options", "counts", "stages", "details", "inputs", "files"])
def test_a_missing_key_is_damage(tmp_path, key):
    record = stored()
    del record[key]
    assert read_whole(tmp_path, json.dumps(record)) is None


@pytest.mark.parametrize(
    "change",
    [
        {"counts": {}},
        {"counts": {"read": "2", "kept": 2, "dropped": {}}},
        {"stages": {"tokenize": {}}},
        {"details": {"tokenizer": {"name": "bytes"}}},
        {"files": ["corpus.bin"]},
        {"files": {"../corpus.bin": {"size": 0, "blocks": []}}},
        {"files": {"corpus.bin": {"size": 1, "blocks": []}}},
    ],
)
def test_a_wrong_value_is_damage(tmp_path, change):
    assert read_whole(tmp_path, json.dumps(stored() | change)) is None


@pytest.mark.parametrize("depth", [600, 100_000])
def test_deep_nesting_is_damage(tmp_path, depth):
    nested = '{"a":' * depth + "1" + "}" * depth
    assert read_whole(tmp_path, json.dumps(stored()).replace('"details": {', f'"details": {{"a": {nested},')) is None


def test_a_run_mends_a_manifest_without_a_flow(tmp_path):
    job, output = {"input": write_lines(tmp_path / "in.txt", ["a"]), "tokenizer": "bytes"}, tmp_path / "out"
    run_inline("corpus", job, output)
    (output / "manifest.json").write_text((output / "manifest.json").read_text().replace('"flow"', '"flaw"'))
    run_inline("corpus", job, output)
    shardmill.verify(output)


def test_a_damaged_copy_of_the_manifest_proves_no_file_ours(tmp_path):
    output = shutil.copytree(RELEASED / "corpus", tmp_path / "out")
    (output / "manifest.json").unlink()
    (output / ".shardmill").mkdir(exist_ok=True)
    (output / ".shardmill/manifest.json").write_text(json.dumps(stored() | {"files": {"corpus.bin": {}}}))
    assert Output.at(f"{output}/").recorded() == {}


@pytest.mark.parametrize("change", [lambda record: record.pop("flow"), lambda record: record.update(counts={})])
def test_no_command_trips_over_a_damaged_manifest(tmp_path, change):
    job = {"input": write_lines(tmp_path / "in.txt", ["a", "b"]), "tokenizer": "bytes"}
    run_inline("corpus", job, tmp_path / "out")
    path, output = tmp_path / "out/manifest.json", Output.at(f"{tmp_path}/out/")
    change(record := json.loads(path.read_text()))
    path.write_text(json.dumps(record))
    with pytest.raises(shardmill.VerificationError) as failure:
        shardmill.verify(output.prefix)
    assert failure.value.faults == (f"{path} is damaged, or is not shardmill's.",)
    assert shardmill.inspect(output.prefix)["warnings"] == list(failure.value.faults)
    with pytest.raises(InputError, match="no record of which"):
        clean(output, only_unused=True)
    assert clean(output, only_unused=False).freed_files
    run_inline("corpus", job, tmp_path / "out")
    shardmill.verify(output.prefix)
