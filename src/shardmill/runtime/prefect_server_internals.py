"""What the embedded server needs of Prefect beyond its public API."""

import gc
import socket
from pathlib import Path

import sqlalchemy
import uvicorn
from prefect.server.api.server import create_app
from prefect.server.database.orm_models import Base
from sqlalchemy.schema import CreateIndex, CreateTable


def serve_throwaway_api(listener: socket.socket, database: Path) -> None:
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
    app = create_app(ephemeral=True)
    gc.freeze()
    gc.enable()
    uvicorn.Server(uvicorn.Config(app, log_level="critical", access_log=False)).run([listener])
