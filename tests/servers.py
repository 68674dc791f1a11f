"""Real servers on loopback: ours, and one whose every answer and delay is scripted."""

import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx


def wait_until(condition, seconds=60, pause=0.02):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(pause)
    return result


def is_up(url):
    with suppress(httpx.HTTPError):
        return httpx.get(url).is_success


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@dataclass
class Script:
    """`deltas` are (ms after the request, delta)."""

    deltas: list
    finish_reason: str | None = "stop"
    usage: dict | None = None
    usage_ms: float = 0
    status: int = 200
    breaks: bool = False
    requests: list = field(default_factory=list)
    sent_at: list = field(default_factory=list)

    def events(self):
        def chunk(**values):
            return json.dumps(
                {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m", **values}
            )

        yield from (
            (ms, chunk(choices=[{"index": 0, "delta": delta}])) for ms, delta in self.deltas
        )
        if not self.breaks:
            yield 0, chunk(choices=[{"index": 0, "delta": {}, "finish_reason": self.finish_reason}])
            yield from [(self.usage_ms, chunk(choices=[], usage=self.usage))] if self.usage else []
            yield 0, "[DONE]"


class QuietHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def reply(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)


@contextmanager
def http_server(handler, tls=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        if tls is not None:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.handle_error = lambda *_: None  # Clients hang up on purpose.
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        server.shutdown()


@contextmanager
def scripted_server(script):
    class Handler(QuietHandler):
        def do_GET(self):
            self.reply(200, b'{"data": [{"id": "served"}]}')

        def do_POST(self):
            start = time.perf_counter()
            script.requests.append(
                (self.headers, self.rfile.read(int(self.headers["Content-Length"])))
            )
            if script.status != 200:
                self.reply(script.status, f"Refused {self.headers['Authorization']}".encode())
                return
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.send_header("Transfer-Encoding", "chunked")
            self.end_headers()
            for ms, data in script.events():
                time.sleep(max(start + ms / 1000 - time.perf_counter(), 0))
                event = f"data: {data}\n\n".encode()
                script.sent_at.append(time.perf_counter())
                self.wfile.write(b"%x\r\n%s\r\n" % (len(event), event))
            self.close_connection = script.breaks
            self.wfile.write(b"" if script.breaks else b"0\r\n\r\n")

    with http_server(Handler) as url:
        yield f"{url}/v1"


@contextmanager
def api_server(services):
    """Our API without the UI, in this process."""
    from workbench.server.app import Server, api_app, listen

    listener, ready = listen("127.0.0.1", 0), threading.Event()
    server = Server(api_app(services), ready.set)
    thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
    thread.start()
    assert ready.wait(30)
    yield f"http://127.0.0.1:{listener.getsockname()[1]}"
    server.should_exit = True
    thread.join()


@contextmanager
def process(command, **options):
    with subprocess.Popen(command, **options) as running:
        try:
            yield running
        finally:
            running.kill()


@contextmanager
def workbench_process(
    *flags, command=(sys.executable, "-m", "workbench", "ui"), cwd=None, **variables
):
    with tempfile.TemporaryDirectory() as data:
        environment = {**os.environ, "WORKBENCH_DATA_DIR": data, **variables}
        full = [*command, "--port", "0", "--no-browser", *flags]
        with process(full, stdout=subprocess.PIPE, text=True, env=environment, cwd=cwd) as running:
            line = running.stdout.readline()
            assert "http://" in line, "the app did not start"
            yield re.search(r"http://[\d.:]+", line)[0]
