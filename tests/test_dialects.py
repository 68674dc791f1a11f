"""Telling protocols apart, converting their requests, and the way back to what was sent."""

import copy
import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

import workbench as wb
from tests.support import assistant, call, cases, codes, only, text, tool, user
from workbench.core.finding import Finding
from workbench.protocol.dialects import Conversion
from workbench.protocol.read import as_request, read_request
from workbench.protocol.response import Message

CASES = {case["id"]: case for case in cases("llama_stack.jsonl")}
CONVERTIBLE = [name for name in CASES if name != "builtin-tool"]
GREEDY = {"strategy": {"type": "greedy"}}
STACK_CALL = {"call_id": "c", "tool_name": "f", "arguments": {"city": "Paris"}}
STACK_IMAGE = {"type": "image", "image": {"url": {"uri": "a.png"}}}


def conversion_of(name):
    return read_request(CASES[name]["request"])[1]


def chat(*messages, **settings):
    return {"messages": list(messages or [user("Q")]), **settings}


def all_paths(value, path=""):
    """The path of a value and of everything in it."""
    yield path
    if isinstance(value, dict):
        for key, item in value.items():
            yield from all_paths(item, f"{path}.{key}" if path else key)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from all_paths(item, f"{path}[{index}]")


# Which requests are converted

NOT_LLAMA_STACK = {
    "context": chat({**user("Q"), "context": "wiki"}),
    "stop_reason": chat(user("Q"), assistant("A", stop_reason="end_of_turn")),
    "call_id": chat(user("Q"), {"role": "tool", "call_id": "c", "content": "R"}),
    "model_id": chat(model_id="m"),
    "model_id and a log's stop_reason": chat(assistant("A", stop_reason="end_turn"), model_id="m"),
    "vLLM's sampling_params": chat(sampling_params={"temperature": 0.7, "max_tokens": 9}),
    "sampling_params beside an OpenAI tool": chat(
        sampling_params={"max_tokens": 9}, tools=[tool("f")]
    ),
    "sampling_params beside reasoning": chat(
        assistant("A", reasoning_content="R"), sampling_params={"max_tokens": 9}
    ),
    "Gemini's tool_config": chat(tool_config={"function_calling_config": {"mode": "ANY"}}),
    "a padded row": chat(
        sampling_params=None, tool_config=None, tools=[{**tool("f"), "tool_name": None}]
    ),
    "a logged tool_name": chat(assistant("", tool_calls=[{**call("f", "{}"), "tool_name": "f"}])),
    "an image from datasets": chat(user([{"type": "image", "image": {"path": "a.png"}}])),
}
LLAMA_STACK = {
    "sampling_params.strategy": chat(sampling_params=GREEDY),
    "sampling_params.": chat(sampling_params={"max_tokens": 9}),
    "tool_config.tool_choice": chat(tool_config={"tool_choice": "auto"}),
    "tool_prompt_format": chat(tool_prompt_format="json"),
    "tools[1].tool_name": chat(tools=[tool("f"), {"tool_name": "g"}]),
    "a call with a tool_name": chat(user("Q"), assistant("", tool_calls=[STACK_CALL])),
    "image.url": chat(user([STACK_IMAGE])),
    "response_format.bnf": chat(response_format={"type": "grammar", "bnf": {"root": '"a"'}}),
    "logprobs.top_k": chat(logprobs={"top_k": 2}),
    "a bare schema": chat(
        model_id="m", response_format={"type": "json_schema", "json_schema": {"type": "object"}}
    ),
    "messages[0].stop_reason": chat(assistant("A", stop_reason="end_of_turn"), model_id="m"),
    "messages[0].content": chat(user(text("Q")), model_id="m"),
    "messages[0].context": chat({**user("Q"), "context": [text("wiki")]}, model_id="m"),
}


@pytest.mark.parametrize("name", NOT_LLAMA_STACK)
def test_what_datasets_and_logs_also_have_converts_nothing(name):
    request, conversion = read_request(NOT_LLAMA_STACK[name])
    assert conversion is None
    assert request.messages == NOT_LLAMA_STACK[name]["messages"]


def test_a_context_key_reaches_the_template_as_it_was_sent():
    messages = [{**user("Q"), "context": "wiki", "reasoning_content": "R"}]
    template = "{% set m = messages[0] %}{{ m.content }} {{ m.context }} {{ m.reasoning_content }}"
    assert wb.render(messages, template, adapt=False).text == "Q wiki R"


@pytest.mark.parametrize("evidence", LLAMA_STACK)
def test_a_conversion_names_its_evidence_and_how_to_override_it(evidence):
    _, conversion = read_request(LLAMA_STACK[evidence])
    notice = only(conversion, "converted-request")
    assert conversion.protocol == "llama_stack"
    assert notice.severity == "info"
    assert evidence in notice.message
    assert "protocol openai_chat" in notice.message


def test_the_protocol_argument_overrides_the_evidence():
    with_context = chat({**user("Q"), "context": "wiki"})
    request, conversion = read_request(with_context, "llama_stack")
    assert request.messages == [user([text("Q\n\nwiki")])]
    assert "given as llama_stack" in only(conversion, "converted-request").message
    assert read_request(chat(sampling_params=GREEDY), "openai_chat")[1] is None


@pytest.mark.parametrize("request_", [chat(), as_request(chat())])
def test_an_unknown_protocol_is_refused_with_the_choices(request_):
    with pytest.raises(wb.WorkbenchError, match=r"'llama' is unknown.*openai_chat, llama_stack"):
        read_request(request_, "llama")


# What a conversion gives


@pytest.mark.parametrize("name", ["context-greedy", "image-data-url"])
def test_llama_stack_requests_convert_as_llama_stack_does(name):
    conversion = conversion_of(name)
    assert conversion.converted == CASES[name]["llama_stack_0_2_gives"]
    assert codes(conversion) == ["converted-request"]


@pytest.mark.parametrize(
    ("name", "differs", "kept"),
    [
        ("tools-auto-top-p", {"tools"}, '"days": {"type": "integer", "default": 1}'),
        (
            "required-tool-history-top-k",
            {"tools", "tool_choice", "messages"},
            '"tool_call_id": "call_1"',
        ),
        (
            "named-tool-choice",
            {"tools", "tool_choice"},
            '"tool_choice": {"type": "function", "function": {"name": "get_weather"}}',
        ),
        (
            "image-json-schema-logprobs",
            {"logprobs", "top_logprobs"},
            '"logprobs": true, "top_logprobs": 3',
        ),
        ("grammar", {"guided_grammar", "logprobs", "top_logprobs"}, '"guided_grammar": "root ::= '),
        ("context-with-list-content", None, "Hi\\n\\nctx"),
        ("null-sampling-params", None, '"temperature": 0.0'),
    ],
)
def test_what_llama_stack_loses_is_kept_and_reported(name, differs, kept):
    conversion = conversion_of(name)
    ours = conversion.converted
    theirs = CASES[name]["llama_stack_0_2_gives"]
    if differs is None:
        assert "raises" in theirs
    else:
        assert {key for key in ours | theirs if ours.get(key) != theirs.get(key)} == differs
    assert kept in json.dumps(ours)
    assert set(codes(conversion)) == {"converted-request", "llama-stack-difference"}


def test_two_differences_at_one_path_stay_two_findings():
    findings = conversion_of("tools-auto-top-p").findings
    at_days = [finding for finding in findings if finding.path == "tools[0].parameters.days"]
    assert len({finding.identity for finding in at_days}) == 2


def test_llama_stacks_built_in_tools_are_refused():
    with pytest.raises(wb.WorkbenchError, match="built-in tool brave_search"):
        conversion_of("builtin-tool")


def test_a_conversion_keeps_what_is_in_openais_shape():
    calls = [call("f", "{}")]
    asked = assistant("A", name="bot", reasoning_content="R", tool_calls=calls)
    result = {"role": "tool", "tool_call_id": calls[0]["id"], "content": {"degrees": 18}}
    request = as_request(chat(asked, result, tools=[tool("f")], sampling_params=GREEDY))
    assert request.messages == [{**asked, "content": [text("A")]}, result]
    assert request.tools == [tool("f")]


def test_a_conversion_names_what_it_leaves_out():
    _, conversion = read_request(
        chat(
            assistant("A", stop_reason="end_of_turn"),
            tool_config={"system_message_behavior": "replace"},
            sampling_params={"seed": 1},
        )
    )
    lost = [
        "messages[0].stop_reason",
        "tool_config.system_message_behavior",
        "sampling_params.seed",
    ]
    assert conversion.left_out == lost
    for path in lost:
        assert path in only(conversion, "converted-request").message


def test_a_client_librarys_reply_is_converted_with_the_rest():
    request = as_request(chat(user("Q"), Message(content="A"), sampling_params=GREEDY))
    assert request.messages[1] == assistant([text("A")])


def test_a_conversion_shares_nothing_with_its_caller():
    sent = chat(user([text("Q")]), sampling_params={**GREEDY, "stop": ["a"]}, more={"a": []})
    request, conversion = read_request(sent)
    before = copy.deepcopy(conversion)
    sent["messages"][0]["content"].clear()
    sent["sampling_params"]["stop"].clear()
    sent["more"]["a"].append(1)
    request.messages[0]["content"].clear()
    assert conversion == before


def test_a_conversion_is_stored_whole():
    conversion = conversion_of("context-greedy")
    assert Conversion.from_dict(json.loads(conversion.to_json())) == conversion


def test_a_conversion_stored_without_paths_still_loads():
    stored = Conversion.from_dict({"original": chat(), "converted": chat(), "findings": []})
    assert stored.protocol == "llama_stack"
    assert stored.paths == {}


# The way back


@pytest.mark.parametrize(
    ("converted", "sent"),
    [
        ("messages[0].content[0].text", "messages[0].content"),
        ("messages[1].tool_calls[0].id", "messages[1].tool_calls[0].call_id"),
        ("messages[1].tool_calls[0].type", "messages[1].tool_calls[0]"),
        (
            "messages[1].tool_calls[0].function.arguments.city",
            "messages[1].tool_calls[0].arguments.city",
        ),
        ("messages[2].tool_call_id", "messages[2].call_id"),
        ("tools[0].function.name", "tools[0].tool_name"),
        ("tools[0].function.description", "tools[0].description"),
        ("tools[0].function.parameters.required[0]", "tools[0].parameters.city"),
        (
            "tools[0].function.parameters.properties.days.type",
            "tools[0].parameters.days.param_type",
        ),
        ("tool_choice", "tool_config.tool_choice"),
        ("max_tokens", "sampling_params.max_tokens"),
        ("top_k", "sampling_params.strategy.top_k"),
    ],
)
def test_a_converted_path_leads_to_the_field_that_was_sent(converted, sent):
    assert conversion_of("required-tool-history-top-k").sent_path(converted) == sent


@pytest.mark.parametrize("name", CONVERTIBLE)
def test_every_converted_path_leads_to_a_field_that_exists(name):
    conversion = conversion_of(name)
    fields = set(all_paths(conversion.original)) - {""}
    for path in set(all_paths(conversion.converted)) - {""}:
        assert conversion.sent_path(path) in fields, path


NAMES = st.sampled_from(["type", "required", "properties", "a", "a.b", "a[0]", "a-b", "é"])


@given(st.lists(NAMES, unique=True))
def test_parameters_and_arguments_lead_back_whatever_their_names(names):
    parameters = {name: {"param_type": "list[str]", "description": "d"} for name in names}
    stack_call = {**STACK_CALL, "arguments": dict.fromkeys(names, 1)}
    _, conversion = read_request(
        chat(
            assistant("", tool_calls=[stack_call]),
            tools=[{"tool_name": "f", "parameters": parameters}],
        )
    )
    schema = "tools[0].function.parameters"
    assert conversion.sent_path(f"{schema}.type") == "tools[0].parameters"
    for name in names:
        described = conversion.sent_path(f"{schema}.properties.{name}.description")
        assert described == f"tools[0].parameters.{name}.description"
        argument = conversion.sent_path(f"messages[0].tool_calls[0].function.arguments.{name}")
        assert argument == f"messages[0].tool_calls[0].arguments.{name}"
    sent_paths = {conversion.sent_path(path) for path in all_paths(conversion.converted)}
    assert sent_paths <= set(all_paths(conversion.original))


def test_an_image_leads_back_to_its_data():
    path = conversion_of("image-json-schema-logprobs").sent_path(
        "messages[0].content[0].image_url.url"
    )
    assert path == "messages[0].content[0].image.data"


@pytest.mark.parametrize(
    ("span", "pieces"),
    [
        (" a b\n\nb c ", [(4, ".content"), (2, ""), (4, ".context")]),
        ("a b\n\nb c", [(3, ".content"), (2, ""), (3, ".context")]),
        ("c", [(1, ".context")]),
        ("b", [(1, "")]),
        ("a b\\n\\nb c", [(10, "")]),
    ],
    ids=["whole", "trimmed", "in one field", "in both fields", "escaped"],
)
def test_joined_text_leads_back_to_each_of_its_fields(span, pieces):
    _, conversion = read_request([{**user(" a b"), "context": "b c "}], "llama_stack")
    expected = [(length, f"messages[0]{key}") for length, key in pieces]
    assert conversion.sent_pieces("messages[0].content[0].text", span) == expected


def test_text_that_was_not_joined_is_one_piece():
    pieces = conversion_of("tools-auto-top-p").sent_pieces("tools[0].function.name", "get")
    assert pieces == [(3, "tools[0].tool_name")]


def test_a_finding_is_moved_with_the_paths_that_it_quotes():
    conversion = conversion_of("required-tool-history-top-k")
    message = "max_tokens is too low for tools[0].function.name and messages[2].tool_call_id."
    moved = conversion.as_sent(Finding("mine", "info", message, path="max_tokens"))
    assert moved.path == "sampling_params.max_tokens"
    assert moved.message == (
        "sampling_params.max_tokens is too low for tools[0].tool_name and messages[2].call_id."
    )
    assert conversion.as_sent(moved) == moved


def test_a_finding_about_an_added_default_has_no_path():
    _, conversion = read_request(chat(), "llama_stack")
    assert conversion.as_sent(Finding("mine", "info", "Off.", path="tool_choice")).path is None


@pytest.mark.parametrize(
    ("request_", "path"),
    [
        (chat(sampling_params={"max_tokens": -1}), "sampling_params.max_tokens"),
        (chat(sampling_params={"stop": [""]}), "sampling_params.stop"),
        (chat(sampling_params={"strategy": "greedy"}), "sampling_params.strategy"),
        (chat(logprobs={"top_k": 99}), "logprobs.top_k"),
        (chat(tools=[{"tool_name": 3}]), "tools[0].tool_name"),
        (chat(tools=[{"tool_name": "f", "parameters": {"a": {}}}]), "tools[0].parameters.a"),
        (chat(assistant("", tool_calls=[{"tool_name": "f"}])), "messages[0].tool_calls[0]"),
    ],
)
def test_errors_name_the_field_that_was_sent(request_, path):
    with pytest.raises(wb.WorkbenchError, match=re.escape(path)) as caught:
        read_request(request_)
    assert caught.value.path == path
    assert "Llama Stack" in str(caught.value)


JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 2) | st.sampled_from(["", "text", "image"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["type", "text", "url", "data"]), inner, max_size=2)
    ),
    max_leaves=4,
)


def places_in(value):
    """Each container inside a value, with each of its keys or indexes."""
    if isinstance(value, dict | list):
        keys = value if isinstance(value, dict) else range(len(value))
        for key in keys:
            yield value, key
            yield from places_in(value[key])


@given(st.sampled_from(CONVERTIBLE), st.data())
def test_any_wrong_value_is_converted_or_refused_clearly(name, data):
    request = copy.deepcopy(CASES[name]["request"])
    container, key = data.draw(st.sampled_from(list(places_in(request))))
    container[key] = data.draw(JSON_VALUES)
    try:
        _, conversion = read_request(request)
    except wb.WorkbenchError as error:
        assert error.code == "invalid-request"
    else:
        sent_paths = {conversion.sent_path(path) for path in all_paths(conversion.converted)}
        assert sent_paths <= set(all_paths(request))
