import socket

import pytest

from flows.asm import asm
from flows.atoms import atoms
from flows.corpus import corpus
from flows.tlm import tlm
from helpers.support import ROOT
from shardmill.cli.commands import serve_command
from shardmill.errors import InputError
from shardmill.options.jobs import read_jobs
from shardmill.runtime.serving.deployments import deployments_of
from shardmill.runtime.serving.ui_server import _own_password
from shardmill.storage.files import read_bytes

JOB = """\
jobs:
  - name: nightly
    flow: corpus
    cron: "30 2 * * *"
    timezone: Europe/Berlin
    options:
      input: documents
      output: out
      tokenizer: bytes
"""


def deployed(file):
    flows = {flow.name: flow for flow in (tlm, atoms, corpus, asm)}
    return {each.full_name: each for each in deployments_of(flows, read_jobs(str(file), read_bytes).jobs)}


def test_the_example_is_deployed_with_its_config_files_read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    nightly = deployed(ROOT / "deployments/jobs.yaml")["tlm/nightly"]
    expected = {"input_src": ["examples/tlm/train.en"], "max_pos": 64, "output": "demo-output/tlm"}
    assert {name: nightly.parameters[name] for name in expected} == expected
    assert not {"config", "engine"} & nightly.parameters.keys()
    assert (nightly.schedule.cron, nightly.schedule.timezone) == ("30 2 * * *", "Europe/Berlin")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_paths_start_from_the_working_folder_unless_the_file_names_one(tmp_path, monkeypatch, encoding):
    file = tmp_path / "etc/jobs.yaml"
    file.parent.mkdir()
    monkeypatch.chdir(tmp_path)
    for heading, folder in ("", tmp_path), ("folder: .\n", file.parent):
        file.write_text(heading + JOB, encoding, newline="\r\n")
        assert read_jobs("etc/jobs.yaml", read_bytes).folder == str(folder)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (JOB, "", "line 1: expected `jobs:`"),
        ("jobs:", "folder: nowhere\njobs:", "line 1: folder: .* is not a folder"),
        (JOB, "jobs: []", "line 1: expected `jobs:`"),
        (JOB, "- a", "line 1: expected lines of `key: value`"),
        (JOB, "jobs:\n  - a", "line 2: expected lines of `key: value`"),
        ("jobs:", "job:", "line 1: unknown key `job`. Did you mean jobs"),
        ("    flow: corpus\n", "", "line 2: flow: expected one of"),
        ("    flow: corpus\n", "    flow: corpus\n    flow: tlm\n", "line 3 and in .*line 4"),
        ("nightly", "[a]", "line 2: name: expected a valid string"),
        ("nightly", "a/b", "line 2: name: expected"),
        ("nightly", "manual", "line 2: name: expected"),
        ("corpus", "corpse", "line 3: flow: expected one of tlm, atoms, corpus, asm"),
        ("cron:", "corn:", "line 4: unknown key `corn`. Did you mean cron"),
        ("30 2", "30 25", "line 4: cron: expected minute, hour"),
        ("2 * *", "2 30 2", "line 4: cron: no date matches"),
        ('"30 2 * * *"', "*/5 * * * *", "line 4: not valid YAML: .*alias"),
        ("Berlin", "Berln", "line 5: timezone: unknown timezone .* Did you mean Europe/Berlin"),
        ("output:", "outptu:", "line 8: unknown key `outptu`. Did you mean output"),
        ("      output: out\n", "", "line 2: --output is required"),
        ("bytes\n", "bytes\n      workers: many\n", "line 10: --workers: expected a valid integer"),
        ("bytes\n", "bytes\n      config: absent.yaml\n", "line 10: --config absent.yaml: "),
        ("documents", "ftp://me:secret@host.invalid/a", "line 2: input holds a credential"),
        ("bytes\n", "bytes\n" + JOB[6:], "line 10: the job in .* has the same name"),
        ("bytes\n", "bytes\n" + JOB[6:].replace("nightly", "b").replace(": out", ": ./out/"), "line 10: .*same output"),
    ],
)
def test_a_mistake_is_named_with_its_line(tmp_path, old, new, message):
    (tmp_path / "jobs.yaml").write_text(JOB.replace(old, new))
    with pytest.raises(InputError, match=f"jobs.yaml, {message}"):
        deployed(tmp_path / "jobs.yaml")


def test_jobs_share_settings_through_a_merge(tmp_path):
    second = "  - <<: *job\n    name: other\n    cron:\n    options: {<<: *options, output: elsewhere}\n"
    first = JOB.replace("- name", "- &job\n    name").replace("options:", "options: &options")
    (tmp_path / "jobs.yaml").write_text(first + second)
    _, job = read_jobs(str(tmp_path / "jobs.yaml"), read_bytes).jobs
    assert (job.name, job.cron, job.timezone) == ("other", None, "Europe/Berlin")
    assert (job.options.input, job.options.output) == (["documents"], "elsewhere")


def test_sources_and_weights_may_be_mappings_but_hold_no_credential(tmp_path):
    job = JOB.replace("input: documents", "sources: {web: [a, b], code: c}\n      weights: {web: 3, code: 0.5}")
    (tmp_path / "jobs.yaml").write_text(job)
    parameters = deployed(tmp_path / "jobs.yaml")["corpus/nightly"].parameters
    assert (parameters["sources"], parameters["weights"]) == (["web=a", "web=b", "code=c"], ["web=3", "code=0.5"])
    (tmp_path / "jobs.yaml").write_text(job.replace("code: c", "code: 'ftp://me:secret@host.invalid/a'"))
    with pytest.raises(InputError, match="sources holds a credential"):
        deployed(tmp_path / "jobs.yaml")


def test_a_port_in_use_is_bad_input(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(InputError, match="Give another --port"):
        serve_command(["--port", str(taken.getsockname()[1]), "--state_dir", str(tmp_path)])


def test_a_state_folder_that_others_can_write_to_is_refused(tmp_path):
    tmp_path.chmod(0o777)
    with pytest.raises(InputError, match="Other users can write to"):
        serve_command(["--port", "0", "--state_dir", str(tmp_path)])


def test_the_password_lasts_unless_others_could_read_it(tmp_path):
    first = _own_password(path := tmp_path / "password")
    assert _own_password(path) == first
    path.chmod(0o644)
    assert _own_password(path) != first
    assert path.stat().st_mode & 0o777 == 0o600
