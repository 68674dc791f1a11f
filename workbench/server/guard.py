"""Checks on every request, for the UI as for the API: host, origin, key and size."""

import base64
import hmac
from contextlib import suppress
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from workbench.core import limits
from workbench.server.errors import HttpError
from workbench.server.settings import KEY_VARIABLE, Settings, is_loopback


def _too_large(limit: int) -> HttpError:
    return HttpError(413, f"The body is over the limit of {limit // limits.MB} MB. Send less.")


class Guard:
    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app, self._settings = app, settings

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
            return
        limit, received = (
            limits.FILE_BYTES if scope["path"] == "/gradio_api/upload" else limits.BODY_BYTES,
            0,
        )

        async def counted() -> Message:
            nonlocal received
            message = await receive()
            if (received := received + len(message.get("body", b""))) > limit:
                raise _too_large(limit)
            return message

        if refusal := self._refusal(Headers(scope=scope), limit):
            await refusal.response()(scope, receive, send)
        else:
            await self._app(scope, counted, send)

    def _refusal(self, headers: Headers, limit: int) -> HttpError | None:
        host, origin = headers.get("host", ""), headers.get("origin")
        # A page can point its own domain at 127.0.0.1, but can't change the Host that the browser then sends.
        if not self._settings.key and not is_loopback(_host_name(host)):
            return HttpError(
                403, f"The host {host!r} is not this machine. Use 127.0.0.1, or set {KEY_VARIABLE}."
            )
        is_foreign = (
            headers.get("sec-fetch-site") in ("cross-site", "same-site")
            and headers.get("sec-fetch-mode") != "navigate"
        )
        if is_foreign or (origin is not None and origin.partition("://")[2] != host):
            return HttpError(
                403, "Requests from other web pages are refused. Call the API from a program."
            )
        if self._settings.key and not hmac.compare_digest(
            _key_in(headers), self._settings.key.encode()
        ):
            return HttpError(
                401, "The key is missing or wrong. Send it as a bearer token, or as the password."
            )
        length = headers.get("content-length", "")
        return _too_large(limit) if length.isdecimal() and int(length[:18]) > limit else None


def _host_name(host: str) -> str:
    with suppress(ValueError):
        return urlsplit(f"//{host}").hostname or ""
    return ""


def _key_in(headers: Headers) -> bytes:
    scheme, _, value = headers.get("authorization", "").partition(" ")
    with suppress(ValueError):
        return (
            base64.b64decode(value).partition(b":")[2]
            if scheme.lower() == "basic"
            else value.encode("latin-1")
        )
    return b""
