"""What the wheel holds, and that its top-level `flows` and `tasks` leave a user's own modules working."""

import os
import stat

import pytest

from helpers.docker import copy_build_context
from helpers.support import ROOT, write_lines
from helpers.wheels import build_wheel


@pytest.fixture(scope="module")
def site_packages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site-packages")
    with build_wheel(ROOT, tmp_path_factory.mktemp("wheel"), "--wheel") as wheel:
        wheel.extractall(folder)
    return folder


@pytest.fixture(params=["wheel", "checkout"])
def installed(request, site_packages):
    """The entries that an installation adds to sys.path."""
    return str(site_packages) if request.param == "wheel" else os.pathsep.join([str(ROOT), str(ROOT / "src")])


@pytest.mark.parametrize("way", ["directly", "from the sdist", "in the image"])
def test_the_wheel_holds_flows_and_tasks_as_real_folders_in_both_places(tmp_path, way):
    project = copy_build_context(tmp_path / "source") if way == "in the image" else ROOT
    flags = [] if way == "from the sdist" else ["--wheel"]
    with build_wheel(project, tmp_path, *flags) as wheel:
        assert not any(stat.S_ISLNK(entry.external_attr >> 16) for entry in wheel.infolist())
        assert {name.partition("/")[0] for name in wheel.namelist() if ".dist-info/" not in name} == {
            "flows",
            "shardmill",
            "tasks",
        }
        for source in [*ROOT.glob("flows/**/*.py"), *ROOT.glob("tasks/**/*.py")]:
            name = source.relative_to(ROOT).as_posix()
            assert wheel.read(name) == wheel.read(f"shardmill/{name}") == source.read_bytes()


def test_the_released_ways_to_reach_a_flow_stay(python, site_packages):
    assert "--max_pos" in python("-m", "flows.tlm", "--help", PYTHONPATH=str(site_packages))
    script = """
from prefect.flows import load_flow_from_entrypoint
flow = load_flow_from_entrypoint("flows.tlm.tlm")
import flows.tlm, shardmill.flows.tlm
assert flow is flows.tlm.tlm is shardmill.flows.tlm.tlm
print(flows.tlm.__file__)
"""
    assert python("-c", script, PYTHONPATH=str(site_packages)) == str(site_packages / "shardmill/flows/tlm.py")


def test_a_users_folders_without_an_init_file_come_first(python, tmp_path, installed):
    modules = ["flows.etl", "flows.atoms", "flows.commands.load", "tasks.findings", "tasks.tlm.stages"]
    for name in modules:
        write_lines(tmp_path / f"{name.replace('.', '/')}.py", ["print('mine:', __name__)"])
    expected = "\n".join(f"mine: {name}" for name in modules)
    assert python("-c", f"import {', '.join(modules)}", PYTHONPATH=installed) == expected
    assert python("-c", f"import shardmill, {', '.join(modules)}", PYTHONPATH=installed) == expected
    assert python("-m", "flows.atoms", PYTHONPATH=installed) == "mine: __main__"
    assert "--max_pos" in python("-m", "flows.tlm", "--help", PYTHONPATH=installed)


def test_a_users_folder_may_join_the_path_after_the_first_import(python, tmp_path, installed):
    write_lines(tmp_path / "project/flows/etl.py", ["print('mine')"])
    assert (
        python("-c", "import flows, sys; sys.path.append('project'); import flows.etl", PYTHONPATH=installed) == "mine"
    )


@pytest.mark.parametrize("place", ["before", "after"])
def test_a_users_package_or_module_gets_the_name_wherever_it_is_on_the_path(python, tmp_path, installed, place):
    project = tmp_path / "project"
    write_lines(project / "flows/__init__.py", ["from .atoms import OWNER"])
    write_lines(project / "flows/atoms.py", ["OWNER = 'mine'"])
    write_lines(project / "tasks.py", ["OWNER = 'mine too'"])
    path = os.pathsep.join([str(project), installed] if place == "before" else [installed, str(project)])
    script = "import flows, tasks, flows.atoms; print(flows.OWNER, flows.atoms.OWNER, tasks.OWNER)"
    assert python("-c", script, PYTHONPATH=path) == "mine mine mine too"


def test_a_users_package_that_only_an_editable_installs_finder_knows_gets_the_name(python, tmp_path, installed):
    write_lines(tmp_path / "project/flows/__init__.py", ["OWNER = 'mine'"])
    script = """
import sys
from importlib.util import spec_from_file_location

class Finder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        return spec_from_file_location(name, "project/flows/__init__.py") if name == "flows" else None

sys.meta_path.append(Finder)
from flows import OWNER
print(OWNER)
"""
    assert python("-c", script, PYTHONPATH=installed) == "mine"


def test_another_copy_of_shardmill_is_not_taken_for_the_users_package(python, site_packages):
    path = os.pathsep.join(map(str, [site_packages, ROOT, ROOT / "src"]))
    assert python("-c", "import flows; print(*flows.__path__)", PYTHONPATH=path) == str(site_packages / "flows")


def test_other_import_hooks_still_see_a_users_modules(python, tmp_path):
    write_lines(tmp_path / "conftest.py", ["import shardmill"])
    write_lines(tmp_path / "tasks/__init__.py", [])
    write_lines(tmp_path / "tasks/test_own.py", ["def test_pytest_rewrote_this(): assert '@pytest_ar' in globals()"])
    assert "1 passed" in python("-m", "pytest", "tasks", PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
