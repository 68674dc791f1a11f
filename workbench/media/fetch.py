"""The bytes behind a data URL, a path or an http(s) URL, within a policy and the limits."""

import base64
import time
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote, unquote_to_bytes

from workbench.core import limits
from workbench.core.errors import MediaError
from workbench.core.secrets import blank, blank_url, secrets_in_url
from workbench.media.policy import MediaPolicy, refusal

if TYPE_CHECKING:
    import httpx

_LONGEST_SCHEME = 9


def fetch(url: str, policy: MediaPolicy, started: float | None = None) -> bytes:
    """The bytes that a URL or a path stands for.

    `started` is the `time.monotonic()` from which the time limit counts, for an item in parts.
    """
    scheme = _scheme(url)
    if scheme == "data":
        return _from_data_url(url)
    if scheme in ("http", "https"):
        return _download(url, policy, (started or time.monotonic()) + limits.MEDIA_SECONDS)
    if scheme == "file":
        location = url[len("file:") :].removeprefix("//").removeprefix("localhost")
        return _read_file(unquote(location), policy)
    if len(scheme) < 2:  # One letter is a Windows drive.
        return _read_file(url, policy)
    raise refusal(f"the scheme {scheme!r} is not supported. Use a data URL, a file or http(s)")


def _scheme(url: str) -> str:
    """The URL's scheme in lower case, or '' for a path."""
    scheme, colon, _ = url[: _LONGEST_SCHEME + 1].partition(":")
    if not colon:
        return ""
    return scheme.lower()


def _too_large() -> MediaError:
    megabytes = limits.MEDIA_BYTES // limits.MB
    return refusal(f"it is over the limit of {megabytes} MB. Send a smaller one")


def _from_data_url(url: str) -> bytes:
    header, _, body = url.partition(",")
    if header.lower().endswith(";base64"):
        return from_base64(body)
    return unquote_to_bytes(body)


def from_base64(text: str) -> bytes:
    """The bytes of base64 text, which may be URL-safe, percent-encoded, wrapped or unpadded."""
    if len(text) * 3 // 4 > limits.MEDIA_BYTES:
        raise _too_large()
    digits = "".join(unquote(text).split()).rstrip("=")
    padding = "=" * (-len(digits) % 4)
    try:
        return base64.b64decode(digits + padding, altchars=b"-_", validate=True)
    except ValueError as error:
        raise refusal(f"its base64 is broken ({error}). Encode it again") from error


def _read_file(location: str, policy: MediaPolicy) -> bytes:
    try:
        path = _allowed_path(location, policy)
        if not path.is_file():
            raise refusal(f"{_shown(location)} is not a file. Check the path")
        if path.stat().st_size > limits.MEDIA_BYTES:
            raise _too_large()
        return path.read_bytes()
    except (OSError, ValueError, RuntimeError) as error:
        reason = getattr(error, "strerror", error)
        raise MediaError(f"{_shown(location)} cannot be read: {reason}. Check the path") from None


def _shown(location: str) -> str:
    """A path for a message. It may be a URL that lacks its scheme, and so hold a key."""
    return blank_url(location)[:200]


def _allowed_path(location: str, policy: MediaPolicy) -> Path:
    """The absolute path. Links are followed before it is checked, so none can lead outside."""
    folder = Path(policy.folder or ".").expanduser().resolve()
    if policy.trusted:
        return (folder / Path(location).expanduser()).resolve()
    if policy.folder is None:
        raise refusal(
            "local files are not allowed here. "
            "Send a data URL, or allow a folder with --media-folder"
        )
    path = (folder / location).resolve()
    if not path.is_relative_to(folder):
        raise refusal(
            f"{_shown(location)} is outside the allowed folder. Move it there, or send a data URL"
        )
    return path


def _download(url: str, policy: MediaPolicy, deadline: float) -> bytes:
    """The body at a URL.

    httpx times each read, so a server that drips bytes never times out. A task can be cancelled
    at any point, which is why this has an event loop of its own.
    """
    import asyncio

    loop = asyncio.new_event_loop()
    try:
        download = asyncio.wait_for(_follow(url, policy), deadline - time.monotonic())
        return loop.run_until_complete(download)
    except TimeoutError as error:
        raise _too_slow() from error
    finally:
        loop.run_until_complete(loop.shutdown_asyncgens())
        loop.close()  # Unlike `asyncio.run`, this does not wait for a name lookup that hangs.


async def _follow(url: str, policy: MediaPolicy) -> bytes:
    """The body after any redirects, which are followed one by one so that each domain is checked.

    A failure of the other server, or of the way to it, blames nobody: we can't tell who caused it.
    httpx's errors may quote a URL, so they are not kept as causes.
    """
    import httpx

    from workbench.core.http import READABLE_ENCODINGS, hide_keys_in_logs

    hide_keys_in_logs()
    keys = set()
    try:
        async with httpx.AsyncClient(headers=READABLE_ENCODINGS, timeout=None) as client:
            for _ in range(limits.REDIRECTS + 1):
                keys |= secrets_in_url(url)
                _check_domain(httpx.URL(url).host, policy)
                async with client.stream("GET", url) as response:
                    if response.next_request is None:
                        return await _read_body(response)
                    url = str(response.next_request.url)
    except httpx.InvalidURL:
        raise MediaError("its URL is not valid. Check the host, the port and the escapes") from None
    except (httpx.HTTPError, ValueError) as error:
        reason = blank(str(error) or type(error).__name__, keys)
        raise MediaError(f"it cannot be fetched: {reason}. Check the URL") from None
    raise MediaError(f"it redirects past the limit of {limits.REDIRECTS} times. Give the final URL")


async def _read_body(response: "httpx.Response") -> bytes:
    from workbench.core.http import BodyDecoder, BodyTooLarge

    if not response.is_success:
        raise MediaError(f"{response.url.host} answered {response.status_code}. Check the URL")
    if int(response.headers.get("content-length", 0)) > limits.MEDIA_BYTES:
        raise _too_large()
    decoder = BodyDecoder(response, limits.MEDIA_BYTES)
    try:
        return b"".join([decoder.decode(chunk) async for chunk in response.aiter_raw()])
    except BodyTooLarge as error:
        raise _too_large() from error


def _too_slow() -> MediaError:
    seconds = limits.MEDIA_SECONDS
    return MediaError(f"it took over the limit of {seconds:g} s to fetch. Send a data URL")


def _check_domain(host: str, policy: MediaPolicy) -> None:
    if policy.trusted:
        return
    allowed = [domain.lower() for domain in policy.domains]
    if host.lower().rstrip(".") not in allowed:
        raise refusal(
            f"the domain {host!r} is not allowed here. "
            "Send a data URL, or allow it with --media-domain"
        )
