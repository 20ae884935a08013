import os
import re
import subprocess
import sys

import pytest

from drills.jobs import EVERY_RUN
from helpers.stage_record import every_stage
from helpers.support import ROOT

pytestmark = pytest.mark.outside


def test_a_run_recovers_from_a_kill_in_every_stage_and_every_step_of_publishing(tmp_path):
    """In a process of its own, because the drills fork, which is safe only without threads."""
    search_path = os.pathsep.join([str(ROOT / "tests"), *filter(None, sys.path)])
    done = subprocess.run(
        [sys.executable, "-m", "drills", "--sweep", "publishing", *EVERY_RUN],
        env=os.environ | {"PYTHONPATH": search_path, "TMPDIR": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    reached = set(re.findall(r"at change \d+ in ([\w.]+):", done.stdout))
    unreached = every_stage().keys() - reached
    assert not unreached, "add a job to tests/drills/jobs.py that reaches these stages"
