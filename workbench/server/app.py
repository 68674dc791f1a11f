"""The API as an application, and the server that runs one."""

import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

import uvicorn
from fastapi import FastAPI
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Lifespan

from workbench.core.errors import WorkbenchError
from workbench.server.endpoint import Endpoint
from workbench.server.errors import HttpError
from workbench.server.guard import Guard
from workbench.server.proxy import Proxy
from workbench.server.services import Services
from workbench.server.settings import Settings

_DEFAULT_PORTS = range(7860, 7960)


def guarded_app(settings: Settings, lifespan: Lifespan[FastAPI] | None = None) -> FastAPI:
    """An application with the guard and our error bodies, and no routes yet."""
    app = FastAPI(openapi_url=None, lifespan=lifespan)
    for kind in (HttpError, WorkbenchError, ClientDisconnect):
        app.add_exception_handler(kind, _error_response)
    app.add_middleware(Guard, settings=settings)
    return app


def _error_response(request: Request, error: Exception) -> Response:
    return HttpError.of(error).response(request.scope)


def api_app(services: Services) -> FastAPI:
    """The proxy if there is an upstream, and otherwise the endpoint."""
    upstream = services.settings.upstream
    api = Proxy(services, upstream) if upstream else Endpoint(services)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        services.recorder.start()
        if isinstance(api, Endpoint):
            api.cards.look_up()
        try:
            yield
        finally:
            services.recorder.stop()

    app = guarded_app(services.settings, lifespan)
    app.router.routes += api.routes
    return app


def listen(host: str, port: int | None) -> socket.socket:
    """A listening socket. Without a port, it has the first free one from 7860."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    ports = _DEFAULT_PORTS if port is None else [port]
    reason: object = None
    for candidate in ports:
        try:
            listener = socket.create_server((host, candidate), family=family)
        except (OSError, OverflowError) as error:
            reason = getattr(error, "strerror", error)
            continue
        # Or small chunks would wait for each other.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return listener
    raise WorkbenchError(f"Cannot listen on {host}:{ports[0]}: {reason}. Try another --port.")


class Server(uvicorn.Server):
    """A quiet server that says when it is ready."""

    def __init__(self, app: ASGIApp, on_ready: Callable[[], object] = lambda: None) -> None:
        config = uvicorn.Config(
            app,
            log_level="warning",
            timeout_graceful_shutdown=1,
            # No headers of our own, so that proxied responses stay as they were.
            server_header=False,
            date_header=False,
        )
        super().__init__(config)
        self._on_ready = on_ready

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        self._on_ready()
