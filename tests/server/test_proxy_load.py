"""What the proxy must get right for a server's times to be true."""

import zlib

import httpx
import pytest

from tests.generation.test_load import REQUEST, SlotServer
from tests.server.test_proxy import through
from tests.servers import api_server
from tests.support import codes

pytestmark = pytest.mark.slow

STREAMED = {**REQUEST, "stream": True}


def traced(services_for, server):
    with server.running() as upstream:
        services = services_for(upstream=upstream)
        with api_server(services) as url:
            return through(url, services, STREAMED)[1]


def test_a_gzip_stream_keeps_its_times(services_for):
    trace = traced(services_for, SlotServer(token_ms=150, gzip_flush=zlib.Z_SYNC_FLUSH))
    assert trace.generation.metrics.tpot_ms.mean == pytest.approx(150, rel=0.3)
    assert "buffered-stream" not in codes(trace)


def test_a_gzip_stream_that_comes_at_once_has_no_tpot(services_for):
    trace = traced(services_for, SlotServer(token_ms=10, gzip_flush=zlib.Z_NO_FLUSH))
    assert "tpot_ms" not in trace.generation.metrics
    assert "buffered-stream" in codes(trace)


def test_the_upstreams_query_is_sent_and_no_connection_is_used_twice(services_for):
    server = SlotServer()
    with (
        server.running() as upstream,
        api_server(services_for(upstream=f"{upstream}?api-version=1")) as url,
    ):
        for query in ("", "?trace=on", "?api-version=2"):
            assert httpx.post(f"{url}/v1/chat/completions{query}", json=STREAMED).is_success
    queries = [path.partition("?")[2] for path in server.paths]
    assert queries == ["api-version=1", "api-version=1&trace=on", "api-version=2"]
