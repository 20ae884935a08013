"""`shardmill serve`: the flows in Prefect's UI, and jobs on their schedules."""

import os
from collections.abc import Sequence

from shardmill.api import flow_named
from shardmill.cli import COMMANDS
from shardmill.options import FLOWS
from shardmill.options.flags import Parser
from shardmill.options.jobs import JobsFile, read_jobs
from shardmill.storage.files import read_bytes


def serve_command(arguments: Sequence[str]) -> None:
    parser = Parser(
        prog="shardmill serve",
        description=COMMANDS["serve"],
        epilog="Uses the Prefect server set in PREFECT_API_URL or your Prefect profile. "
        "If none is set, it starts one on 127.0.0.1.",
    )
    parser.add_argument(
        "jobs",
        nargs="?",
        metavar="JOBS.yaml",
        help="A YAML file of jobs, each with a flow, its options and an optional cron schedule.",
    )
    parser.add_argument("--port", type=int, metavar="N", help="The server's port. 0 picks a free port. Default: 4200.")
    parser.add_argument(
        "--state_dir",
        "--state-dir",
        metavar="PATH",
        help="Folder for the server's database. Default: shardmill/server in the user's data folder.",
    )
    parser.add_argument(
        "--limit", type=int, default=4, metavar="N", help="Maximum number of concurrent runs. Default: 4."
    )
    flags = parser.parse_args(arguments)
    if not 0 <= (flags.port or 0) < 1 << 16:
        parser.error("--port must be from 0 to 65535")
    if flags.limit < 1:
        parser.error("--limit must be at least 1")
    listed = read_jobs(flags.jobs, read_bytes) if flags.jobs else JobsFile(os.getcwd(), [])

    # Prefect takes seconds to import, which --help and a mistake need not wait for.
    from shardmill.runtime.serving.deployments import deployments_of
    from shardmill.runtime.serving.service import serve

    flows = {name: flow_named(name) for name in FLOWS}
    serve(deployments_of(flows, listed.jobs), listed.folder, flags.limit, flags.port, flags.state_dir)
