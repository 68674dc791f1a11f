"""The base URL and the key of someone else's OpenAI-compatible server."""

from urllib.parse import urlsplit

from workbench.core.errors import WorkbenchError

UPSTREAM_KEY_VARIABLE = "OPENAI_API_KEY"


def api_base(url: str) -> str:
    """'http://host:8000/v1', from that, from the bare host, or from the whole endpoint."""
    try:
        parts = urlsplit(url.strip())
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid:
        raise WorkbenchError("The server's URL should look like http://127.0.0.1:8000/v1.")
    path = parts.path.rstrip("/").removesuffix("/chat/completions") or "/v1"
    return f"{parts.scheme}://{parts.netloc}{path}"


def without_secrets(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
