import httpx
import pytest

from tests.server.conftest import services_for, workers  # noqa: F401
from tests.server.recording import all_traces
from tests.servers import api_server


@pytest.fixture
def through_proxy(services_for):  # noqa: F811
    """A function that sends a request through a new proxy, and gives the trace that it records."""

    def send(upstream, request, **settings):
        services = services_for(upstream=upstream, **settings)
        with api_server(services) as url:
            httpx.post(f"{url}/v1/chat/completions", json=request, timeout=300).raise_for_status()
            return all_traces(services)[-1]

    return send
