"""Servers that drip their answer, or compress far too much into it."""

import gzip
import socketserver
import threading
import time
import tracemalloc
from contextlib import contextmanager

import pytest

import workbench as wb
from tests.pictures import circle, encoded
from tests.servers import QuietHandler, http_server
from tests.support import only, user
from workbench.core import limits
from workbench.media.decode import decode
from workbench.media.fetch import fetch

pytestmark = pytest.mark.slow

PNG = encoded(circle("red"))
PAUSE_SECONDS = 0.02
BOMB = gzip.compress(bytes(limits.MB)) * 200


@contextmanager
def dripping_server(opening):
    """A server that sends these bytes, and then one more at a time for far too long."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            self.request.recv(65536)
            self.request.sendall(opening)
            for _ in range(500):
                time.sleep(PAUSE_SECONDS)
                self.request.sendall(b"a")

    with socketserver.TCPServer(("127.0.0.1", 0), Handler) as server:
        server.handle_error = lambda *_: None  # The client hangs up on purpose.
        threading.Thread(target=server.handle_request, daemon=True).start()
        yield f"127.0.0.1:{server.server_address[1]}"


def answering(status, body, pause_seconds=0, **headers):
    class Handler(QuietHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            time.sleep(pause_seconds)
            self.reply(status, body, **headers)

        do_POST = do_GET

    return http_server(Handler)


@pytest.mark.parametrize(
    ("scheme", "opening"),
    [
        ("http", b"HTTP/1.1 200 OK\r\nX-Slow: "),
        ("http", b"HTTP/1.1 200 OK\r\nContent-Length: 9999\r\n\r\n"),
        ("http", b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1;"),
        ("https", b"\x16\x03\x03\x30\x00"),
    ],
    ids=["header", "body", "chunk size", "handshake"],
)
def test_a_dripping_media_server_is_timed_out(monkeypatch, scheme, opening):
    monkeypatch.setattr(limits, "MEDIA_SECONDS", 0.2)
    with dripping_server(opening) as host, pytest.raises(wb.WorkbenchError, match=r"of 0\.2 s"):
        fetch(f"{scheme}://{host}/a.png", wb.MediaPolicy())


def test_redirects_share_one_deadline(monkeypatch):
    monkeypatch.setattr(limits, "MEDIA_SECONDS", 0.2)
    server = answering(302, b"", pause_seconds=0.1, Location="/again")
    with server as url, pytest.raises(wb.WorkbenchError, match=r"of 0\.2 s"):
        fetch(url, wb.MediaPolicy())


def test_so_do_the_frames_of_a_video(monkeypatch):
    monkeypatch.setattr(limits, "MEDIA_SECONDS", 0.3)
    server = answering(200, PNG, pause_seconds=0.1)
    with server as url, pytest.raises(wb.WorkbenchError, match=r"of 0\.3 s"):
        decode([url] * 4, "video", wb.MediaPolicy(), 16_000)


def test_compressed_media_are_unpacked():
    with answering(200, gzip.compress(PNG), **{"Content-Encoding": "gzip"}) as url:
        assert fetch(url, wb.MediaPolicy()) == PNG


def test_a_media_bomb_is_refused_before_it_is_unpacked(monkeypatch):
    monkeypatch.setattr(limits, "MEDIA_BYTES", 2 * limits.MB)
    with answering(200, BOMB, **{"Content-Encoding": "gzip"}) as url:
        tracemalloc.start()
        with pytest.raises(wb.WorkbenchError, match="over the limit of 2 MB"):
            fetch(url, wb.MediaPolicy())
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert peak_bytes < 30 * limits.MB


@pytest.mark.parametrize("status", [200, 500])
def test_a_profile_refuses_a_bomb(monkeypatch, status):
    monkeypatch.setattr(limits, "BODY_BYTES", 2 * limits.MB)
    with answering(status, BOMB, **{"Content-Encoding": "gzip"}) as url:
        profile = wb.profile([user("Hi")], url=url)
    assert "over the limit of 2 MB" in only(profile, "broken-stream").message
