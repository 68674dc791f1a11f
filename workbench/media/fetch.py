"""The bytes behind a data URL, a path or an http(s) URL, within a policy and the limits."""

import base64
import binascii
import time
from pathlib import Path
from urllib.parse import unquote, unquote_to_bytes, urlsplit

from workbench.core import limits
from workbench.core.errors import MediaError
from workbench.media.policy import MediaPolicy


def fetch(url: str, policy: MediaPolicy) -> bytes:
    scheme = url[:10].partition(":")[0].lower() if ":" in url[:10] else ""
    if scheme == "data":
        head, _, body = url.partition(",")
        return from_base64(body) if head.lower().endswith(";base64") else unquote_to_bytes(body)
    if scheme in ("http", "https"):
        return _download(url, policy)
    if scheme == "file" or len(scheme) < 2:  # One letter is a Windows drive.
        return _read(
            unquote(url[5:].removeprefix("//").removeprefix("localhost"))
            if scheme == "file"
            else url,
            policy,
        )
    raise MediaError(f"the scheme {scheme!r} is not supported. Use a data URL, a file or http(s)")


def _too_large() -> MediaError:
    return MediaError(
        f"it is over the limit of {limits.MEDIA_BYTES // limits.MB} MB. Send a smaller one"
    )


def from_base64(text: str) -> bytes:
    if len(text) * 3 // 4 > limits.MEDIA_BYTES:
        raise _too_large()
    compact = "".join(unquote(text).split()).rstrip("=")
    try:
        return base64.b64decode(compact + "=" * (-len(compact) % 4), altchars=b"-_", validate=True)
    except (binascii.Error, ValueError) as error:
        raise MediaError(f"its base64 is broken ({error}). Encode it again") from error


def _read(location: str, policy: MediaPolicy) -> bytes:
    if not policy.trusted and policy.folder is None:
        raise MediaError(
            "local files are not allowed here. Send a data URL, or allow a folder with --media-folder"
        )
    try:
        folder = Path(policy.folder or ".").expanduser().resolve()
        path = (folder / (Path(location).expanduser() if policy.trusted else location)).resolve()
        if not policy.trusted and not path.is_relative_to(folder):
            raise MediaError(
                f"{location[:200]} is outside the allowed folder. Move it there, or send a data URL"
            )
        if not path.is_file():
            raise MediaError(f"{location[:200]} is not a file. Check the path")
        if path.stat().st_size > limits.MEDIA_BYTES:
            raise _too_large()
        return path.read_bytes()
    except (OSError, ValueError, RuntimeError) as error:
        raise MediaError(
            f"{location[:80]} cannot be read: {getattr(error, 'strerror', error)}. Check the path"
        ) from error


def _download(url: str, policy: MediaPolicy) -> bytes:
    import httpx

    deadline = time.monotonic() + limits.MEDIA_SECONDS
    too_slow = MediaError(
        f"it took over the limit of {limits.MEDIA_SECONDS:g} s to fetch. Send a data URL"
    )
    try:
        # No compression, so that the bytes counted are the bytes held.
        with httpx.Client(
            headers={"Accept-Encoding": "identity"}, timeout=limits.MEDIA_SECONDS
        ) as client:
            for _ in range(limits.REDIRECTS + 1):
                _check_domain(httpx.URL(url).host, policy)
                with client.stream("GET", url) as response:
                    if response.next_request is not None:
                        url = str(response.next_request.url)
                        continue
                    if not response.is_success:
                        raise MediaError(
                            f"{urlsplit(url).hostname} answered {response.status_code}. Check the URL"
                        )
                    data = bytearray()
                    for chunk in response.iter_raw():
                        data += chunk
                        if (
                            max(len(data), int(response.headers.get("content-length", 0)))
                            > limits.MEDIA_BYTES
                        ):
                            raise _too_large()
                        if time.monotonic() > deadline:
                            raise too_slow
                    return bytes(data)
    except httpx.TimeoutException as error:
        raise too_slow from error
    except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
        raise MediaError(f"it cannot be fetched: {error}. Check the URL") from error
    raise MediaError(f"it redirects past the limit of {limits.REDIRECTS} times. Give the final URL")


def _check_domain(host: str, policy: MediaPolicy) -> None:
    if not policy.trusted and host.lower().rstrip(".") not in [
        domain.lower() for domain in policy.domains
    ]:
        raise MediaError(
            f"the domain {host!r} is not allowed here. Send a data URL, or allow it with --media-domain"
        )
