"""deployments/prefect.yaml. Its deployments are run in test_docker.py."""

import os
import subprocess
import sys

from helpers.support import ROOT
from shardmill.options import FLOWS
from shardmill.options.declare import declared


def test_prefect_deploy_registers_every_flow_with_its_form(prefect_server, tmp_path):
    # From a folder without the source, as on a machine where shardmill is only installed.
    done = subprocess.run(
        [sys.executable, ROOT / "docker/register.py", ROOT / "deployments/prefect.yaml"],
        env=os.environ | prefect_server.environment | {"PREFECT_HOME": str(tmp_path)},
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    for flow, options in FLOWS.items():
        deployment = prefect_server.get(f"/deployments/name/{flow}/pool").raise_for_status().json()
        assert deployment["work_pool_name"] == "shardmill"
        form = deployment["parameter_openapi_schema"]["properties"]
        assert form.keys() == declared(options).keys()
        for name, option in declared(options).items():
            assert form[name]["description"].startswith(option.help)
            assert "default" not in form[name]
        # It is left for the worker to fill in.
        [step] = deployment["pull_steps"]
        assert list(step.values()) == [{"directory": "{{ $SHARDMILL_WORK_DIR }}"}]
