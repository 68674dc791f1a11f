"""The official clients complete a tool loop on granite: at our endpoint, and through the proxy."""

import pytest

from tests.server.agents import (
    anthropic_client,
    anthropic_tool_loop,
    openai_client,
    responses_tool_loop,
)
from tests.server.recording import all_traces, stored_bytes
from tests.servers import api_server
from tests.support import GRANITE, calls_of, codes, problems


def run_four_loops(services, *, can_chain):
    """Each protocol's loop, whole and with the stream helper. Returns the traces of all requests."""
    with api_server(services) as url:
        answers = [
            anthropic_tool_loop(anthropic_client(url), False, GRANITE),
            anthropic_tool_loop(anthropic_client(url), True, GRANITE),
            responses_tool_loop(openai_client(f"{url}/v1"), False, GRANITE, is_chained=False),
            responses_tool_loop(openai_client(f"{url}/v1"), True, GRANITE, is_chained=can_chain),
        ]
        traces = all_traces(services)
    protocols = [entry["protocol"] for entry in reversed(services.history.entries())]
    assert protocols == ["anthropic"] * 4 + ["responses"] * 4
    for trace in traces[::2]:
        assert calls_of(trace.response.choices[0].message) == [("get_weather", {"city": "Tokyo"})]
    for trace, answer in zip(traces[1::2], answers, strict=True):
        assert (trace.response.id, trace.finish_reason) == (answer.id, "stop")
        assert trace.generation.prompt_tokens == len(trace.tokens)
        assert trace.generation.cached_tokens > 100
    assert answers[1].usage.cache_read_input_tokens == traces[3].generation.cached_tokens
    assert answers[3].usage.input_tokens_details.cached_tokens == traces[7].generation.cached_tokens
    assert b"never-stored" not in stored_bytes(services)
    return traces


@pytest.mark.model
def test_at_our_endpoint(services_for):
    traces = run_four_loops(services_for(model=GRANITE), can_chain=True)
    assert [problems(trace) for trace in traces] == [[]] * 8
    assert "continued-response" in codes(traces[7])
    assert [trace.tokens.ids for trace in traces[1::2]] == [traces[1].tokens.ids] * 4


@pytest.mark.peers
def test_through_the_proxy_to_llama_cpp(services_for, llama_cpp):
    services = services_for(upstream=llama_cpp, model=GRANITE)
    traces = run_four_loops(services, can_chain=False)  # It refuses previous_response_id.
    assert [problems(trace) for trace in traces] == [[]] * 6 + [["mended-stream"]] * 2
    assert [trace.server.prompt_ids for trace in traces] == [trace.tokens.ids for trace in traces]
