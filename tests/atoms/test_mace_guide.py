"""The commands of docs/mace.md, up to the model that the real mace_run_train saves."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from helpers.mace import MACE_ENVIRONMENT
from helpers.support import ROOT


@pytest.mark.outside
def test_the_guide_trains_a_model_and_tests_it_on_each_config_type(tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    script = "".join(re.findall(r"```sh\n(.*?)```", (ROOT / "docs/mace.md").read_text(), re.DOTALL))
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    done = subprocess.run(
        ["bash", "-ec", script], cwd=tmp_path, env=MACE_ENVIRONMENT | {"PATH": path}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "guide/structures/train.xyz" in done.stdout.partition("Item 0 of train")[2]
    assert "Using statistics json file" in done.stdout
    errors = done.stdout.rpartition("Error-table on TEST")[2]
    assert re.findall(r"Default_(\w+) +\| +[\d.]+ ", errors) == ["alloy", "copper"]
    assert (tmp_path / "guide/model/tiny.model").exists()
