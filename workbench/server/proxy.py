"""Requests pass through to the user's own server unchanged. What came back is studied afterwards, off the way."""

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
from workbench.server.connections import unless_disconnected
from workbench.server.errors import HttpError
from workbench.server.services import Services
from workbench.tracing.capture import Recording
from workbench.tracing.served import Analyst

_HOP_BY_HOP = {
    b"connection",
    b"keep-alive",
    b"te",
    b"trailer",
    b"transfer-encoding",
    b"upgrade",
    b"host",
    b"expect",
}
_MOST_UNSTUDIED = 64


class Proxy:
    def __init__(self, services: Services, upstream: str) -> None:
        self._services, self._base = services, api_base(upstream)
        timeout = httpx.Timeout(limits.REMOTE_SECONDS, connect=10)
        self._client = httpx.AsyncClient(timeout=timeout, limits=httpx.Limits(max_connections=None))
        self._analyst = Analyst(services, without_secrets(self._base))
        self._studies, self._backlog = ThreadPoolExecutor(1), threading.Semaphore(_MOST_UNSTUDIED)
        methods = ["GET", "POST", "PUT", "PATCH", "DELETE"]
        self.routes = [
            Route(f"{prefix}/{{rest:path}}", self._forward, methods=methods)
            for prefix in ("/v1", "/inference/v1")
        ]

    def _outgoing(self, request: Request, body: bytes) -> httpx.Request:
        if ".." in request.url.path.split("/"):
            raise HttpError(400, "The path must not climb out of the API.")
        headers = [
            (name, value)
            for name, value in request.headers.raw
            if name not in _HOP_BY_HOP | {b"content-length"}
        ]
        if self._services.settings.key:  # The client's key is ours, and must not travel on.
            key = os.environ.get(UPSTREAM_KEY_VARIABLE)
            headers = [pair for pair in headers if pair[0] != b"authorization"]
            headers += [(b"authorization", f"Bearer {key}".encode())] if key else []
        path, query = request.scope["raw_path"].decode("latin-1"), request.url.query
        url = (
            self._base + path.removeprefix("/v1")
            if path.startswith("/v1")
            else self._base.removesuffix("/v1") + path
        )
        extensions = {"timeout": self._client.timeout.as_dict()}
        return httpx.Request(
            request.method,
            url + (query and f"?{query}"),
            headers=headers,
            content=body,
            extensions=extensions,
        )

    async def _forward(self, request: Request) -> Response:
        body = await request.body()
        secret = request.headers.get("authorization", "").partition(" ")[2]
        recording = Recording(body, secret) if request.url.path == "/v1/chat/completions" else None
        start = time.perf_counter()
        try:
            response = await unless_disconnected(
                request, self._client.send(self._outgoing(request, body), stream=True)
            )
        except httpx.HTTPError as error:
            message = f"Cannot reach the upstream at {without_secrets(self._base)}: {error!r}. Check that it is running."
            self._study(recording, message)
            raise HttpError(502, message) from error
        if response is None:
            raise HttpError(499, "The client has gone.")
        if recording is not None:
            recording.status, recording.encoding = (
                response.status_code,
                response.headers.get("content-encoding"),
            )
        relayed = StreamingResponse(self._relay(response, recording, start), response.status_code)
        relayed.raw_headers = [
            (name.lower(), value)
            for name, value in response.headers.raw
            if name.lower() not in _HOP_BY_HOP
        ]
        return relayed

    async def _relay(
        self, response: httpx.Response, recording: Recording | None, start: float
    ) -> AsyncIterator[bytes]:
        problem = None
        try:
            async for chunk in response.aiter_raw():
                if recording is not None:
                    recording.add((time.perf_counter() - start) * 1000, chunk)
                yield chunk
            if recording is not None:
                recording.is_whole = True
        except httpx.HTTPError as error:
            problem = f"The upstream's stream broke: {error!r}. Check its log."
            raise  # The client must see a broken stream too.
        finally:
            self._study(recording, problem)
            await response.aclose()

    def _study(self, recording: Recording | None, problem: str | None) -> None:
        if recording is None:
            return
        if self._backlog.acquire(blocking=False):
            self._studies.submit(self._record, recording, problem)
        else:
            logging.getLogger(__name__).warning(
                "A request was not recorded: %d others are waiting", _MOST_UNSTUDIED
            )

    def _record(self, recording: Recording, problem: str | None) -> None:
        try:
            self._services.history.add(self._analyst.trace(recording, problem))
        except Exception:
            logging.getLogger(__name__).exception("A request was not recorded")
        finally:
            self._backlog.release()
