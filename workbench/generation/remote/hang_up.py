"""Ending a client's requests at once, also those that wait on a silent server."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import httpx

from workbench.core.values import Json

_POLL_SECONDS = 0.05
_CONNECTED = ("connection.connect_tcp.complete", "connection.start_tls.complete")


@contextmanager
def hanging_up(client: httpx.Client, cancel: threading.Event) -> Iterator[None]:
    """Shut the client's connections down when `cancel` is set.

    Closing the client would not do, since that does not wake a thread that waits to read.
    """
    sockets: list[socket.socket] = []
    ended = threading.Event()

    def note_connection(event: str, details: Json) -> None:
        if event in _CONNECTED:
            sockets.append(details["return_value"].get_extra_info("socket"))

    def trace_request(request: httpx.Request) -> None:
        request.extensions["trace"] = note_connection

    def watch() -> None:
        while not ended.wait(_POLL_SECONDS):
            while cancel.is_set() and sockets:
                with suppress(OSError):  # It is closed already.
                    sockets.pop().shutdown(socket.SHUT_RDWR)

    client.event_hooks["request"].append(trace_request)
    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        ended.set()
