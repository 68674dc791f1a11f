"""Checks on every request, for the app as for the API: host, origin, key and size."""

import base64
import hmac
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from workbench.core import limits
from workbench.server.errors import HttpError
from workbench.server.settings import KEY_VARIABLE, Settings, is_loopback


class Guard:
    """The middleware that refuses a request before any route sees it."""

    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app = app
        self._settings = settings

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
            return
        is_upload = scope["path"] == "/gradio_api/upload"
        limit_bytes = limits.FILE_BYTES if is_upload else limits.BODY_BYTES
        refusal = self._refusal(Headers(scope=scope), limit_bytes)
        if refusal:
            await refusal.response(scope)(scope, receive, send)
        else:
            await self._app(scope, _limited(receive, limit_bytes), send)

    def _refusal(self, headers: Headers, limit_bytes: int) -> HttpError | None:
        key = self._settings.key
        host = headers.get("host", "")
        # A page can point its own domain at 127.0.0.1, but can't change the Host that is then sent.
        if not key and not is_loopback(_host_name(host)):
            fix = f"Use 127.0.0.1, or set {KEY_VARIABLE}."
            return HttpError(403, f"The host {host!r} is not this machine. {fix}")
        if _is_from_another_page(headers):
            fix = "Call the API from a program."
            return HttpError(403, f"Requests from other web pages are refused. {fix}")
        if key and not any(hmac.compare_digest(sent, key.encode()) for sent in _keys_in(headers)):
            fix = "Send it as a bearer token, as x-api-key, or as the password."
            return HttpError(401, f"The key is missing or wrong. {fix}")
        length = headers.get("content-length", "")
        if length.isdecimal() and int(length[:18]) > limit_bytes:
            return _too_large(limit_bytes)
        return None


def _limited(receive: Receive, limit_bytes: int) -> Receive:
    """`receive`, refusing a body that outgrows the limit without having declared its length."""
    received_bytes = 0

    async def counted() -> Message:
        nonlocal received_bytes
        message = await receive()
        received_bytes += len(message.get("body", b""))
        if received_bytes > limit_bytes:
            raise _too_large(limit_bytes)
        return message

    return counted


def _too_large(limit_bytes: int) -> HttpError:
    megabytes = limit_bytes // limits.MB
    return HttpError(413, f"The body is over the limit of {megabytes} MB. Send less.")


def _is_from_another_page(headers: Headers) -> bool:
    """Whether another site's script made the request. Following its link is allowed."""
    origin = headers.get("origin")
    if origin is not None and origin.partition("://")[2] != headers.get("host", ""):
        return True
    is_other_site = headers.get("sec-fetch-site") in ("cross-site", "same-site")
    return is_other_site and headers.get("sec-fetch-mode") != "navigate"


def _host_name(host: str) -> str:
    try:
        return urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""


def _keys_in(headers: Headers) -> list[bytes]:
    return [_authorization_in(headers), headers.get("x-api-key", "").encode("latin-1")]


def _authorization_in(headers: Headers) -> bytes:
    """The bearer token, or the password of basic authentication."""
    scheme, _, value = headers.get("authorization", "").partition(" ")
    try:
        if scheme.lower() == "basic":
            return base64.b64decode(value).partition(b":")[2]
        return value.encode("latin-1")
    except ValueError:
        return b""
