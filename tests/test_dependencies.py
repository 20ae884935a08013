"""pyproject.toml names every package that the code imports, and its lower bounds work."""

import ast
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from helpers.jobs import FLOWS, make_job, run_inline, to
from helpers.support import ROOT, data_files, flags

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = [line for extra, lines in PROJECT["optional-dependencies"].items() if extra != "dev" for line in lines]
REQUIREMENTS = [Requirement(line) for line in PROJECT["dependencies"] + EXTRAS]
# `compression` is in the standard library from Python 3.14.
NOT_INSTALLED = {*sys.stdlib_module_names, "compression", "shardmill", "flows", "tasks"}


def imported_modules():
    for path in (path for folder in ("src", "flows", "tasks") for path in (ROOT / folder).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module


def test_every_imported_package_is_declared():
    declared = {canonicalize_name(requirement.name) for requirement in REQUIREMENTS}
    providers = packages_distributions()
    imported = {module.partition(".")[0] for module in imported_modules()} - NOT_INSTALLED
    assert "numpy" in imported
    assert {name for name in imported if declared.isdisjoint(map(canonicalize_name, providers.get(name, [])))} == set()


def test_every_dependency_has_a_lower_bound():
    assert [each.name for each in REQUIREMENTS if ">=" not in {rule.operator for rule in each.specifier}] == []


@pytest.mark.outside
@pytest.mark.parametrize("flow", FLOWS)
def test_the_lowest_versions_write_the_same_data(flow, tmp_path):
    program = ROOT / ".tools/lowest/bin/shardmill"
    assert program.exists(), "run `make .tools/lowest/ready`"
    job = make_job(flow, tmp_path / "in") | {"shard_size": "1MB", "workers": 1}
    # One flow goes through the server and the pool, which all of them share.
    runner = "process" if flow == "corpus" else "inline"
    arguments = flags(job | to(flow, tmp_path / "out") | {"runner": runner})
    done = subprocess.run([program, flow, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    run_inline(flow, job, tmp_path / "expected")
    found, expected = data_files(tmp_path / "out"), data_files(tmp_path / "expected")
    assert found.keys() == expected.keys()
    # HDF5's bytes depend on the library's version.
    assert [name for name in found if found[name] != expected[name] and not str(name).endswith(".h5")] == []
