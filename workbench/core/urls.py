"""The base URL and the key of someone else's OpenAI-compatible server."""

import re
from urllib.parse import urlsplit

from workbench.core.errors import WorkbenchError

UPSTREAM_KEY_VARIABLE = "OPENAI_API_KEY"
_ENDPOINT = re.compile(r"/(?:chat/completions|completions|messages|responses)\Z")


def is_server_url(value: object) -> bool:
    """Whether what was given in a model's place is meant as a server."""
    return isinstance(value, str) and value.strip().lower().startswith(("http://", "https://"))


def api_base(url: str) -> str:
    """The base URL, such as 'http://host:8000/v1', given that, the bare host or the endpoint."""
    url = url.strip()
    if not _is_http_url(url):
        raise WorkbenchError("The server's URL should look like http://127.0.0.1:8000/v1.")
    parts = urlsplit(url)
    path = _ENDPOINT.sub("", parts.path.rstrip("/"))
    return f"{parts.scheme}://{parts.netloc}{path or '/v1'}"


def _is_http_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        port = parts.port  # Reading it is what checks it.
    except ValueError:
        return False
    return parts.scheme in ("http", "https") and bool(parts.hostname) and port != 0


def without_secrets(url: str) -> str:
    """The URL without its user name, password and query, fit to be shown or stored."""
    parts = urlsplit(url)
    _, _, host_and_port = parts.netloc.rpartition("@")
    return f"{parts.scheme}://{host_and_port}{parts.path}"
