"""Images and other files that reach a prompt as base64 text, which no model can see."""

import base64
import re
from collections.abc import Iterator
from typing import NamedTuple

from workbench.core.finding import Finding

SHORTEST_CHARS = 200

_SHORTEST_UNKNOWN_CHARS = 1000
_MOST_DISTINCT_OF_HEX = 24
# It may be wrapped into lines, and stand in JSON, which escapes newlines and may escape slashes.
_LINE = r"[A-Za-z0-9+/]{60,}+"
_RUN = re.compile(rf"(?<![A-Za-z0-9+/]){_LINE}(?:(?:\r?\n|\\n){_LINE}|\\/[A-Za-z0-9+/]*+)*+=*")
_SIGNATURES = {
    b"\x89PNG": "a PNG image",
    b"\xff\xd8\xff": "a JPEG image",
    b"GIF8": "a GIF image",
    b"RIFF": "a WebP image or a WAV file",
    b"%PDF": "a PDF file",
}


class Base64Run(NamedTuple):
    """Where base64 stands in a text, and in words what it holds."""

    start: int
    end: int
    content: str


def base64_runs(text: str, start: int = 0, end: int | None = None) -> Iterator[Base64Run]:
    """Each long run of base64 in a text, or in a range of it."""
    for run in _RUN.finditer(text, start, len(text) if end is None else end):
        if len(run[0]) < SHORTEST_CHARS:
            continue
        head = base64.b64decode(run[0][:8])
        known = [name for signature, name in _SIGNATURES.items() if head.startswith(signature)]
        if known:
            yield Base64Run(*run.span(), known[0])
        elif len(run[0]) >= _SHORTEST_UNKNOWN_CHARS and _is_mixed(run[0]):
            yield Base64Run(*run.span(), "data")


def base64_finding(path: str, content: str, cost: str) -> Finding:
    """The finding for such a field. `cost` is a phrase such as "2,920 tokens"."""
    message = (
        f"{path} holds {content} as base64 text, which takes {cost}. The model reads it as "
        "letters. Send an image as an image part, and any other file by its name or its text."
    )
    return Finding("base64-as-text", "warning", message, "tokens", path=path, subject=path)


def _is_mixed(text: str) -> bool:
    """Whether it has the variety of base64, which hexadecimal and a gene sequence lack."""
    return len(set(text)) > _MOST_DISTINCT_OF_HEX and text.lower() != text != text.upper()
