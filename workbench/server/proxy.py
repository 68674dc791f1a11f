"""The proxy: requests pass to the user's own server unchanged, and are traced afterwards."""

import os
import time
from urllib.parse import unquote, unquote_plus, urlsplit

import httpx
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from workbench.core.finding import Finding
from workbench.core.urls import UPSTREAM_KEY_VARIABLE, api_base, without_secrets
from workbench.protocol.routes import API_PATHS, MESSAGES, RESPONSES, api_path
from workbench.server.body import Body
from workbench.server.connections import unless_disconnected
from workbench.server.errors import HttpError
from workbench.server.keys import Keys, is_distinctive, keys_in_header, operator_keys
from workbench.server.recorder import Recording, refusal_finding
from workbench.server.relay import HOP_BY_HOP, KeyPatterns, Relay, accepted_encodings
from workbench.server.services import Services
from workbench.server.stream_mender import StreamMender

_METHODS = ["GET", "POST", "PUT", "PATCH", "DELETE"]
_KEPT_TLS_SOCKETS = 20


class Proxy:
    """The routes that pass requests on. Recording and tracing run off the traffic's way."""

    def __init__(self, services: Services, upstream: str) -> None:
        self._services = services
        self._base = api_base(upstream)
        self._query = urlsplit(upstream.strip()).query
        # llama.cpp sometimes closes a kept socket just as a request is sent. Only TLS makes a new
        # one slow.
        kept_sockets = _KEPT_TLS_SOCKETS if self._base.startswith("https") else 0
        options = services.settings.connection
        self._added_headers = {
            name.lower().encode(): value.encode() for name, value in options.headers.items()
        }
        self._client = httpx.AsyncClient(
            verify=options.certificates(),
            timeout=httpx.Timeout(options.seconds, connect=min(options.seconds, 10)),
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=kept_sockets),
        )
        self._operator_keys = operator_keys(services.settings)
        self._patterns = KeyPatterns(self._operator_keys)
        self._own_key = _OwnKey(services.settings.key) if services.settings.key else None
        self.routes = [Route(path, self._forward, methods=_METHODS) for path in API_PATHS]

    async def _forward(self, request: Request) -> Response:
        body = await Body.receive(request)
        recording = self._services.recorder.begin(request, body)
        try:
            return await self._relay(request, body, recording)
        except Exception as error:
            await recording.finish(failure=refusal_finding(error))
            raise

    async def _relay(self, request: Request, body: Body, recording: Recording) -> Relay:
        if body.error:
            raise body.error
        start_s = time.perf_counter()
        sending = self._client.send(self._outgoing(request, body.data), stream=True)
        try:
            response = await unless_disconnected(request, sending)
        except httpx.HTTPError as error:
            upstream = without_secrets(self._base)
            reason = Keys(self._operator_keys).text(repr(error))
            message = (
                f"Cannot reach the upstream at {upstream}: {reason}. Check that it is running."
            )
            await recording.finish(failure=Finding("server-error", "error", message, "response"))
            raise HttpError(502, message) from None
        if response is None:
            raise HttpError(499, "The client has gone.")
        is_official_client = "OpenAI/" in request.headers.get("user-agent", "")
        mender = StreamMender() if recording.route is RESPONSES and is_official_client else None
        return Relay(response, self._patterns, recording, start_s, mender)

    def _outgoing(self, request: Request, body: bytes) -> httpx.Request:
        if ".." in request.url.path.split("/"):
            raise HttpError(400, "The path must not climb out of the API.")
        path = api_path(request.scope["raw_path"].decode("latin-1"))
        # Anthropic's base URLs, such as https://host/anthropic, leave the /v1 to the client.
        if path.startswith("/v1") and not path.startswith(MESSAGES.path):
            url = self._base + path.removeprefix("/v1")
        else:
            url = self._base.removesuffix("/v1") + path
        query = request.url.query
        if self._own_key:
            query = self._own_key.outside_query(query)
        query = _with_defaults(query, self._query)
        if query:
            url += f"?{query}"
        return httpx.Request(
            request.method,
            url,
            headers=self._outgoing_headers(request),
            content=body,
            extensions={"timeout": self._client.timeout.as_dict()},
        )

    def _outgoing_headers(self, request: Request) -> list[tuple[bytes, bytes]]:
        headers = []
        for name, value in request.headers.raw:
            if name in HOP_BY_HOP or name == b"content-length":
                continue
            if name == b"accept-encoding" and not self._patterns.is_empty:
                value = accepted_encodings(value)
            headers.append((name, value))
        if self._own_key:
            headers = self._own_key.outside_headers(headers)
            upstream_key = os.environ.get(UPSTREAM_KEY_VARIABLE, "").strip()
            if upstream_key:
                headers.append((b"authorization", f"Bearer {upstream_key}".encode()))
                if "x-api-key" in request.headers and b"x-api-key" not in dict(headers):
                    headers.append((b"x-api-key", upstream_key.encode()))  # In place of our own.
        kept = [(name, value) for name, value in headers if name not in self._added_headers]
        return [*kept, *self._added_headers.items()]


def _with_defaults(query: str, upstreams: str) -> str:
    """A client's query, after those parameters of the upstream's URL that it does not set."""
    names = {parameter.partition("=")[0] for parameter in query.split("&")}
    defaults = [each for each in upstreams.split("&") if each.partition("=")[0] not in names]
    return "&".join(filter(None, [*defaults, query]))


class _OwnKey:
    """The workbench's own key, which must not travel on, wherever a client repeats it."""

    def __init__(self, key: str) -> None:
        self._key = key
        self._keys = Keys([key])
        self._is_distinctive = is_distinctive(key)

    def outside_query(self, query: str) -> str:
        """The query without the parameters that hold the key."""
        kept = []
        for parameter in query.split("&"):
            value = parameter.split("=", 1)[-1]
            is_the_value = self._key in (unquote(value), unquote_plus(value))
            if not is_the_value and not self._is_in(parameter):
                kept.append(parameter)
        return "&".join(kept)

    def outside_headers(self, headers: list[tuple[bytes, bytes]]) -> list[tuple[bytes, bytes]]:
        """The headers without `Authorization`, and without any that hold the key."""
        kept = []
        for name, value in headers:
            if name == b"cookie":
                cookies = [part for part in value.split(b";") if not self._is_in_header(part)]
                if cookies:
                    kept.append((name, b";".join(cookies).strip()))
            elif name != b"authorization" and not self._is_in_header(value):
                kept.append((name, value))
        return kept

    def _is_in_header(self, value: bytes) -> bool:
        text = value.decode(errors="replace")
        after_name = text.partition("=")[2].strip('" ')  # As in a cookie.
        credentials = keys_in_header(text) | {after_name}
        return self._key in credentials or any(map(self._is_in, [text, *credentials]))

    def _is_in(self, text: str) -> bool:
        return self._is_distinctive and self._keys.text(text) != text
