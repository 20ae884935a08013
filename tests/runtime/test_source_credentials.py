"""A credential in the URL of a source reaches nothing that is stored or shown."""

import os
import subprocess
import sys

import httpx
import pytest

import shardmill
from helpers.mixtures import PACKED, TEXTS
from helpers.support import command, flags
from helpers.web_server import web_server

SECRET = "dummy-secret"


@pytest.fixture
def sources():
    with web_server() as server:
        server.files |= {f"{name}.txt": "\n".join(texts).encode() for name, texts in TEXTS.items()}
        with_password = server.url.replace("://", f"://me:{SECRET}@")
        yield {"a": f"{with_password}/a.txt", "b": f"{server.url}/b.txt?signature={SECRET}"}


def files_with_the_secret(folder):
    return [path for path in folder.rglob("*") if path.is_file() and SECRET.encode() in path.read_bytes()]


@pytest.mark.parametrize(("name", "status"), [("a", 0), ("no name", 2)])
def test_the_command_shows_and_stores_none(sources, tmp_path, name, status):
    job = {"sources": [f"{name}={sources['a']}", f"b={sources['b']}"], "alpha": 0.5, "shuffle": True, **PACKED}
    done = command("corpus", *flags(job), "--tokenizer", "bytes", "--output", tmp_path, "--runner", "inline")
    assert done.returncode == status, done.stderr
    assert SECRET not in done.stdout + done.stderr
    assert files_with_the_secret(tmp_path) == []
    if not status:
        item = shardmill.inspect(tmp_path, item=0)
        assert item["source"][0].startswith("http://127.0.0.1")
        assert SECRET not in str(item)


@pytest.mark.outside
def test_prefect_gets_none_from_a_mapping(sources, tmp_path, prefect_server):
    options = {"sources": sources, "weights": {"a": 1, "b": 1}, "tokenizer": "bytes", "output": str(tmp_path)}
    script = f"import shardmill; shardmill.run('corpus', shuffle=True, workers=1, **{options!r})"
    environment = os.environ | prefect_server.environment
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert SECRET not in done.stdout + done.stderr
    assert files_with_the_secret(tmp_path) == []
    password = environment.get("PREFECT_API_AUTH_STRING")
    with httpx.Client(auth=tuple(password.split(":", 1)) if password else None, trust_env=False) as client:
        stored = {
            kind: client.post(f"{environment['PREFECT_API_URL']}/{kind}/filter", json={}).raise_for_status().text
            for kind in ("flow_runs", "task_runs", "logs", "artifacts")
        }
    assert "/b.txt" in stored["flow_runs"]
    assert [kind for kind, text in stored.items() if SECRET in text] == []
