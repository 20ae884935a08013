"""What our servers need of Prefect beyond its public API."""

import gc
import re
import socket
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import sqlalchemy
import uvicorn
from prefect.server.api.server import create_app
from prefect.server.database.configurations import AioSqliteConfiguration
from prefect.server.database.orm_models import Base
from sqlalchemy.schema import CreateIndex, CreateTable
from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

_BUTTONS = re.compile(r"/(create_flow_run|pause_deployment|resume_deployment|schedules/[^/]+)$")


def serve_throwaway_api(listener: socket.socket, database: Path, records: bool) -> None:
    # A new database needs the current tables, not ten seconds of migrations that lead to them.
    engine = sqlalchemy.create_engine(f"sqlite:///{database}")
    with engine.begin() as connection:
        connection.exec_driver_sql("PRAGMA synchronous = OFF")
        # `create_all` fails, as the models declare some indexes twice.
        for table in Base.metadata.tables.values():
            connection.execute(CreateTable(table))
            for index in table.indexes:
                connection.execute(CreateIndex(index, if_not_exists=True))
    engine.dispose()
    _serve(create_app(ephemeral=True, webserver_only=not records), listener)


def serve_api_and_ui(listener: socket.socket) -> None:
    _serve(_for_own_pages_only(_with_patient_writes(create_app())), listener)


def _with_patient_writes(app: ASGIApp) -> ASGIApp:
    """Make the UI's buttons wait for SQLite's write lock.

    A transaction that reads first cannot wait for it, and fails with status 503 while a run reports its tasks.
    Prefect's client tries again; its UI does not.
    """
    patient = ContextVar("patient", default=False)
    begin = AioSqliteConfiguration.begin_transaction

    def begin_transaction(self: AioSqliteConfiguration, session: Any, with_for_update: bool = False) -> Any:
        return begin(self, session, with_for_update or patient.get())

    async def marked(scope: Scope, receive: Receive, send: Send) -> None:
        token = patient.set(bool(_BUTTONS.search(scope.get("path", ""))))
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


def _serve(app: ASGIApp, listener: socket.socket) -> None:
    gc.freeze()
    gc.enable()
    uvicorn.Server(uvicorn.Config(app, log_level="critical", access_log=False)).run([listener])
