"""An upstream that sends given bytes, and ways to look at what the history made of them."""

import json
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

import httpx

from tests.servers import QuietHandler, http_server
from tests.support import user

CLIENT = httpx.Client(timeout=120, limits=httpx.Limits(max_keepalive_connections=0))
STREAM = {"Content-Type": "text/event-stream"}
QUESTION = {"messages": [user("Tide?")]}


def completion(content="Six."):
    message = {"role": "assistant", "content": content}
    choice = {"index": 0, "message": message, "finish_reason": "stop"}
    return json.dumps({"choices": [choice]}).encode()


def event(content=None, index=0, finish_reason=None):
    choice = {"index": index, "delta": {"content": content}, "finish_reason": finish_reason}
    return f"data: {json.dumps({'choices': [choice]})}\n\n".encode()


@dataclass
class Canned:
    """What an upstream answers. An `Event` among the chunks is waited for."""

    chunks: list
    headers: dict = field(default_factory=dict)
    status: int = 200
    has_length: bool = False
    before_headers: threading.Event | None = None
    asked: list = field(default_factory=list)


@contextmanager
def canned_server(canned):
    class Handler(QuietHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"] or 0))
            canned.asked.append((self.path, self.headers, body))
            if canned.before_headers:
                canned.before_headers.wait(60)
            if canned.has_length:
                self.reply(canned.status, b"".join(canned.chunks), **canned.headers)
                return
            self.send_response(canned.status)
            for name, value in {"Transfer-Encoding": "chunked", **canned.headers}.items():
                self.send_header(name, value)
            self.end_headers()
            for chunk in [*canned.chunks, b""]:
                if isinstance(chunk, threading.Event):
                    chunk.wait(60)
                else:
                    self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))

    with http_server(Handler) as url:
        yield f"{url}/v1"


def raw_answer(url, query="", **options):
    """The proxy's response to a chat request, and its bytes as they were sent."""
    if "content" not in options and "data" not in options:
        options.setdefault("json", QUESTION)
    with CLIENT.stream("POST", f"{url}/v1/chat/completions{query}", **options) as response:
        return response, b"".join(response.iter_raw())


def all_traces(services):
    """Every recorded trace, the oldest first."""
    entries = services.history.entries()
    return [services.history.open(entry["name"]) for entry in reversed(entries)]


def stored_bytes(services):
    """All the files of the history as one text."""
    data = b""
    for path in services.history.folder.iterdir():
        with suppress(FileNotFoundError):  # A draft, or a capture that has just been analysed.
            data += path.read_bytes()
    return data
