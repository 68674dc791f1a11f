"""Requests in Anthropic's protocol and the Responses API, against vLLM's and llama.cpp's own."""

import httpx
import pytest

import workbench as wb
from tests.peers.servers import vllm_front_end
from tests.protocols.bodies import (
    ASK,
    IMAGE_CHATS,
    OWN_REQUESTS,
    SAME_CHATS,
    TEMPLATE,
    UNLIKE_VLLM,
)
from tests.support import GRANITE, VLM

pytestmark = pytest.mark.peers
ROUTES = {"openai_chat": "chat/completions", "anthropic": "messages", "responses": "responses"}


def vllm_ids(url, protocol, body, model=GRANITE):
    """The ids that vLLM renders, or its refusal."""
    limit = {"max_tokens": 8} if protocol == "anthropic" else {}
    sent = {"model": model, **limit, **body}
    answer = httpx.post(f"{url}/{ROUTES[protocol]}/render", json=sent, timeout=60)
    return answer.json()["token_ids"] if answer.is_success else answer.text


def our_trace(protocol, body):
    return wb.trace(body, GRANITE, protocol=protocol, generate=False)


@pytest.mark.parametrize("name", SAME_CHATS)
def test_each_protocol_gives_vllms_ids(name, vllm_render):
    for protocol, body in SAME_CHATS[name]._asdict().items():
        assert our_trace(protocol, body).tokens.ids == vllm_ids(vllm_render, protocol, body), (
            protocol
        )


def test_reasoning_and_images_give_vllms_ids(tmp_path):
    template = tmp_path / "template.jinja"
    template.write_text(TEMPLATE)
    flags = [
        "--chat-template",
        template,
        "--enable-auto-tool-choice",
        "--tool-call-parser",
        "hermes",
    ]
    differing = []
    with vllm_front_end(*flags, model=VLM) as url:
        for name, chat in (SAME_CHATS | IMAGE_CHATS).items():
            for protocol in ("anthropic", "responses"):
                body = getattr(chat, protocol)
                ours = wb.trace(body, VLM, template=template, protocol=protocol, generate=False)
                if ours.tokens.ids != vllm_ids(url, protocol, body, VLM):
                    differing.append((name, protocol))
    assert differing == [("system text in mid-chat", "responses")]  # vLLM's render fails.


@pytest.mark.parametrize("name", OWN_REQUESTS)
def test_what_only_one_protocol_has_gives_vllms_ids(name, vllm_render):
    protocol, body = OWN_REQUESTS[name]
    assert our_trace(protocol, body).tokens.ids == vllm_ids(vllm_render, protocol, body)


@pytest.mark.parametrize("name", UNLIKE_VLLM)
def test_a_finding_names_each_difference_from_vllm(name, vllm_render):
    protocol, body, path = UNLIKE_VLLM[name]
    trace = our_trace(protocol, body)
    assert trace.tokens.ids != vllm_ids(vllm_render, protocol, body)
    codes = {finding.code for finding in trace.findings if finding.path == path}
    assert codes & {"vllm-difference", "lost-in-conversion"}


@pytest.mark.parametrize("protocol", ["anthropic", "responses"])
def test_vllm_is_asked_for_the_prompt_in_the_requests_protocol(protocol, vllm_render):
    body = getattr(SAME_CHATS["parallel calls beside text"], protocol)
    trace = wb.trace(body, GRANITE, url=vllm_render, generate=False)
    assert trace.server.sources["prompt_ids"] == f"POST /v1/{ROUTES[protocol]}/render"
    assert trace.server.is_same_prompt


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("protocol", ["anthropic", "responses"])
def test_llama_cpp_answers_in_the_requests_protocol(protocol, stream, llama_cpp):
    limit = "max_tokens" if protocol == "anthropic" else "max_output_tokens"
    body = getattr(SAME_CHATS["tools"], protocol) | {limit: 40, "temperature": 0, "stream": stream}
    trace = wb.trace(body, GRANITE, url=llama_cpp)
    (choice,) = trace.response.choices
    assert [call.function.name for call in choice.message.tool_calls] == ["get_tide"]
    assert choice.finish_reason == "tool_calls"
    assert trace.response.usage.prompt_tokens == len(trace.server.prompt_ids)
    assert '"choices"' not in "".join(chunk.data for chunk in trace.chunks)
    assert [found for found in trace.findings if found.severity == "error"] == []
    (note,) = [found for found in trace.findings if found.code == "asked-as-chat"]
    assert "counts as many tokens" in note.message


def test_llama_cpp_gets_a_plain_prompt_as_it_is(llama_cpp):
    body = {"prompt": ASK["content"], "max_tokens": 2, "temperature": 0}
    trace = wb.trace(body, GRANITE, url=llama_cpp)
    assert trace.prompt.text == ASK["content"]
    assert trace.response.usage.prompt_tokens == len(trace.tokens.ids)
    assert [found for found in trace.findings if found.severity == "error"] == []
