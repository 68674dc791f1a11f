"""A curl command, as documentation prints it and as a browser's "Copy as cURL" gives it."""

import re
from dataclasses import dataclass

from workbench.core.errors import RequestError
from workbench.protocol.shell_words import split_words

_SHELL_PROMPT = r"(?:[^\n]{0,120}?[$#%>❯] ?)?"
_START = rf"\s*+(?:```\w*\s++)?{_SHELL_PROMPT}curl(?:\.exe)? "
CURL_START = re.compile(_START)
# The command runs to the first line end that is not escaped, inside quotes or in a here-document.
CURL_COMMAND = re.compile(
    _START
    + r"""(?P<words>(?x:
        (?<=curl[ ])(?:[^\n]*\^\r?\n)++[^\n]*+
        | <<-?[ ]*(?P<quote>['"]?)(?P<mark>\w++)(?P=quote)[^\n]*+\n(?s:.*?)^[ \t]*(?P=mark)(?=\r?$)
        | \$'(?:[^'\\]++|\\(?s:.))*+'
        | [^\n'"\\$<]++ | \$(?!') | <(?!<-?[ ]*['"]?\w)
        | \\[ \r]*+\n | \\.
        | '[^']*+'
        | "(?:[^"\\]++|\\(?s:.))*+"
    )*)""",
    re.MULTILINE,
)

_HERE_DOCUMENT = re.compile(
    r"""<<-?[ ]*(['"]?)(\w++)\1([^\n]*+)\n(?P<text>.*)^[ \t]*\2\s*\Z""", re.DOTALL | re.MULTILINE
)
_CONTINUATION = re.compile(r"\\[ \r]*\n")
# Windows' cmd escapes with a caret.
_CARET_CONTINUATION = re.compile(r" \^\r?\n")
_CARET_ESCAPE = re.compile(r"\^(.)")
_BODY_FLAGS = ("-d", "--data", "--data-raw", "--data-binary", "--data-ascii", "--json")
_HEADER_FLAGS = ("-H", "--header")
_URL = re.compile(r"https?://|[\w.${}:-]+/\w")


@dataclass(frozen=True)
class CurlCommand:
    """What a command would send."""

    body: str
    url: str | None
    headers: list[tuple[str, str]]


def read_curl(command: str) -> CurlCommand:
    """What a command sends. Nothing in it is run, and no file that it names is opened.

    >>> read_curl(r"curl http://localhost/v1/messages --data-raw $'{\\"a\\": \\"it\\'s\\"}'").body
    '{"a": "it\\'s"}'
    """
    if _CARET_CONTINUATION.search(command):
        command = _CARET_ESCAPE.sub(r"\1", _CARET_CONTINUATION.sub(" ", command))
    document = _HERE_DOCUMENT.search(command)
    if document is not None:
        command = command[: document.start()] + document[3]
    try:
        words = split_words(_CONTINUATION.sub(" ", command))
    except ValueError as error:
        raise RequestError("the curl command has an unclosed quote. Paste all of it.") from error
    bodies = []
    urls = []
    headers = []
    for flag, value in _options(words):
        if flag in _HEADER_FLAGS:
            name, _, content = value.partition(":")
            headers.append((name, content.strip()))
        elif flag in _BODY_FLAGS and value == "@-" and document is not None:
            bodies.append(document["text"])
        elif flag in _BODY_FLAGS and not value.startswith("@"):
            bodies.append(value)
        elif flag is None and _URL.match(value):
            urls.append(value)
    if not bodies:
        raise RequestError(
            "the curl command has no inline body. Paste one with -d '{...}', or its JSON alone."
        )
    return CurlCommand(bodies[0], urls[0] if urls else None, headers)


def _options(words: list[str]) -> list[tuple[str | None, str]]:
    """Each body and header with its flag, and each other word with None."""
    options: list[tuple[str | None, str]] = []
    remaining = iter(words)
    for word in remaining:
        flag, _, attached = word.partition("=")
        if word[:2] in ("-d", "-H"):
            flag, attached = word[:2], word[2:].removeprefix("=")
        elif re.fullmatch(r"-[sSkivLNf]+d", word):
            flag = "-d"
        if flag in (*_BODY_FLAGS, *_HEADER_FLAGS):
            options.append((flag, attached or next(remaining, "")))
        else:
            options.append((None, word))
    return options
