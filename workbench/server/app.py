"""The API as an application, and running one."""

import socket
from collections.abc import Callable
from typing import Any

import uvicorn
from fastapi import FastAPI
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from workbench.core.errors import WorkbenchError
from workbench.server.endpoint import Endpoint
from workbench.server.errors import HttpError
from workbench.server.guard import Guard
from workbench.server.proxy import Proxy
from workbench.server.services import Services
from workbench.server.settings import Settings

_DEFAULT_PORTS = range(7860, 7960)


def guarded_app(settings: Settings) -> FastAPI:
    def on_error(request: Request, error: Exception) -> Response:
        return HttpError.of(error).response()

    handlers: dict[Any, Any] = dict.fromkeys(
        (HttpError, WorkbenchError, ClientDisconnect), on_error
    )
    app = FastAPI(openapi_url=None, exception_handlers=handlers)
    app.add_middleware(Guard, settings=settings)
    return app


def api_app(services: Services) -> FastAPI:
    app, upstream = guarded_app(services.settings), services.settings.upstream
    app.router.routes += (Proxy(services, upstream) if upstream else Endpoint(services)).routes
    return app


def listen(host: str, port: int | None) -> socket.socket:
    """Without a port, the first free one from 7860."""
    problem: Exception | None = None
    for candidate in _DEFAULT_PORTS if port is None else [port]:
        try:
            listener = socket.create_server(
                (host, candidate), family=socket.AF_INET6 if ":" in host else socket.AF_INET
            )
        except (OSError, OverflowError) as error:
            problem = error
        else:
            listener.setsockopt(
                socket.IPPROTO_TCP, socket.TCP_NODELAY, 1
            )  # Or small chunks would wait for each other.
            return listener
    raise WorkbenchError(
        f"Cannot listen on {host}:{port or 7860}: {getattr(problem, 'strerror', problem)}. Try another --port."
    )


class Server(uvicorn.Server):
    def __init__(self, app: Any, on_ready: Callable[[], Any] = lambda: None) -> None:
        # No headers of our own, so that proxied responses stay as they were.
        options: dict[str, Any] = {
            "server_header": False,
            "date_header": False,
            "timeout_graceful_shutdown": 1,
        }
        super().__init__(uvicorn.Config(app, log_level="warning", **options))
        self._on_ready = on_ready

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        self._on_ready()
