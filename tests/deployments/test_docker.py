"""docker/, without a Docker engine."""

import random
import runpy
import secrets
import subprocess

import httpx
import pytest

from flows.asm import asm
from flows.atoms import atoms
from flows.corpus import corpus
from flows.tlm import tlm
from helpers.docker import Stack, compose_config, compose_services, instructions
from helpers.support import BERT, GPT2, ROOT, TOOLS, data_files, sentences, wait_for, write_lines

pytestmark = pytest.mark.outside

# With characters that would break a URL.
VARIABLES = {
    "SHARDMILL_PASSWORD": f"{secrets.token_hex()}:@$x",
    "POSTGRES_PASSWORD": f"{secrets.token_hex()}/@%#$x",
    "SHARDMILL_DATA": "/srv/data",
}
SIDES = {"input_src": ["in/train.asm"], "input_trg": ["in/train.eqn"]}
# Each flow's output option, and its others. Between them they use every family of tokenizers.
JOBS = {
    "unigram": (tlm, "output", SIDES | {"runner": "process", "workers": 2}),
    "wordpiece": (tlm, "output", SIDES | {"model_name": BERT}),
    "bpe": (corpus, "output", {"input": ["in/train.eqn"], "input_format": "text", "tokenizer": GPT2}),
    "asm": (asm, "output", {"input": "in", "vocab_size": 200}),
    "atoms": (atoms, "h5_prefix", {"train_file": ["in/train.xyz"], "compute_statistics": True}),
}


def test_the_dockerfile_passes_its_linter_and_does_not_end_as_root():
    # Its slow checks would ask a registry about the base image.
    lint = [TOOLS / "tally/bin/tally", "lint", "--slow-checks=off", "--fail-level=warning", "--context=."]
    done = subprocess.run([*lint, "docker/Dockerfile"], cwd=ROOT, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr
    assert instructions("USER")[-1] == ["1000:1000"]


@pytest.mark.parametrize("missing", VARIABLES)
def test_compose_has_no_default_for(missing):
    done = compose_config(**{name: value for name, value in VARIABLES.items() if name != missing})
    assert done.returncode
    assert f"{missing} is missing a value: set it in docker/.env" in done.stderr


def test_only_the_server_is_published_and_only_on_loopback():
    services = compose_services(**VARIABLES)
    ports = [(name, port.get("host_ip")) for name, service in services.items() for port in service.get("ports", [])]
    assert ports == [("server", "127.0.0.1")]


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("stack"), compose_services(**VARIABLES)) as stack:
        stack.build()
        stack.start_postgres()
        stack.start("server")
        stack.run("register")
        # Every `docker compose up` runs it again.
        stack.run("register")
        stack.start("worker")
        folder = stack.root / "data/in"
        rng = random.Random(1)
        code = [" ; ".join(f"mov ${rng.randrange(999):#x},%rax" for _ in range(9)) for _ in range(3000)]
        write_lines(folder / "train.asm", code)
        write_lines(folder / "train.eqn", sentences(3000, seed=2))
        runpy.run_path(ROOT / "examples/atoms/make_structures.py")["main"](folder)
        assert (folder / "train.xyz").stat().st_size > 64 << 10
        yield stack


@pytest.fixture
def api(stack):
    auth = ("admin", VARIABLES["SHARDMILL_PASSWORD"])
    with httpx.Client(base_url=f"http://127.0.0.1:{stack.port}", auth=auth, trust_env=False, timeout=60) as api:
        yield api


def final_state(api, flow, parameters):
    deployment = api.get(f"/api/deployments/name/{flow}/pool").raise_for_status().json()
    created = api.post(f"/api/deployments/{deployment['id']}/create_flow_run", json={"parameters": parameters})
    address = f"/api/flow_runs/{created.raise_for_status().json()['id']}"
    wait_for(lambda: api.get(address).json()["state_type"] in ("COMPLETED", "FAILED", "CRASHED"), 400, pause=1)
    return api.get(address).json()["state"]


def test_the_server_needs_its_password_and_keeps_four_deployments_in_postgres(stack, api):
    assert api.post("/api/deployments/count", auth=None).status_code == 401
    assert api.post("/api/deployments/count", auth=("admin", "")).status_code == 401
    assert api.post("/api/deployments/count").json() == 4
    assert not list(stack.root.rglob("prefect.db"))
    assert "<html" in api.get("/", follow_redirects=True).text
    assert list((stack.root / "tmp/prefect-ui").rglob("index.html"))
    assert api.get("/ui-settings").json()["api_url"] == "/api"


@pytest.mark.parametrize("job", JOBS)
def test_a_run_on_the_pool_writes_a_local_runs_bytes_and_compiles_nothing(stack, api, job, monkeypatch):
    flow, output, options = JOBS[job]
    state = final_state(api, flow.name, {"runner": "inline", output: f"pool/{job}/"} | options)
    assert state["type"] == "COMPLETED", stack.log("worker")
    assert not list((stack.root / "tmp").rglob("*.nbc"))
    monkeypatch.chdir(stack.root / "data")
    flow(**options | {"runner": "inline", output: f"local/{job}/"})
    # statistics.json names the folder that it lies in.
    found, expected = (
        {name: data.replace(f"{side}/{job}".encode(), b"") for name, data in data_files(f"{side}/{job}").items()}
        for side in ("pool", "local")
    )
    assert len(found) >= 2
    assert found == expected


def test_bad_input_is_a_failed_run_with_its_message(api):
    state = final_state(api, "corpus", {"input": ["absent.jsonl"], "output": "none", "tokenizer": "bytes"})
    assert state["type"] == "FAILED"
    assert "absent.jsonl" in state["message"]


def test_another_processor_compiles_its_own_kernels(stack, tmp_path):
    shuffle = """
import random, numpy
from shardmill.atoms.shuffle_kernel import shuffle_like_python
order, expected = numpy.arange(99), list(range(99))
shuffle_like_python(order, random.Random(1))
random.Random(1).shuffle(expected)
assert order.tolist() == expected
"""
    home = {"HOME": str(tmp_path)}
    stack.run("register", ["python", "-c", shuffle], home)
    assert not list(tmp_path.rglob("*.nbc"))
    stack.run("register", ["python", "-c", shuffle], home | {"NUMBA_CPU_NAME": "generic"})
    assert list(tmp_path.rglob("*.nbc"))
