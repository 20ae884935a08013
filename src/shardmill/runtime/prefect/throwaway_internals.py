"""What the embedded server needs of Prefect beyond its public API."""

import base64
import hmac
import re
import socket
from functools import cache
from pathlib import Path

import sqlalchemy
from fastapi import FastAPI
from prefect.server.api import admin, flow_runs, flows
from prefect.server.database.orm_models import Base
from sqlalchemy.schema import CreateIndex, CreateTable
from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from shardmill.runtime.prefect.listening import serve_on

_FLOW_RUN_CALLS = re.compile(r"/api/(admin/storage|flows/|flow_runs/([0-9a-f-]{36}(/set_state)?)?)")


def serve_throwaway_api(listener: socket.socket, database: Path, records: bool, auth: str = "") -> None:
    _create_tables(database)
    if records or not auth:
        serve_on(listener, _whole_api(records))
    else:
        serve_on(listener, _flow_runs_first(auth), lifespan="off")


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
