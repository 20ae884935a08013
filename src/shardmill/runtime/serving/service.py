"""Serves deployments until it is stopped, and then updates the state of the runs that it cut short."""

import json
import os
import shlex
import sys
import time
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from itertools import filterfalse
from typing import Any, NoReturn
from uuid import UUID

import httpx
from prefect import State, get_client
from prefect.client.schemas.filters import FlowRunFilter
from prefect.exceptions import ObjectNotFound
from prefect.settings import get_current_settings, temporary_settings
from prefect.states import Cancelled, Crashed

from shardmill.errors import InputError, RunError, redact
from shardmill.runtime.prefect.server import bypass_proxies
from shardmill.runtime.prefect.tasks import end_tasks_of
from shardmill.runtime.serving.deployments import Deployment, Launcher
from shardmill.runtime.serving.discovery import UI_PATH, advertised, is_locked
from shardmill.runtime.serving.ui_server import UiServer, ui_server

_UNFINISHED = {"type": {"any_": ["PENDING", "RUNNING", "CANCELLING"]}}
_CUT_SHORT = {"state": {"type": {"any_": ["CANCELLED", "CRASHED"]}}}
_SECONDS_BETWEEN_SWEEPS = 10
_NO_RETRIES: dict[Any, Any] = {"PREFECT_CLIENT_MAX_RETRIES": 0, "PREFECT_API_REQUEST_TIMEOUT": 10}


def serve(
    deployments: Sequence[Deployment], folder: str, limit: int, port: int | None, state_dir: str | None
) -> NoReturn:
    with ExitStack() as stack:
        server = None
        if get_current_settings().api.url:
            _check_configured_server(port is not None or bool(state_dir))
            _check_sizes(deployments)
        else:
            server = _start_server(stack, port, state_dir)
        settings = get_current_settings().to_environment_variables(exclude_unset=True)
        launcher, served = Launcher(folder, limit, os.environ | settings), list[UUID]()
        stack.callback(_wind_down, launcher, served)
        if server:
            if not server.wait_until_ready():
                raise RunError("The Prefect server did not start. If its database is damaged, give a new --state_dir.")
            _recover()
            stack.enter_context(advertised(server.url, server.auth, server.notes))
        served += launcher.serve(deployments)
        _announce(deployments, served, server)
        swept = 0.0
        while launcher.child.poll() is None:
            if server and server.child.poll() is not None:
                raise RunError("The Prefect server ended. Start `shardmill serve` again.")
            if server and time.monotonic() - swept > _SECONDS_BETWEEN_SWEEPS:
                _end_terminal_runs(server)
                # The server may record a task's start only after its run has been cut short.
                end_tasks_of(_CUT_SHORT)
                swept = time.monotonic()
            time.sleep(0.5)
        raise RunError("Prefect's runner ended. Check that the server is up, and start `shardmill serve` again.")


def _check_configured_server(has_server_flags: bool) -> None:
    url = get_current_settings().api.url
    if has_server_flags:
        raise InputError(
            "--port and --state_dir apply only when `shardmill serve` starts its own server, but PREFECT_API_URL is "
            f"{url}. Remove the flags, or unset it."
        )
    try:
        with temporary_settings(_NO_RETRIES), get_client(sync_client=True) as client:
            client.read_deployments(limit=1)
    except (httpx.HTTPError, httpx.InvalidURL, RuntimeError, ValueError) as error:
        cause = f"status {error.response.status_code}" if isinstance(error, httpx.HTTPStatusError) else "no answer"
        raise RunError(
            f"Cannot use the Prefect server at {url} ({cause}). Check PREFECT_API_URL and PREFECT_API_AUTH_STRING."
        ) from None


def _check_sizes(deployments: Sequence[Deployment]) -> None:
    limit = get_current_settings().server.api.max_parameter_size
    for deployment in deployments:
        if 0 < limit < len(json.dumps(deployment.parameters)):
            raise InputError(
                f"The options of {deployment.full_name} take more than the {limit:,} bytes that Prefect stores. Name "
                "its files by a folder or glob, or raise PREFECT_SERVER_API_MAX_PARAMETER_SIZE here and on the server."
            )


def _chosen_password() -> str:
    current = get_current_settings()
    secret = current.server.api.auth_string or current.api.auth_string
    return secret.get_secret_value() if secret else ""


def _start_server(stack: ExitStack, port: int | None, state_dir: str | None) -> UiServer:
    server = stack.enter_context(ui_server(port, state_dir, _chosen_password()))
    print("Starting the Prefect server.", file=sys.stderr)
    bypass_proxies()
    settings: dict[Any, Any] = {
        "PREFECT_API_URL": server.url,
        "PREFECT_UI_URL": server.url.removesuffix("/api") + UI_PATH,
        "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": False,
        "PREFECT_API_AUTH_STRING": server.auth,
    }
    stack.enter_context(temporary_settings(settings))
    return server


def _recover() -> None:
    """If the last `serve` was killed, its runs still hold their jobs' slots, and a job since removed is scheduled."""
    with get_client(sync_client=True) as client:
        earlier = [deployment.id for deployment in client.read_deployments() if not deployment.work_pool_name]
    if earlier:
        _close({"deployment_id": {"any_": earlier}}, Crashed(message="`shardmill serve` was killed."), earlier)


def _end_terminal_runs(server: UiServer) -> None:
    """Those that left a `RunNote`. After a failure the note stays, for the next sweep."""
    for note in filterfalse(is_locked, server.notes.glob("*.json")):
        with suppress(httpx.HTTPError, FileNotFoundError):
            try:
                state: State[Any] = State.model_validate_json(note.read_bytes())
            except ValueError:
                state = Crashed(message="The run's process was killed. Run the command again to resume.")
            _close({"id": {"any_": [note.stem]}}, state, deployments=[])
            note.unlink()


def _wind_down(launcher: Launcher, served: list[UUID]) -> None:
    cut_short = launcher.stop()
    # The server may be what failed.
    with suppress(httpx.HTTPError, RuntimeError, ObjectNotFound), temporary_settings(_NO_RETRIES):
        if served:
            _close({"id": {"any_": cut_short}}, Cancelled(message="`shardmill serve` was stopped."), served)


def _close(runs: dict[str, Any], state: State[Any], deployments: Iterable[UUID]) -> None:
    """End the unfinished ones of these runs, and pause the deployments, so that no missed runs pile up."""
    with get_client(sync_client=True) as client:
        for run in client.read_flow_runs(flow_run_filter=FlowRunFilter.model_validate(runs | {"state": _UNFINISHED})):
            client.set_flow_run_state(run.id, state, force=True)
            end_tasks_of({"id": {"any_": [run.id]}})
        for deployment in deployments:
            client.pause_deployment(deployment)


def _announce(deployments: Sequence[Deployment], served: Sequence[UUID], server: UiServer | None) -> None:
    settings = get_current_settings()
    ui_url = server.url.removesuffix("/api") if server else settings.ui_url
    print(redact(f"Prefect UI: {ui_url}\nPrefect API: {settings.api.url}"))
    # The password itself stays out of the output, which may go to a log that others read.
    if server and server.password_file:
        print(f"Log in with the line that this prints: cat {shlex.quote(str(server.password_file))}")
    elif server:
        print("Log in with the auth string of your Prefect settings.")
    with get_client(sync_client=True) as client:
        for deployment, deployment_id in zip(deployments, served, strict=True):
            when = "no schedule"
            if schedule := deployment.schedule:
                when = f"{schedule.cron} ({schedule.timezone})"
                # A schedule that was switched off in the UI stays off across a restart.
                if not any(each.active for each in client.read_deployment_schedules(deployment_id)):
                    when += ", paused: switch it on in the UI"
            print(f"  {deployment.full_name:<30} {when}")
    print("Serving. Ctrl-C stops it.", flush=True)
