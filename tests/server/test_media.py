"""Media through the endpoint."""

import threading

import httpx
import pytest

import workbench as wb
from tests.pictures import circle, encoded, part
from tests.servers import QuietHandler, api_server, http_server, wait_until
from tests.support import user
from workbench.views.terminal import as_text


@pytest.mark.model
def test_a_request_s_media_are_fetched_together_and_traced_with_their_uuids(
    services_for, folder_of
):
    together = threading.Barrier(3, timeout=10)

    class Handler(QuietHandler):
        def do_GET(self):
            together.wait()
            self.reply(200, encoded(circle("red")))

    policy = wb.MediaPolicy(trusted=False, domains=["127.0.0.1"])
    services = services_for(model=str(folder_of("gemma3")), media=policy)
    uuids = ["photo-0", "photo-1", None]
    with http_server(Handler) as site, api_server(services) as url:
        parts = [part(f"{site}/circle.png", uuid=uuid) for uuid in uuids]
        body = {"messages": [user(parts)], "max_tokens": 1}
        answer = httpx.post(f"{url}/v1/chat/completions", json=body, timeout=60)
    assert answer.status_code == 200, answer.text
    trace = services.history.open(wait_until(lambda: services.history.latest))
    assert [item.uuid for item in trace.media] == uuids
    assert "photo-1" in as_text(trace)
