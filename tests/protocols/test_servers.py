"""A server is asked in the protocol that a request was written in, or a finding says it was not."""

import json

import pytest

import workbench as wb
from tests.protocols.bodies import ASK, SAME_CHATS
from tests.protocols.test_answers import MESSAGE, RESPONSE_EVENTS, sse
from tests.remote.stand_ins import CHAT, NOT_FOUND, answering, completion, models
from tests.support import codes
from workbench.cli import main

pytestmark = pytest.mark.slow
TOOLS = SAME_CHATS["tools"]
BOTH = {"/v1/messages": MESSAGE, "/v1/responses": sse(RESPONSE_EVENTS)}


def serving(answers, requests, owner="x"):
    def answer(path, _body):
        if path == "/v1/models":
            return models(owner)
        return (200, answers[path]) if path in answers else NOT_FOUND

    return answering(answer, requests)


def posted(requests):
    return [(path, body) for path, body, _ in requests if body is not None]


@pytest.mark.parametrize(
    ("protocol", "route"), [("anthropic", "/v1/messages"), ("responses", "/v1/responses")]
)
def test_a_trace_sends_the_body_as_it_is(protocol, route):
    body = getattr(TOOLS, protocol) | {"model": "served", "top_p": 0}
    requests = []
    with serving(BOTH, requests) as url:
        trace = wb.trace(body, url=url)
    assert posted(requests) == [(route, body)]
    assert trace.response.choices[0].message.tool_calls[0].function.name == "get_tide"
    assert trace.generation.cached_tokens == 80
    assert codes(trace, "error") == []
    assert {"converted-request", "unread-field"} <= set(codes(trace))
    assert "asked-as-chat" not in codes(trace)


def test_anthropics_route_gets_its_headers(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-ant-0123456789abcdef")
    requests = []
    with serving(BOTH, requests) as url:
        trace = wb.trace(TOOLS.anthropic, url=url)
    (headers,) = [headers for path, _, headers in requests if path == "/v1/messages"]
    assert headers["x-api-key"] == "sk-ant-0123456789abcdef"
    assert headers["anthropic-version"]
    assert "0123456789abcdef" not in trace.to_json()


def test_a_server_without_the_route_gets_the_conversion_and_a_finding_says_so():
    requests = []
    with serving({CHAT: completion("At six.", (9, 4))}, requests) as url:
        trace = wb.trace({"system": "Be brief.", "messages": [ASK]}, url=url)
    assert posted(requests)[-1][1]["messages"][0] == {"role": "system", "content": "Be brief."}
    assert trace.response.choices[0].message.content == "At six."
    (note,) = [finding for finding in trace.findings if finding.code == "asked-as-chat"]
    assert "/messages answered 404" in note.message


def test_a_chat_prompt_of_another_length_is_not_shown_as_the_real_one():
    told = {"/apply-template": {"prompt": "Hi"}, "/tokenize": {"tokens": [1, 2]}}
    with serving(BOTH | told, [], "llamacpp") as url:
        trace = wb.trace(TOOLS.anthropic, url=url)
    assert (trace.server.prompt_text, trace.server.prompt_ids) == (None, None)
    (note,) = [finding for finding in trace.findings if finding.code == "asked-as-chat"]
    assert "2 tokens, but it counts 100" in note.message


def test_a_check_and_a_diff_count_at_the_requests_route(tmp_path):
    cases = tmp_path / "cases.json"
    cases.write_text(json.dumps(TOOLS.responses))
    snapshot = tmp_path / "snapshot.json"
    requests = []
    with serving(BOTH, requests) as url:
        assert (
            main(["check", str(cases), "--snapshot", str(snapshot), "--url", url, "--update"]) == 0
        )
        wb.diff(TOOLS.responses, "{{ messages[0].content }}", url)
    short = TOOLS.responses | {"max_output_tokens": 1, "model": "served"}
    assert posted(requests) == [("/v1/responses", short)] * 2
    assert '"prompt_tokens": 100' in snapshot.read_text()
