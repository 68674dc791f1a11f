"""The proxy: requests pass to the user's own server unchanged, and are traced afterwards."""

import logging
import os
import threading
import time
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor

import httpx
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

from workbench.core import limits
from workbench.core.urls import UPSTREAM_KEY_VARIABLE, api_base, without_secrets
from workbench.generation.assets import ModelAssets
from workbench.server.connections import unless_disconnected
from workbench.server.errors import HttpError
from workbench.server.services import Services
from workbench.templates.template import Template
from workbench.tracing.capture import Capture
from workbench.tracing.served import UpstreamTracer

_METHODS = ["GET", "POST", "PUT", "PATCH", "DELETE"]
_HOP_BY_HOP = {
    b"connection",
    b"expect",
    b"host",
    b"keep-alive",
    b"te",
    b"trailer",
    b"transfer-encoding",
    b"upgrade",
}
_MOST_WAITING = 64


class Proxy:
    """The routes that pass requests on. Tracing runs on its own thread, off the traffic's way."""

    def __init__(self, services: Services, upstream: str) -> None:
        self._services = services
        self._base = api_base(upstream)
        self._client = httpx.AsyncClient(
            timeout=httpx.Timeout(limits.REMOTE_SECONDS, connect=10),
            limits=httpx.Limits(max_connections=None),
        )
        model = services.settings.model
        reference = self._reference if model else None
        self._tracer = UpstreamTracer(without_secrets(self._base), model, reference)
        self._tracing_thread = ThreadPoolExecutor(1)
        self._free_places = threading.Semaphore(_MOST_WAITING)
        self.routes = [
            Route(f"{prefix}/{{rest:path}}", self._forward, methods=_METHODS)
            for prefix in ("/v1", "/inference/v1")
        ]

    def _reference(self) -> tuple[ModelAssets, Template]:
        name = self._services.settings.models[0]
        assets = self._services.assets(name)
        return assets, assets.template(self._services.template(name))

    async def _forward(self, request: Request) -> Response:
        body = await request.body()
        capture = None
        if request.url.path == "/v1/chat/completions":
            _, _, secret = request.headers.get("authorization", "").partition(" ")
            capture = Capture(body, secret)
        start = time.perf_counter()
        sending = self._client.send(self._outgoing(request, body), stream=True)
        try:
            response = await unless_disconnected(request, sending)
        except httpx.HTTPError as error:
            upstream = without_secrets(self._base)
            message = (
                f"Cannot reach the upstream at {upstream}: {error!r}. Check that it is running."
            )
            self._trace_later(capture, message)
            raise HttpError(502, message) from error
        if response is None:
            raise HttpError(499, "The client has gone.")
        if capture is not None:
            capture.status = response.status_code
            capture.encoding = response.headers.get("content-encoding")
        relayed = StreamingResponse(self._relay(response, capture, start), response.status_code)
        headers = [(name.lower(), value) for name, value in response.headers.raw]
        relayed.raw_headers = [(name, value) for name, value in headers if name not in _HOP_BY_HOP]
        return relayed

    def _outgoing(self, request: Request, body: bytes) -> httpx.Request:
        if ".." in request.url.path.split("/"):
            raise HttpError(400, "The path must not climb out of the API.")
        path = request.scope["raw_path"].decode("latin-1")
        if path.startswith("/v1"):
            url = self._base + path.removeprefix("/v1")
        else:
            url = self._base.removesuffix("/v1") + path
        if request.url.query:
            url += f"?{request.url.query}"
        return httpx.Request(
            request.method,
            url,
            headers=self._outgoing_headers(request),
            content=body,
            extensions={"timeout": self._client.timeout.as_dict()},
        )

    def _outgoing_headers(self, request: Request) -> list[tuple[bytes, bytes]]:
        dropped = _HOP_BY_HOP | {b"content-length"}
        added = []
        if self._services.settings.key:  # The client's key is ours, and must not travel on.
            dropped.add(b"authorization")
            upstream_key = os.environ.get(UPSTREAM_KEY_VARIABLE)
            if upstream_key:
                added.append((b"authorization", f"Bearer {upstream_key}".encode()))
        return [(name, value) for name, value in request.headers.raw if name not in dropped] + added

    async def _relay(
        self, response: httpx.Response, capture: Capture | None, start: float
    ) -> AsyncIterator[bytes]:
        problem = None
        try:
            async for chunk in response.aiter_raw():
                if capture is not None:
                    capture.add((time.perf_counter() - start) * 1000, chunk)
                yield chunk
            if capture is not None:
                capture.is_whole = True
        except httpx.HTTPError as error:
            problem = f"The upstream's stream broke: {error!r}. Check its log."
            raise  # The client must see a broken stream too.
        finally:
            self._trace_later(capture, problem)
            await response.aclose()

    def _trace_later(self, capture: Capture | None, problem: str | None) -> None:
        if capture is None:
            return
        capture.problem = problem
        if self._free_places.acquire(blocking=False):
            self._tracing_thread.submit(self._record, capture)
        else:
            message = "A request was not recorded: %d others are waiting"
            logging.getLogger(__name__).warning(message, _MOST_WAITING)

    def _record(self, capture: Capture) -> None:
        try:
            self._services.history.add(self._tracer.trace(capture))
        except Exception:
            logging.getLogger(__name__).exception("A request was not recorded")
        finally:
            self._free_places.release()
