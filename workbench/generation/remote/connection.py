"""HTTP to one server: its key, headers, certificates and time-out, and its failures in words."""

import json
import os
import re
import shlex
import ssl
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain
from typing import Self
from urllib.parse import urlsplit

import httpx

from workbench.core import limits
from workbench.core.codes import Blame
from workbench.core.errors import WorkbenchError
from workbench.core.finding import Finding
from workbench.core.http import READABLE_ENCODINGS, BodyDecoder, BodyTooLarge, hide_keys_in_logs
from workbench.core.secrets import BLANK, Blanker, blank_url, is_secret_name, secrets_in_url
from workbench.core.urls import UPSTREAM_KEY_VARIABLE, api_base, without_secrets
from workbench.core.values import Json
from workbench.generation.remote.exchange import Exchange, text_at
from workbench.generation.remote.hang_up import hanging_up
from workbench.generation.remote.options import ConnectionOptions
from workbench.protocol.events import TimedChunk
from workbench.protocol.sse import EventSplitter

ChunkListener = Callable[[TimedChunk], object]
"""A function that hears each event as it comes, and hangs up by returning True."""

CHAT_ROUTE = "chat/completions"

_CONNECT_SECONDS = 10.0
_QUOTED_CHARS = 300
_EVENT_STARTS = (b"data:", b"event:", b":")


class ServerFailure(WorkbenchError):
    """A server can't be reached, or refused what had to be asked. `finding` says how."""

    def __init__(self, finding: Finding) -> None:
        super().__init__(finding.message, blame=finding.blame)
        self.code = finding.code
        self.finding = finding


class Connection:
    """Requests to one server, from any number of threads. Close it, or use it in a `with`.

    A route with a leading slash starts at the server's root ("/props"), and any other at the base
    URL ("chat/completions"). The URL's query goes with every request. No socket is used twice,
    because llama.cpp sometimes closes a kept one just as the next request is sent.
    """

    def __init__(
        self,
        url: str,
        options: ConnectionOptions | None = None,
        cancel: threading.Event | None = None,
    ) -> None:
        self.options = options or ConnectionOptions()
        self.cancel = cancel or threading.Event()
        self._base = api_base(url)
        self._query = urlsplit(url.strip()).query
        self._key = _key_from_environment()
        self.url = without_secrets(self._base)
        """The base URL, fit to be shown or stored."""
        self.secrets = ({self._key} | secrets_in_url(url) | self.options.secrets) - {""}
        hide_keys_in_logs()
        seconds = self.options.seconds
        self.client = httpx.Client(
            headers=self._headers(),
            verify=self.options.certificates(),
            timeout=httpx.Timeout(seconds, connect=min(seconds, _CONNECT_SECONDS)),
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=0),
        )
        self._open = ExitStack()
        self._open.callback(self.client.close)
        self._open.enter_context(hanging_up(self.client, self.cancel))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._open.close()

    def url_of(self, route: str) -> str:
        """A route's whole URL, with any keys that the user's URL had."""
        if route.startswith("/"):
            url = self._base.removesuffix("/v1") + route
        else:
            url = f"{self._base}/{route}"
        return f"{url}?{self._query}" if self._query else url

    def send(
        self, route: str, body: Json | None = None, listener: ChunkListener | None = None
    ) -> Exchange:
        """POST a body, or GET without one. Whatever goes wrong is the result's `failure`."""
        exchange = Exchange(body=body or {})
        if self.cancel.is_set():
            return replace(exchange, is_abandoned=True)
        request = self._request(route, body)
        start_s = time.perf_counter()
        try:
            response = self.client.send(request, stream=True)
        except httpx.HTTPError as error:
            return self._broken_off(exchange, error)
        exchange = replace(exchange, status=response.status_code)
        try:
            is_streamed, events = _events_of(response)
            exchange = replace(exchange, is_streamed=is_streamed)
            for arrival_s, data in events:
                chunk = TimedChunk((arrival_s - start_s) * 1000, data)
                exchange.chunks.append(chunk)
                is_unwanted = listener and response.is_success and listener(chunk) is True
                if is_streamed and (is_unwanted or self.cancel.is_set()):
                    return replace(exchange, is_abandoned=True)
        except (httpx.HTTPError, BodyTooLarge) as error:
            return self._broken_off(exchange, error)
        finally:
            response.close()
        if not response.is_success:
            return replace(exchange, failure=self._refusal(route, response, exchange))
        return exchange

    def ask(self, route: str, body: Json | None = None) -> Json:
        """The object that a route answers, or `{}` if it refuses or answers something else.

        A server that can't be reached raises `ServerFailure`.
        """
        exchange = self.send(route, body)
        if exchange.status is None and exchange.failure:
            raise ServerFailure(exchange.failure)
        if exchange.failure or not exchange.events:
            return {}
        return exchange.events[0].value

    def curl(self, route: str, body: Json | None = None) -> str:
        """A shell command that sends the same request. It reads keys from the environment."""
        words = ["curl", "-sS", shlex.quote(blank_url(self.url_of(route)))]
        if self.options.ca_file is not None:
            words += ["--cacert", shlex.quote(os.fspath(self.options.ca_file))]
        if self._key and "authorization" not in map(str.lower, self.options.headers):
            words += ["-H", f'"Authorization: Bearer ${UPSTREAM_KEY_VARIABLE}"']
        for name, value in self.options.headers.items():
            if is_secret_name(name) or self.blanked(value) != value:
                variable = re.sub(r"\W", "_", f"HEADER_{name.upper()}")
                words += ["-H", shlex.quote(f"{name}: ") + f'"${variable}"']
            else:
                words += ["-H", shlex.quote(f"{name}: {value}")]
        if body is not None:
            data = json.dumps(Blanker(self.secrets).request(body), ensure_ascii=False)
            words += ["-H", "'Content-Type: application/json'", "-d", shlex.quote(data)]
        return " ".join(words)

    def blanked(self, message: str) -> str:
        """A message without the keys, which a server may quote. Ours goes however short it is."""
        message = Blanker(self.secrets).message(message)
        if self._key:
            return message.replace(f"Bearer {self._key}", f"Bearer {BLANK}")
        return message

    def _headers(self) -> httpx.Headers:
        headers = httpx.Headers({**READABLE_ENCODINGS, "Connection": "close"})
        if self._key:
            headers["Authorization"] = f"Bearer {self._key}"
        headers.update(self.options.headers)
        return headers

    def _request(self, route: str, body: Json | None) -> httpx.Request:
        if body is None:
            return self.client.build_request("GET", self.url_of(route))
        # ASCII, since half of a character has no other spelling.
        content = json.dumps(body).encode()
        request = self.client.build_request("POST", self.url_of(route), content=content)
        request.headers.setdefault("Content-Type", "application/json")
        if route == "messages":
            request.headers.setdefault("anthropic-version", "2023-06-01")
            if self._key and "authorization" not in map(str.lower, self.options.headers):
                request.headers.setdefault("x-api-key", self._key)
        return request

    def _broken_off(self, exchange: Exchange, error: Exception) -> Exchange:
        """The exchange with a failure that has no blame: the network or the URL may be at fault."""
        if self.cancel.is_set():
            return replace(exchange, is_abandoned=True)
        reason = f"{str(error).rstrip('.')}. Check that it is running"
        if isinstance(error, httpx.ReadTimeout | httpx.WriteTimeout):
            reason = f"it was silent for {self.options.seconds:g} s. Raise the time-out"
        elif _is_untrusted(error):
            reason = f"{error}. If a private authority signed it, give that one's CA file"
        code = "broken-stream"
        what = "The answer broke off from the server"
        if exchange.status is None:
            code = "connection-failed"
            what = "Cannot reach the server"
        message = self.blanked(f"{what} at {self.url}: {reason}.")
        return replace(exchange, failure=Finding(code, "error", message, "generation"))

    def _refusal(self, route: str, response: httpx.Response, exchange: Exchange) -> Finding:
        """The finding for an error status. Answers with one status count as one cause."""
        blame: Blame | None = "server" if response.is_server_error else None
        advice = ""
        if response.status_code in (401, 403):
            advice = f" Set {UPSTREAM_KEY_VARIABLE}, or give the header that it wants."
            blame = "client" if response.status_code == 401 else None
        elif response.status_code in (404, 405):
            advice = f" Check the URL ({without_secrets(self.url_of(route))}) and the model."
        elif response.is_redirect:
            advice = " Redirects are not followed, since the key would go along. Give the last URL."
        reason = self.blanked(_reason_in(exchange))
        if len(reason) > _QUOTED_CHARS:
            reason = f"{reason[:_QUOTED_CHARS]}…"
        status = str(response.status_code)
        message = f"The server answered {status}: {reason.rstrip('.') or 'no reason'}.{advice}"
        return Finding("server-error", "error", message, "generation", blame=blame, subject=status)


def _key_from_environment() -> str:
    key = os.environ.get(UPSTREAM_KEY_VARIABLE, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise WorkbenchError(f"{UPSTREAM_KEY_VARIABLE} should be one line of ASCII text.")
    return key


def _events_of(response: httpx.Response) -> tuple[bool, Iterator[tuple[float, str]]]:
    """Whether an answer is a stream, and its events, each with the time at which it arrived."""
    decoder = BodyDecoder(response, limits.BODY_BYTES)
    parts = filter(None, map(decoder.decode, response.iter_raw()))
    first = next(parts, b"")
    parts_again = chain([first], parts)
    # Gateways get the content type wrong in both directions, so the first bytes count for more.
    start = first.lstrip()
    is_declared = "event-stream" in response.headers.get("content-type", "")
    if start.startswith(_EVENT_STARTS) or (is_declared and not start.startswith(b"{")):
        return True, _streamed(parts_again)
    text = b"".join(parts_again).decode(errors="replace")
    return False, iter([(time.perf_counter(), text)])


def _streamed(parts: Iterator[bytes]) -> Iterator[tuple[float, str]]:
    splitter = EventSplitter()
    for part in parts:
        arrival_s = time.perf_counter()
        yield from ((arrival_s, data) for data in splitter.feed(part))
    yield from ((time.perf_counter(), data) for data in splitter.finish())


def _reason_in(exchange: Exchange) -> str:
    """What a refusal's body says: its message, if it has one in a usual place."""
    for _, event in exchange.events:
        for keys in (("error", "message"), ("error",), ("message",), ("detail",)):
            reason = text_at(event, *keys)
            if reason:
                return reason.strip()
    return "".join(chunk.data for chunk in exchange.chunks).strip()


def _is_untrusted(error: BaseException | None) -> bool:
    while error is not None:
        if isinstance(error, ssl.SSLCertVerificationError):
            return True
        error = error.__cause__ or error.__context__
    return False
