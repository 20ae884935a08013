import os
import subprocess
import sys

import pytest


@pytest.fixture
def python(tmp_path):
    """Runs a new interpreter in the test's folder, and returns what it printed."""

    def run(*arguments, **variables):
        command = [sys.executable, *map(str, arguments)]
        done = subprocess.run(command, cwd=tmp_path, env=os.environ | variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    return run
