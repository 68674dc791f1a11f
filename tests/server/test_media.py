"""Media through the endpoint."""

import base64
import threading

import httpx
import pytest

import workbench as wb
from tests.pictures import circle, encoded, part
from tests.server.recording import CLIENT, all_traces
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


@pytest.mark.model
def test_an_image_is_the_same_prompt_in_every_protocol_and_is_counted(services_for, folder_of):
    data = base64.b64encode(encoded(circle("red"))).decode()
    block = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}}
    item = {"type": "input_image", "image_url": f"data:image/png;base64,{data}"}
    bodies = {
        "chat/completions": {"messages": [user([part(item["image_url"])])], "max_tokens": 1},
        "messages": {"messages": [user([block])], "max_tokens": 1},
        "responses": {"input": [user([item])], "max_output_tokens": 1},
        "messages/count_tokens": {"messages": [user([block])]},
    }
    services = services_for(model=str(folder_of("gemma3")))
    with api_server(services) as url:
        *_, response, count = [
            CLIENT.post(f"{url}/v1/{path}", json=body).raise_for_status().json()
            for path, body in bodies.items()
        ]
        later = {"input": "And?", "previous_response_id": response["id"], "max_output_tokens": 1}
        CLIENT.post(f"{url}/v1/responses", json=later).raise_for_status()
    *traces, continued = all_traces(services)
    assert [trace.tokens.ids for trace in traces] == [traces[0].tokens.ids] * 4
    assert count == {"input_tokens": len(traces[0].tokens)}
    assert [item.path for item in traces[2].media] == ["input[0].content[0]"]
    assert [item.path for item in continued.media] == ["previous_response_id"]
