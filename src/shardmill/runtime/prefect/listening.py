"""Serving an application on a socket that already listens."""

import gc
import socket
from typing import Literal

import uvicorn
from starlette.types import ASGIApp


def serve_on(listener: socket.socket, app: ASGIApp, lifespan: Literal["auto", "off"] = "auto") -> None:
    gc.freeze()
    gc.enable()
    uvicorn.Server(uvicorn.Config(app, log_level="critical", access_log=False, lifespan=lifespan)).run([listener])
