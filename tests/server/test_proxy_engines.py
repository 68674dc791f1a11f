"""What the proxy learns of a known engine on the Messages and Responses routes."""

import pytest

from tests.protocols.bodies import SAME_CHATS, text
from tests.protocols.test_answers import MESSAGE
from tests.protocols.test_servers import posted, serving
from tests.server.recording import CLIENT, all_traces
from tests.servers import api_server
from tests.support import SMOL, only

pytestmark = pytest.mark.slow
TOOLS = SAME_CHATS["tools"]


@pytest.mark.parametrize(
    ("answer_id", "is_asked"), [("chatcmpl-0123456789abcdef", True), ("msg_01AbC", False)]
)
def test_the_proxy_asks_only_a_known_engine_for_a_messages_prompt(
    services_for, answer_id, is_asked
):
    answers = {
        "/v1/messages": MESSAGE | {"id": answer_id},
        "/v1/messages/render": {"token_ids": list(range(100))},
    }
    body = TOOLS.anthropic | {"model": "served", "max_tokens": 9}
    requests = []
    with serving(answers, requests, "vllm") as upstream:
        services = services_for(upstream=upstream)
        with api_server(services) as url:
            CLIENT.post(f"{url}/v1/messages", json=body)
            (trace,) = all_traces(services)
    assert (("/v1/messages/render", body) in posted(requests)) == is_asked
    assert (len(requests) > 1) == is_asked
    assert trace.server.prompt_ids == (list(range(100)) if is_asked else None)


def test_llama_cpps_other_count_is_explained_by_its_converter(services_for):
    own_id = "Ab1" * 10 + "xy"
    usage = {"input_tokens": 5, "output_tokens": 1}
    answers = {
        "/v1/messages": MESSAGE | {"id": f"chatcmpl-{own_id}"},
        "/v1/responses": {
            "id": f"resp_{own_id}",
            "object": "response",
            "status": "completed",
            "output": [],
            "usage": usage,
        },
    }
    header = text("x-anthropic-billing-header: cch=1;")
    message = {"system": [header], "messages": [{"role": "user", "content": "Hi"}]}
    response = {"input": "Hi", "tools": [{"type": "custom", "name": "patch"}]}
    with serving(answers, [], "llamacpp") as upstream:
        services = services_for(upstream=upstream, model=SMOL)
        with api_server(services) as url:
            CLIENT.post(f"{url}/v1/messages", json=message)
            CLIENT.post(f"{url}/v1/responses", json=response)
            traces = all_traces(services)
    for trace, cause in zip(traces, ("billing header", "no plain function"), strict=True):
        assert cause in only(trace, "token-count-mismatch").message
