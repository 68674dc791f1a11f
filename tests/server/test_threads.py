"""Anthropic's threads, in which the official tool runner sends only what is new."""

import pytest

import workbench as wb
from tests.server.agents import TEMPLATE, anthropic_client, run_tools, written_call
from tests.server.recording import all_traces
from tests.servers import api_server
from tests.support import GRANITE, SMOL, codes, only, problems

pytestmark = pytest.mark.slow

LINK = "thread.previous_message_id"


def test_a_thread_gives_the_prompts_of_the_whole_conversation(
    scripted, services_for, monkeypatch, tmp_path
):
    with scripted() as (upstream, _, model):
        monkeypatch.setenv("WORKBENCH_DATA_DIR", str(tmp_path / "proxy"))
        services = services_for(upstream=upstream, model=SMOL, template=TEMPLATE)
        model.plays(["<think>", "Hm.", "</think>", "One moment.", *written_call()])
        list(run_tools(anthropic_client(upstream), SMOL, max_iterations=3, thread=False))
        with api_server(services) as url:
            for stream in run_tools(anthropic_client(url), SMOL, max_iterations=3, stream=True):
                stream.until_done()
            traces = all_traces(services)
    assert model.prompts[:3] == model.prompts[3:] == [trace.prompt.text for trace in traces]
    last = traces[-1]
    assert (len(last.conversion.original["messages"]), problems(last)) == (1, ["repeated-call"])
    places = [last.prompt.text.rindex(words) for words in ("brief", "in a city", "Hm.", "18")]
    paths = [last.prompt.span_at(place).path for place in places]
    assert paths == [LINK, LINK, LINK, "messages[0].content[0].content"]
    steps = wb.trace_log(services.history.folder, SMOL, template=TEMPLATE).steps
    assert [step.prompt_tokens for step in steps] == [len(trace.tokens) for trace in traces]

    alone = wb.render(last.conversion.original, TEMPLATE)
    assert (problems(alone), only(alone, "lost-in-conversion").path) == (
        ["lost-in-conversion"],
        LINK,
    )


def test_the_runner_sends_a_lost_thread_again(scripted):
    with scripted() as (url, services, model):
        model.plays(written_call())
        runner = run_tools(anthropic_client(url), SMOL, max_iterations=2)
        next(runner)
        services.history.delete(services.history.latest)
        list(runner)
        refused, replayed = all_traces(services)
    assert (refused.failure.code, refused.failure.path) == ("invalid-request", LINK)
    assert "continued-response" not in codes(replayed)
    assert "Be brief." in model.prompts[-1]


@pytest.mark.peers
def test_the_proxy_tells_that_llama_cpp_keeps_no_thread(services_for, llama_cpp):
    services = services_for(upstream=llama_cpp, model=GRANITE)
    settings = {"max_iterations": 2, "extra_body": {"temperature": 0}}
    with api_server(services) as url:
        list(run_tools(anthropic_client(url), GRANITE, **settings))
        *_, last = run_tools(anthropic_client(url), GRANITE, thread=False, **settings)
        traces = all_traces(services)
    assert [problems(trace) for trace in traces] == [[], ["changed-request"], [], []]
    assert "thread=False" in only(traces[1], "changed-request").message
    assert "18" in last.content[0].text
