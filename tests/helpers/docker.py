"""The image and the compose file, acted out by plain processes on loopback."""

import json
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from itertools import takewhile
from pathlib import Path

from helpers.support import ROOT, TOOLS, wait_for
from helpers.wheels import build_wheel

IS_ROOT = os.geteuid() == 0
# Without its capabilities root obeys file modes, and can still run a Python that lies in its home.
UNPRIVILEGED = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if IS_ROOT else []
POSTGRES_ACCOUNT = {"user": "postgres", "group": "postgres", "extra_groups": []} if IS_ROOT else {}


def compose_config(**variables):
    command = [TOOLS / "services/bin/docker-compose", "--file", ROOT / "docker/compose.yaml"]
    command += ["--env-file", ROOT / "docker/.env.example", "config", "--format", "json"]
    return subprocess.run(command, env=variables, capture_output=True, text=True, timeout=60)


def compose_services(**variables):
    done = compose_config(**variables)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout.replace("$$", "$"))["services"]


def instructions(kind):
    """The arguments of each such instruction in the Dockerfile."""
    lines = (ROOT / "docker/Dockerfile").read_text().replace("\\\n", " ").splitlines()
    return [shlex.split(line)[1:] for line in lines if line.startswith(f"{kind} ")]


def copy_build_context(folder):
    """What the Dockerfile's first stage copies. As with Docker, a link inside a folder stays a link."""
    folder.mkdir()
    for *sources, target in takewhile(lambda words: not words[0].startswith("--from"), instructions("COPY")):
        for source in sources:
            if (ROOT / source).is_dir():
                ignored = shutil.ignore_patterns("__pycache__")
                shutil.copytree(ROOT / source, folder / target, symlinks=True, ignore=ignored)
            else:
                shutil.copy(ROOT / source, folder / target)
    return folder


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Stack(ExitStack):
    """Changes only the paths, hosts and ports. The libraries are those of the tests' own environment."""

    def __init__(self, root, services):
        super().__init__()
        self.root, self.services, self.port = root, services, free_port()
        self._addresses = {"server:4200": f"127.0.0.1:{self.port}", "4200": str(self.port), "5432": str(free_port())}
        self._addresses |= {"0.0.0.0": "127.0.0.1", "postgres": "127.0.0.1"}
        for folder in ("app", "cache", "data", "tmp"):
            (root / folder).mkdir()

    def build(self):
        with build_wheel(copy_build_context(self.root / "source"), self.root / "wheel", "--wheel") as wheel:
            wheel.extractall(self.root / "site")
        *files, target = instructions("COPY")[-1]
        for file in files:
            shutil.copy(ROOT / file, self._here(target))
        last_run = instructions("RUN")[-1]
        self.run("register", last_run[: last_run.index("&&")], {"HF_HUB_OFFLINE": "1"})
        installation = [self.root / "site", self.root / "app"]
        subprocess.run(["chmod", "-R", "a-w", *installation], check=True)
        self.callback(subprocess.run, ["chmod", "-R", "u+w", *installation], check=True)

    def run(self, name, command=None, variables=None):
        """As `docker compose run`."""
        with self._process(name, command, variables) as process:
            assert process.wait(900) == 0, self.log(name)

    def start(self, name, command=None, variables=None, **account):
        """As `docker compose up --wait`."""
        process = self.enter_context(self._process(name, command, variables, **account))
        check = self.services[name].get("healthcheck")

        def is_up():
            assert process.poll() is None, self.log(name)
            return not check or not subprocess.run(map(self._here, check["test"][1:]), **quietly).returncode

        quietly = {"env": self._environment(name), "capture_output": True}
        wait_for(is_up, 300, pause=1)

    def start_postgres(self):
        """Does what the entry point of PostgreSQL's image does with its variables."""
        given = self.services["postgres"]["environment"]
        programs = max(Path("/usr/lib/postgresql").glob("*/bin"))
        # pytest's folder is closed to other users.
        home = Path(self.enter_context(tempfile.TemporaryDirectory()))
        (home / "password").write_text(given["POSTGRES_PASSWORD"])
        if IS_ROOT:
            shutil.chown(home, "postgres")
        settings = {"cwd": home, **POSTGRES_ACCOUNT}
        create = [programs / "initdb", "data", "--no-sync", "--encoding=UTF8", "--auth=scram-sha-256"]
        subprocess.run([*create, "--pwfile=password", "-U", given["POSTGRES_USER"]], check=True, **settings)
        alone = [programs / "postgres", "--single", "-D", "data", "postgres"]
        subprocess.run(alone, input=f"CREATE DATABASE {given['POSTGRES_DB']}\n", text=True, check=True, **settings)
        serve = [str(programs / "postgres"), "-D", "data", "-h", "127.0.0.1", "-p", "5432", "-k", ""]
        self.start("postgres", serve, **settings)

    def log(self, name):
        return (self.root / f"{name}.log").read_text()

    def _here(self, text):
        if re.match(r"/(app|cache|data|tmp)(/|$)", text) and not text.startswith(str(self.root)):
            return f"{self.root}{text}"
        words = r"server:4200|\b4200\b|^5432$|^0\.0\.0\.0$|^postgres$"
        return re.sub(words, lambda found: self._addresses[found[0]], text)

    def _environment(self, name):
        image = dict(pair.split("=", 1) for pairs in instructions("ENV") for pair in pairs)
        given = {key: self._here(value) for key, value in (image | self.services[name]["environment"]).items()}
        ours = ("PREFECT_", "NUMBA_", "XDG_", "SHARDMILL_")
        inherited = {key: value for key, value in os.environ.items() if not key.startswith(ours)}
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        return inherited | given | {"PATH": path, "PYTHONPATH": str(self.root / "site")}

    @contextmanager
    def _process(self, name, command, variables, **account):
        words = [*([] if account else UNPRIVILEGED), *map(self._here, command or self.services[name]["command"])]
        settings = {"env": self._environment(name) | (variables or {}), "cwd": self.root / "data", **account}
        with open(self.root / f"{name}.log", "w") as log:
            process = subprocess.Popen(words, stdout=log, stderr=log, start_new_session=True, **settings)
        try:
            yield process
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(20)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
