"""SGLang, Ollama and vLLM's streams, played from their sources, and servers of no known engine."""

import pytest

import workbench as wb
from tests.remote.stand_ins import (
    CHAT,
    NOT_FOUND,
    answering,
    as_stream,
    completion,
    encode,
    hf_prompt,
    logprobs,
    models,
    ollama,
    plain,
    sglang,
    stream_of,
)
from tests.support import SMOL, assistant, call, codes, only, problems, tool, user

QUESTION = {"messages": [user("When is high tide?")]}
LONG = {"messages": [user("The tide is high. " * 1200 + "Is it?")]}
CALL = '<tool_call>\n{"name": "tide", "arguments": {"port": "Brest"}}\n</tool_call>'


def honest(tokenizer):
    return lambda body: encode(tokenizer, hf_prompt(tokenizer, body))


@pytest.mark.model
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("reference", [SMOL, None])
def test_sglang_tells_every_id_in_one_request(tokenizer, stream, reference):
    requests = []
    with answering(sglang(tokenizer, honest(tokenizer)), requests) as url:
        trace = wb.trace(QUESTION | {"stream": stream}, reference, url=url)
    server = trace.server
    assert (server.engine, server.version, server.context_length) == ("sglang", "1.0.1", 8192)
    assert server.prompt_text == trace.prompt.text == hf_prompt(tokenizer, QUESTION)
    assert server.prompt_ids == trace.tokens.ids == honest(tokenizer)(QUESTION)
    assert (server.raw_output, server.output_ids[-1]) == ("Six.", tokenizer.eos_token_id)
    assert server.sources["raw_output"] == "sglext.output_ids in the answer"
    assert [path for path, *_ in requests].count(CHAT) == 1
    assert set(problems(trace)) <= {"buffered-stream"}


@pytest.mark.model
def test_a_value_that_sglangs_parser_changed_is_blamed_on_it(tokenizer):
    served = {"content": None, "tool_calls": [call("tide", '{"port": "Bre"}')]}
    request = QUESTION | {"tools": [tool("tide", port="string")]}
    with answering(sglang(tokenizer, honest(tokenizer), CALL, served)) as url:
        trace = wb.trace(request, url=url)
    (change,) = trace.parse.served.changes
    assert (change.field, change.blame) == ("tool_calls[0].arguments.port", "server")
    assert trace.generation.text == CALL


@pytest.mark.model
def test_vllms_stream_has_the_ids_that_its_parser_swallows(tokenizer):
    request = QUESTION | {"stream": True}
    thought, said = (encode(tokenizer, text) for text in ("<think>Hm.</think>", "Six."))
    prompt = {"prompt_token_ids": honest(tokenizer)(request)}
    prompt["prompt_text"] = hf_prompt(tokenizer, request)
    events = [
        {"choices": [{"delta": {"role": "assistant", "content": ""}}], **prompt},
        {"choices": [{"delta": {}, "token_ids": thought}]},
        {"choices": [{"delta": {"content": "Six."}, "token_ids": said}]},
        {"choices": [{"delta": {}, "token_ids": [2], "finish_reason": "stop"}]},
    ]

    def vllm(path, body):
        answers = {"/v1/models": models("vllm"), CHAT: (200, stream_of(*events))}
        return answers.get(path, NOT_FOUND)

    with answering(vllm) as url:
        trace = wb.trace(request, SMOL, url=url)
    server = trace.server
    assert (server.is_same_prompt, server.second_request) == (True, None)
    assert server.sources["prompt_text"] == "prompt_text in the answer"
    assert (server.raw_output, server.output_ids) == (
        "<think>Hm.</think>Six.",
        [*thought, *said, 2],
    )
    assert [(change.kind, change.wrote) for change in trace.parse.served.changes] == [
        ("lost", "Hm.")
    ]


def with_bos(ids, tokenizer):
    return [1, *ids]  # SmolLM2's template begins with its BOS.


def cut_in_the_middle(ids, tokenizer):
    return ids[:4] + ids[-12:]


def with_a_word_split(ids, tokenizer):
    place = ids.index(encode(tokenizer, " are")[0])
    return [*ids[:place], *encode(tokenizer, " a"), *encode(tokenizer, "re"), *ids[place + 1 :]]


@pytest.mark.model
@pytest.mark.parametrize(
    ("change", "code", "blame"),
    [
        (with_bos, "double-bos", "server"),
        (cut_in_the_middle, "truncated-prompt", "server"),
        (with_a_word_split, "other-tokenizer", "tokenizer"),
    ],
)
def test_a_fault_in_the_ids_is_given_its_one_cause(tokenizer, change, code, blame):
    request = {"messages": [user("When is high tide in Brest, and when is it in Saint-Malo? " * 3)]}
    ids = change(honest(tokenizer)(request), tokenizer)
    with answering(sglang(tokenizer, lambda _: ids)) as url:
        trace = wb.trace(request, SMOL, url=url)
        results = [trace, wb.diff(request, SMOL, url), wb.diff(request, url, SMOL)]
    for result in results:
        assert [(finding.code, finding.blame) for finding in result.findings] == [(code, blame)]
    assert trace.server.is_same_prompt is False
    assert trace.server.diff.right.ids == ids


@pytest.mark.model
def test_ollama_shows_its_prompt_and_its_output_but_no_ids(tokenizer):
    with answering(ollama(tokenizer)) as url:
        trace = wb.trace(QUESTION, SMOL, url=url)
    server = trace.server
    assert (server.engine, trace.model, server.template) == ("ollama", "smol:latest", None)
    assert (server.prompt_text, server.prompt_ids) == (trace.prompt.text, None)
    assert (server.raw_output, server.is_same_prompt, trace.findings) == ("Six.", True, [])


@pytest.mark.model
@pytest.mark.parametrize("reference", [SMOL, None])
def test_ollamas_silent_cut_is_named(tokenizer, reference):
    with answering(ollama(tokenizer)) as url:
        trace = wb.trace(LONG, reference, url=url)
    assert problems(trace) == ["truncated-prompt"]
    message = only(trace, "truncated-prompt").message
    assert "2,050" in message
    assert "OLLAMA_CONTEXT_LENGTH" in message


@pytest.mark.model
def test_a_cut_is_seen_when_most_of_the_prompt_is_the_assistants(tokenizer):
    request = {"messages": [user("Go on."), assistant("The tide is high. " * 1200), user("More.")]}
    with answering(ollama(tokenizer)) as url:
        assert codes(wb.diff(request, SMOL, url)) == ["truncated-prompt"]


@pytest.mark.model
def test_a_count_alone_tells_a_cut_from_another_template(tokenizer):
    total = len(honest(tokenizer)(LONG))
    with answering(plain(completion("Yes.", (2050, 2)))) as url:
        cut = only(wb.trace(LONG, SMOL, url=url), "truncated-prompt")
        assert "truncated-prompt" in codes(wb.diff(LONG, SMOL, url))
    assert f"probably cut the prompt: it counted 2,050 of {total:,} tokens" in cut.message
    with answering(plain(completion("Yes.", (total - 21, 2)))) as url:
        assert problems(wb.trace(LONG, SMOL, url=url)) == ["token-count-mismatch"]


@pytest.mark.parametrize(("counted", "found"), [(2050, ["truncated-prompt"]), (6031, [])])
def test_fewer_tokens_than_words_is_a_cut_without_any_tokenizer(counted, found):
    with answering(plain(completion("Yes.", (counted, 2)))) as url:
        assert problems(wb.trace(LONG, url=url)) == found


def test_a_server_that_tells_nothing_is_not_called_clean():
    with answering(plain(completion("Six.", (12, 2)))) as url:
        trace = wb.trace(QUESTION, url)  # A URL may stand in the model's place.
    server = trace.server
    assert (server.engine, server.prompt_text, server.prompt_ids, server.raw_output) == (None,) * 4
    assert set(codes(trace)) == {"no-raw-output", "unchecked-prompt"}
    assert (trace.generation.text, trace.generation.is_reassembled) == ("Six.", True)


@pytest.mark.parametrize(("named", "sent"), [({}, "served"), ({"model": "tides"}, "tides")])
def test_the_served_name_is_the_requests_or_else_the_servers(named, sent):
    requests = []
    with answering(plain(completion("Six.")), requests) as url:
        assert wb.trace(QUESTION | named, url=url).model == sent
    assert requests[-1][1]["model"] == sent


def test_a_converted_request_goes_in_openais_form():
    requests = []
    sent = {"model_id": "tides", "messages": [user("Hi")], "sampling_params": {"max_tokens": 2}}
    with answering(plain(completion("Six.")), requests) as url:
        wb.trace(sent, url=url)
    body = requests[-1][1]
    assert (body["model"], body["max_tokens"]) == ("tides", 2)
    assert "sampling_params" not in body


def test_added_fields_are_dropped_if_the_server_refuses_them():
    def strict(path, body):
        if body and "logprobs" in body:
            return 400, {"error": {"message": "logprobs is not supported"}}
        return plain(completion("Six."))(path, body)

    with answering(strict) as url:
        trace = wb.trace(QUESTION | {"top_p": 0}, url=url)
    assert (trace.failure, trace.server.added_fields, trace.generation.text) == (None, {}, "Six.")


def test_a_second_answer_that_differs_is_not_compared_with_the_first():
    def fickle(path, body):
        if path == "/api/version":
            return 200, {"version": "1"}
        if path != CHAT or "_debug_render_only" in body:
            return 404, {}
        if body.get("stream"):
            return 200, as_stream(completion("At six.", (9, 4)))
        return 200, completion("Noon.", (9, 3), choice={"logprobs": logprobs(["Noon", "."])})

    with answering(fickle) as url:
        trace = wb.trace(QUESTION | {"stream": True}, url=url)
    assert (trace.generation.text, trace.generation.is_reassembled) == ("At six.", True)
    assert (trace.server.raw_output, trace.server.second_request.is_same_output) == ("Noon.", False)
    assert "wrote something else" in only(trace, "second-request").message
    assert codes(trace, "error") == []


ODD_VALUES = [None, 7, "text", [], [None, 7], {"data": 7}, {"choices": [7, {"logprobs": 7}]}]


@pytest.mark.slow
@pytest.mark.parametrize("owner", ["vllm", "sglang", "llamacpp", "library"])
@pytest.mark.parametrize("odd", ODD_VALUES, ids=repr)
def test_odd_answers_on_the_other_routes_cost_nothing(owner, odd):
    keys = ("prompt", "tokens", "token_ids", "text", "content", "chat_template", "models")

    def answer(path, body):
        if path == "/v1/models":
            return 200, {"data": [{"id": "m", "owned_by": owner}]}
        if path == CHAT:
            return 200, completion("Six.")
        return 200, dict.fromkeys(keys, odd) | {"version": "1"}

    with answering(answer) as url:
        trace = wb.trace(QUESTION, url=url)
    assert trace.response.choices[0].message.content == "Six."
    assert wb.Trace.from_dict(trace.to_dict()) == trace
