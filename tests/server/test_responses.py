"""/v1/responses at our endpoint. What it writes is validated with the official client's types."""

import pydantic
import pytest

import workbench as wb
from tests.server.agents import (
    RESPONSES_TOOLS,
    TEMPLATE,
    ask_openai,
    named_events,
    openai_client,
    written_call,
)
from tests.server.recording import CLIENT, all_traces, stored_bytes
from tests.support import SMOL, codes, only, problems, user
from workbench.core.errors import ModelError
from workbench.generation.backend import TokenLogprobs
from workbench.protocol.logs.single import request_of
from workbench.ui.draft import Draft

pytestmark = pytest.mark.slow

REQUEST = {"model": SMOL, "input": "Weather?", "tools": RESPONSES_TOOLS}
THOUGHT = ["<think>", "Look", " it up.", "</think>"]


def valid(kind, value):
    from openai.types import responses

    return pydantic.TypeAdapter(getattr(responses, kind)).validate_python(value)


def valid_events(url, request):
    events = [valid("ResponseStreamEvent", e) for e in named_events(f"{url}/v1/responses", request)]
    assert [event.sequence_number for event in events] == list(range(len(events)))
    return events


def both_ways(url, request):
    """The response, which must be valid, and the same whether or not it is streamed."""
    whole = valid("Response", CLIENT.post(f"{url}/v1/responses", json=request).json())
    events = valid_events(url, request)
    streamed = events[-1].response
    assert events[-1].type == f"response.{whole.status}"
    done = [event.item for event in events if event.type == "response.output_item.done"]
    assert done == streamed.output
    ids = {"id": True, "created_at": True, "output": {"__all__": {"id", "call_id"}}}
    assert streamed.model_dump(exclude=ids) == whole.model_dump(exclude=ids)
    return whole, events


def test_reasoning_text_and_calls_are_items_in_their_order(scripted):
    with scripted() as (url, services, model):
        model.cached_tokens = 7
        model.token_fields = {"token_id": 1000, "logprobs": TokenLogprobs(-0.5)}
        model.plays(
            [*THOUGHT, "One", " moment.", *written_call(), *written_call('{"city": "Oslo"}')]
        )
        response, events = both_ways(
            url,
            {**REQUEST, "instructions": "Be brief.", "include": ["message.output_text.logprobs"]},
        )
        helped = ask_openai(openai_client(url), True, **REQUEST)
    reasoning, _, first, second = response.output
    assert reasoning.content[0].text == "Look it up."
    assert response.output_text == helped.output_text == "One moment."
    assert [first.arguments, second.arguments] == ['{"city": "Tokyo"}', '{"city": "Oslo"}']
    assert {token.logprob for token in response.output[1].content[0].logprobs} == {-0.5}
    assert len({item.id for item in response.output}) == 4
    assert (response.instructions, response.tools[0].name) == ("Be brief.", "get_weather")
    joined = {}
    for event in events:
        if event.type.endswith(".delta"):
            joined[event.output_index] = joined.get(event.output_index, "") + event.delta
    assert list(joined.values()) == [
        "Look it up.",
        "One moment.",
        first.arguments,
        second.arguments,
    ]

    trace = all_traces(services)[0]
    usage = response.usage
    assert (usage.input_tokens, usage.output_tokens) == (len(trace.tokens), 14)
    assert usage.input_tokens_details.cached_tokens == 7
    assert usage.output_tokens_details.reasoning_tokens == trace.parse.reasoning_tokens > 0
    assert (trace.route, trace.response.id) == ("POST /v1/responses", response.id)


def test_an_answer_that_is_cut_is_incomplete(scripted):
    with scripted() as (url, _, model):
        model.plays(["Mild", *written_call()[:2]], ending="length")
        response, _ = both_ways(url, REQUEST)
    assert (response.status, response.incomplete_details.reason) == (
        "incomplete",
        "max_output_tokens",
    )
    assert [item.status for item in response.output] == ["completed", "incomplete"]


def test_a_call_has_the_shape_of_its_tool(scripted):
    sea = {"type": "namespace", "name": "sea", "description": "Seas.", "tools": RESPONSES_TOOLS}
    tools = [
        {"type": "custom", "name": "patch"},
        sea,
        {"type": "tool_search", "execution": "client"},
    ]
    with scripted() as (url, _, model):
        model.plays(
            written_call('{"input": "- a\\n+ b"}', "patch")
            + written_call(name="sea__get_weather")
            + written_call('{"query": "tide"}', "tool_search")
        )
        response, _ = both_ways(url, {**REQUEST, "tools": tools})
    custom, function, search = response.output
    assert (custom.type, custom.name, custom.input) == ("custom_tool_call", "patch", "- a\n+ b")
    assert (function.namespace, function.name) == ("sea", "get_weather")
    assert (search.type, search.arguments) == ("tool_search_call", {"query": "tide"})


def test_a_failure_in_mid_stream_fails_the_response(scripted):
    import openai

    with scripted() as (url, _, model):
        model.plays(["Mild"], error=ModelError("Out of memory."))
        *_, error, failed = valid_events(url, REQUEST)
        assert (error.type, failed.response.error.message) == ("error", "Out of memory.")
        client = openai_client(url)
        with pytest.raises(openai.APIError, match="Out of memory"):
            ask_openai(client, True, **REQUEST)
        with pytest.raises(openai.NotFoundError, match="It failed"):
            client.responses.create(**REQUEST, previous_response_id=failed.response.id)


def result_of(response):
    return {"type": "function_call_output", "call_id": response.output[-1].call_id, "output": "18"}


def test_a_chain_survives_a_restart_and_gives_the_prompt_of_the_whole_conversation(scripted):
    with scripted() as (url, _, model):
        model.plays([*THOUGHT, "One moment.", *written_call()])
        opening = [{"role": "developer", "content": "Use Celsius."}, user("Weather?")]
        request = {**REQUEST, "input": opening, "instructions": "Be brief."}
        first = ask_openai(openai_client(url), True, **request)
    with scripted() as (url, services, model):
        create = openai_client(f"{url}/v1").responses.create
        second = create(**{**REQUEST, "input": [result_of(first)]}, previous_response_id=first.id)
        services.history.delete(services.history.entries()[-1]["name"])  # The second has it all.
        request = {**REQUEST, "instructions": "Be kind."}
        third = create(**{**request, "input": "Thanks."}, previous_response_id=second.id)
        whole = [*opening, *first.output, result_of(first), *second.output, user("Thanks.")]
        create(**{**request, "input": whole})
        create(model=SMOL, previous_response_id=second.id)
    after_result, chained, stateless, without_input = model.prompts
    assert chained == stateless
    assert "Be brief." not in after_result + chained
    assert all(text in chained for text in ("Be kind.", "Celsius", "Look it up.", "Tokyo", "18"))
    assert without_input.endswith("Fine.<|im_end|>\n<|im_start|>assistant\n")
    assert third.previous_response_id == second.id

    trace = all_traces(services)[1]
    paths = {trace.prompt.text[span.start : span.end]: span.path for span in trace.prompt.spans}
    assert [paths[text] for text in ("Be kind.", "Weather?", "Thanks.")] == [
        "instructions",
        "previous_response_id",
        "input",
    ]
    assert "5 messages" in only(trace, "continued-response").message
    assert problems(trace) == []
    body, protocol = request_of(trace)
    assert wb.render(body, trace.prompt.template_source, protocol=protocol).text == chained
    assert "Celsius" in Draft.of(trace, SMOL).request_text


def test_what_cannot_be_continued_is_refused_with_its_cause(scripted):
    with scripted() as (url, services, model):

        def post(**fields):
            return CLIENT.post(f"{url}/v1/responses", json=REQUEST | fields)

        unstored = post(store=False).json()["id"]
        deleted = post().json()["id"]
        services.history.delete(services.history.latest)
        damaged = post().json()["id"]
        path = services.history.folder / services.history.latest
        path.write_bytes(path.read_bytes()[:-50])
        chat = CLIENT.post(f"{url}/v1/chat/completions", json={"messages": [user("a")]}).json()[
            "id"
        ]
        causes = {
            unstored: "store set to false",
            deleted: "deleted",
            damaged: "can't be read",
            chat: "never answered",
            "resp_0": "never answered",
        }
        for response_id, cause in causes.items():
            refusal = post(previous_response_id=response_id)
            error = refusal.json()["error"]
            assert (refusal.status_code, error["code"]) == (404, "previous_response_not_found")
            assert cause in error["message"]
        failure = services.history.open(services.history.latest).failure
        assert (failure.code, failure.path) == ("invalid-request", "previous_response_id")

        known = post().json()["id"]
        reference = [{"type": "item_reference", "id": "msg_1"}]
        for fields, param in (
            ({"conversation": "conv_1"}, "conversation"),
            ({"background": True}, "background"),
            ({"input": reference, "previous_response_id": known}, "input[0]"),
        ):
            refusal = post(**fields)
            assert (refusal.status_code, refusal.json()["error"]["param"]) == (400, param)
    assert len(model.prompts) == 5


def test_a_stored_response_is_fetched_and_its_items_are_referred_to(scripted):
    with scripted() as (url, services, model):
        responses = openai_client(url).responses
        model.plays([*THOUGHT, "One moment.", *written_call()])
        first = responses.create(**REQUEST)
        assert responses.retrieve(first.id) == first
        result = {"type": "function_call_output", "call_id": first.output[2].call_id, "output": "9"}
        references = [{"type": "item_reference", "id": item.id} for item in first.output]
        for items in (first.output, references):
            sent = REQUEST | {"input": [user("Weather?"), *items, result]}
            unstored = responses.create(**sent, store=False)
        refusal = CLIENT.get(f"{url}/v1/responses/{unstored.id}")
        trace = all_traces(services)[-1]
    assert (refusal.status_code, "store set to false" in refusal.text) == (404, True)
    assert model.prompts[1] == model.prompts[2]
    assert trace.conversion.original == sent | {"store": False}
    places = [trace.prompt.text.index(word) for word in ("Look", "moment", "Tokyo")]
    assert [trace.prompt.span_at(at).path for at in places] == ["input[1]", "input[2]", "input[3]"]
    assert wb.trace(trace, SMOL, template=TEMPLATE, generate=False).prompt.text == model.prompts[2]


def test_a_prompt_that_is_too_long_gets_the_error_on_which_agents_compact(scripted):
    long = "tide " * 9000
    with scripted() as (url, _, _):
        response = CLIENT.post(f"{url}/v1/responses", json={"input": long})
        message = CLIENT.post(f"{url}/v1/messages", json={"messages": [user(long)]})
    assert (response.status_code, message.status_code) == (400, 400)
    assert response.json()["error"]["code"] == "context_length_exceeded"
    assert message.json()["error"]["message"].startswith("prompt is too long")


def test_a_key_in_a_chain_is_not_stored_and_the_trace_says_so(scripted):
    key = "sk-pasted-by-mistake-7"
    with scripted() as (url, services, model):
        create = openai_client(url, key).responses.create
        response = create(model=SMOL, input=f"My key is {key}.")
        for text in ("Go on.", "And on."):
            response = create(model=SMOL, input=text, previous_response_id=response.id)
        last = all_traces(services)[-1]
        assert "held a key" in CLIENT.get(f"{url}/v1/responses/{response.id}").text
    assert key in model.prompts[0]
    assert "My key is …." in model.prompts[-1]
    assert model.prompts[-1].count("Fine.") == 2
    assert "blanked-key" in codes(last, "warning")
    assert key.encode() not in stored_bytes(services)
