"""What the embedded server, and that of `shardmill serve`, need of Prefect beyond its public API."""

import base64
import gc
import hmac
import json
import re
import socket
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlsplit

import httpx
import sqlalchemy
import uvicorn
from fastapi import FastAPI
from prefect.server.api import admin, flow_runs, flows
from prefect.server.database.configurations import AioSqliteConfiguration
from prefect.server.database.orm_models import Base
from sqlalchemy.schema import CreateIndex, CreateTable
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_FLOW_RUN_CALLS = re.compile(r"/api/(admin/storage|flows/|flow_runs/([0-9a-f-]{36}(/set_state)?)?)")
_BUTTONS_AND_RUNS = re.compile(
    r"/(create_flow_run|pause_deployment|resume_deployment|schedules/[^/]+|flows/|flow_runs/|set_state)$"
)


def serve_throwaway_api(listener: socket.socket, database: Path, records: bool, auth: str) -> None:
    _create_tables(database)
    if records:
        _serve_on(listener, _whole_api(records))
    else:
        _serve_on(listener, _flow_runs_first(auth), lifespan="off")


def _create_tables(database: Path) -> None:
    """A new database needs the current tables, not ten seconds of migrations that lead to them."""
    engine = sqlalchemy.create_engine(f"sqlite:///{database}")
    with engine.begin() as connection:
        connection.exec_driver_sql("PRAGMA synchronous = OFF")
        # `create_all` fails, as the models declare some indexes twice.
        for table in Base.metadata.tables.values():
            connection.execute(CreateTable(table))
            for index in table.indexes:
                connection.execute(CreateIndex(index, if_not_exists=True))
    engine.dispose()


@cache
def _whole_api(records: bool) -> ASGIApp:
    from prefect.server.api.server import create_app

    return create_app(ephemeral=True, webserver_only=not records)


def _flow_runs_first(auth: str) -> ASGIApp:
    """A run needs three of Prefect's routers. The rest take longer to load than a small job does, so they wait.

    A call without the password goes to the whole API too, which refuses it.
    """
    routers = FastAPI()
    # Including a router would build each of its routes a second time.
    routers.router.routes += [route for module in (admin, flows, flow_runs) for route in module.router.routes]
    password = b"Basic " + base64.b64encode(auth.encode())

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        is_authorized = hmac.compare_digest(Headers(scope=scope).get("authorization", "").encode(), password)
        if scope["path"] == "/api/health":
            await JSONResponse(True)(scope, receive, send)
        elif is_authorized and _FLOW_RUN_CALLS.fullmatch(scope["path"]):
            await routers({**scope, "root_path": "/api"}, receive, send)
        else:
            await _whole_api(records=False)(scope, receive, send)

    return app


def serve_api_and_ui(listener: socket.socket) -> None:
    from prefect.server.api.server import create_app

    app: Any = create_app()
    # A browser abandons its open requests when it leaves a page, and Prefect would log a traceback for each.
    app.api_app.add_exception_handler(ClientDisconnect, lambda *_: Response(status_code=400))
    _serve_on(listener, _for_own_pages_only(_with_blanks_kept(_with_patient_writes(app))))


def _with_blanks_kept(app: ASGIApp) -> ASGIApp:
    """The run form leaves out a box that was emptied, and Prefect would put the job's value back in its place."""

    async def completed(scope: Scope, receive: Receive, send: Send) -> None:
        deployment, _, action = scope.get("path", "").rpartition("/")
        headers = Headers(raw=list(scope.get("headers", [])))
        if action != "create_flow_run" or not urlsplit(headers.get("referer", "")).path.endswith("/run"):
            return await app(scope, receive, send)
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://localhost") as api:
            found = await api.get(deployment, headers={"authorization": headers.get("authorization", "")})
        if not found.is_success:
            return await app(scope, receive, send)
        try:
            run = await Request(scope, receive).json()
        except ClientDisconnect:
            return None
        run["parameters"] = dict.fromkeys(found.json()["parameters"]) | (run.get("parameters") or {})
        # The schema has no place for a blank. The run checks its options itself.
        body = json.dumps(run | {"enforce_parameter_schema": False}).encode()
        unread = [{"type": "http.request", "body": body}]

        async def replayed() -> Message:
            return unread.pop() if unread else await receive()

        return await app(scope, replayed, send)

    return completed


def _with_patient_writes(app: ASGIApp) -> ASGIApp:
    """Make the UI's buttons, and the start and end of a run, wait for SQLite's write lock.

    A transaction that reads first cannot wait for it, and fails with status 503 while a run reports its tasks.
    Prefect's client tries again after seconds; its UI does not.
    """
    patient = ContextVar("patient", default=False)
    begin = AioSqliteConfiguration.begin_transaction

    def begin_transaction(self: AioSqliteConfiguration, session: Any, with_for_update: bool = False) -> Any:
        return begin(self, session, with_for_update or patient.get())

    async def marked(scope: Scope, receive: Receive, send: Send) -> None:
        token = patient.set(bool(_BUTTONS_AND_RUNS.search(scope.get("path", ""))))
        try:
            await app(scope, receive, send)
        finally:
            patient.reset(token)

    AioSqliteConfiguration.begin_transaction = begin_transaction  # type: ignore[method-assign]
    return marked


def _for_own_pages_only(app: ASGIApp) -> ASGIApp:
    """Loopback alone would let any site that is open in the user's browser start runs."""

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "lifespan":
            headers = Headers(scope=scope)
            host = headers.get("host", "localhost")
            our_origin = f"http://{host}"
            is_loopback = re.fullmatch(r"(localhost|127\.0\.0\.1|\[::1])(:\d+)?", host)
            if not is_loopback or headers.get("origin", our_origin) != our_origin:
                return await PlainTextResponse("Open this server as 127.0.0.1 or localhost.", 403)(scope, receive, send)
        return await app(scope, receive, send)

    return guarded


def _serve_on(listener: socket.socket, app: ASGIApp, lifespan: Literal["auto", "off"] = "auto") -> None:
    gc.freeze()
    gc.enable()
    uvicorn.Server(uvicorn.Config(app, log_level="critical", access_log=False, lifespan=lifespan)).run([listener])
