"""Creates the work pools that a prefect.yaml names, and deploys its flows. It may be run again.

`prefect work-pool create` would make the server ask GitHub for a list of worker types.

usage: python docker/register.py deployments/prefect.yaml
"""

import os
import sys
from contextlib import suppress
from pathlib import Path

import yaml
from prefect import get_client
from prefect.client.schemas.actions import WorkPoolCreate
from prefect.exceptions import ObjectAlreadyExists
from prefect.workers.process import ProcessWorker


def main(file: str) -> None:
    deployments = yaml.safe_load(Path(file).read_text("utf-8"))["deployments"]
    template = ProcessWorker.get_default_base_job_template()
    with get_client(sync_client=True) as client:
        for name in {deployment["work_pool"]["name"] for deployment in deployments}:
            with suppress(ObjectAlreadyExists):
                client.create_work_pool(WorkPoolCreate(name=name, type="process", base_job_template=template))
    os.execl(sys.executable, sys.executable, "-m", "prefect", "--no-prompt", "deploy", "--all", "--prefect-file", file)


if __name__ == "__main__":
    main(sys.argv[1])
