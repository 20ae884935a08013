"""The package as a new user gets it: no extras, no checkout, no caches, and no right to write to the installation."""

import os
import subprocess
import sys
import venv

import pytest
from huggingface_hub.constants import HF_HOME

from helpers.jobs import FLOWS, make_job, run_inline, to
from helpers.support import ROOT, data_files, flags, sentences, write_lines

pytestmark = pytest.mark.outside

# Unlike a file's mode, a read-only mount also binds root.
READ_ONLY = ["unshare", "-rm", "sh", "-c", 'mount --bind "$0" "$0" && mount -o remount,bind,ro "$0" && exec "$@"']


class Installation:
    def __init__(self, folder):
        self.prefix, self.home = folder / "environment", folder / "home"
        self.home.mkdir()
        venv.create(self.prefix, with_pip=True)

    def install(self, source):
        pip = [self.prefix / "bin/pip", "--quiet"]
        subprocess.run([*pip, "uninstall", "--yes", "shardmill"], check=True)
        subprocess.run([*pip, "install", "--constraint", ROOT / "constraints.txt", source], check=True)

    def run(self, program, *arguments, status=0):
        environment = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "XDG_"))}
        done = subprocess.run(
            [*READ_ONLY, self.prefix, self.prefix / "bin" / program, *map(str, arguments)],
            env=environment | {"HOME": str(self.home), "HF_HOME": HF_HOME},
            cwd=self.home,
            capture_output=True,
            text=True,
        )
        assert done.returncode == status, done.stderr
        return done

    def check_flows(self, folder, *more):
        for flow in FLOWS:
            job = make_job(flow, folder / flow) | {"shard_size": "1MB"}
            if flow == "tlm":
                # Enough for the kernels, which have to be compiled somewhere.
                write_lines(job["input_src"], sentences(2000, 0))
                write_lines(job["input_trg"], sentences(2000, 1))
            output, expected = folder / f"{flow}-out", folder / f"{flow}-expected"
            self.run("shardmill", flow, *flags(job | to(flow, output)), *more)
            run_inline(flow, job, expected)
            assert data_files(output) == data_files(expected)
            self.run("shardmill", "verify", output)
            assert f"{folder / flow}/" in self.run("shardmill", "inspect", output, "--item", 0).stdout


def test_a_wheel_and_a_git_url_work_without_extras(tmp_path):
    installed = Installation(tmp_path)
    subprocess.run([sys.executable, "-m", "build", "--outdir", tmp_path, ROOT], check=True, capture_output=True)
    installed.install(next(tmp_path.glob("*.whl")))
    assert "Read-only" in installed.run("python", "-c", f"open('{installed.prefix}/x', 'w')", status=1).stderr
    installed.check_flows(tmp_path / "wheel")
    assert any(installed.home.rglob("*.nbc"))

    job = ["corpus", "--tokenizer", "bytes", "--input", write_lines(tmp_path / "in.txt", ["text"]), "--output"]
    structures = ["atoms", "--train_file", ROOT / "tests/released/format-1/input/train.xyz", "--h5_prefix", "out/"]
    needing = {
        "dask": [*job, "out", "--runner", "dask"],
        "s3": [*job, "s3://bucket/out"],
        "parquet": [*job, "out", "--format", "parquet"],
        "lmdb": [*structures, "--format", "aselmdb"],
    }
    for extra, arguments in needing.items():
        assert f'pip install "shardmill[{extra}]"' in installed.run("shardmill", *arguments, status=2).stderr
    assert "`torch` extra" in installed.run("python", "-c", "from shardmill.loaders import *", status=1).stderr

    installed.install(f"git+{ROOT.as_uri()}")
    installed.check_flows(tmp_path / "git", "--runner", "inline")
    assert "--max_pos" in installed.run("python", "-m", "flows.tlm", "--help").stdout
    assert "--max_pos" in installed.run("python", "-m", "shardmill", "tlm", "--help").stdout
    write_lines(installed.home / "flows/etl.py", ["print('my own flow')"])
    assert installed.run("python", "-m", "flows.etl").stdout == "my own flow\n"
