"""Requests in Anthropic's protocol, the Responses API and plain completions."""

import copy
import json
import random

import pytest
from pydantic import BaseModel

import workbench as wb
from tests.protocols.bodies import (
    ANSWER,
    ASK,
    IMAGE_CHATS,
    OWN_REQUESTS,
    SAME_CHATS,
    SYSTEM,
    TEMPLATE,
    THANKS,
    TIDE,
    UNLIKE_VLLM,
    assistant,
    call_output,
    chat_calls,
    chat_result,
    chat_tool,
    text,
    tool_result,
    user,
)
from tests.support import SMOL, VLM, codes, only, problems
from workbench.cli import main
from workbench.protocol.dialects import request_dialect
from workbench.protocol.next_turn import APPENDERS
from workbench.protocol.paths import follow
from workbench.protocol.read import as_request, read_request
from workbench.protocol.response import Message

CHATS = SAME_CHATS | IMAGE_CHATS
BODIES = [
    *(
        (name, getattr(chat, name))
        for chat in CHATS.values()
        for name in ("anthropic", "responses")
    ),
    *OWN_REQUESTS.values(),
    *(case[:2] for case in UNLIKE_VLLM.values()),
]
PLAIN = "{% for m in messages %}<{{ m.role }}>{{ m.content }}{% endfor %}"
LOOP = SAME_CHATS["parallel calls beside text"]


@pytest.mark.slow
@pytest.mark.parametrize("name", CHATS)
def test_one_conversation_is_one_prompt(name):
    # The template refuses later system text, which only a converted request is rescued from.
    template = PLAIN if name == "system text in mid-chat" else TEMPLATE
    prompts = [
        wb.render(body, template, protocol=key) for key, body in CHATS[name]._asdict().items()
    ]
    assert len({prompt.text for prompt in prompts}) == 1
    assert len({tuple(problems(prompt)) for prompt in prompts}) == 1


@pytest.mark.slow
def test_spans_and_findings_point_into_what_was_sent():
    for protocol, body in BODIES:
        before = copy.deepcopy(body)
        prompt = wb.render(body, TEMPLATE, protocol=protocol)
        assert body == before
        places = [span.path for span in prompt.spans] + [span.item for span in prompt.spans]
        for path in filter(None, places + [finding.path for finding in prompt.findings]):
            assert follow(body, path)[0] == path
        for span in prompt.spans:
            sent = follow(body, span.path or "")[1]
            if isinstance(sent, str) and not span.path.endswith((".arguments", ".input", ".type")):
                written = prompt.text[span.start : span.end]
                assert written in sent or span.path.endswith((".name", ".role")), span.path


@pytest.mark.parametrize(
    ("protocol", "paths"),
    [
        ("anthropic", ["messages[1].content[2].input.port", "messages[2].content[1].content"]),
        ("responses", ["input[3].arguments", "input[5].output"]),
    ],
)
def test_a_text_has_the_path_of_its_block(protocol, paths):
    prompt = wb.render(getattr(LOOP, protocol), TEMPLATE)
    assert [prompt.span_at(prompt.text.index(word)).path for word in ("Sète", "07:30")] == paths


@pytest.mark.parametrize(
    ("body", "protocol"),
    [
        ({"system": "Be brief.", "messages": [ASK]}, "anthropic"),
        ({"stop_sequences": ["END"], "messages": [ASK]}, "anthropic"),
        ({"messages": LOOP.anthropic["messages"]}, "anthropic"),
        (SAME_CHATS["tools"].anthropic, "anthropic"),
        (IMAGE_CHATS["an image"].anthropic, "anthropic"),
        (UNLIKE_VLLM["a server's tool"][1], "anthropic"),
        ({"messages": [ASK], "output_format": {"type": "json_schema"}}, "anthropic"),
        ({"model": "m", "input": "Hi"}, "responses"),
        ({"input": [ASK], "trace_id": 7}, "responses"),
        ({"previous_response_id": "resp_1"}, "responses"),
        ({"model": "m", "prompt": [1, 2]}, "completions"),
        # What gateways, other models and datasets put into OpenAI's form:
        ({"messages": [user(text("Hi", cache_control={"type": "ephemeral"}))]}, "openai_chat"),
        ({"messages": [ASK], "thinking": {"type": "enabled"}, "top_k": 4}, "openai_chat"),
        ({"messages": [assistant({"type": "thinking", "thinking": "Hm."})]}, "openai_chat"),
        ({"messages": [user({"type": "image", "source": "wiki", "url": "a.png"})]}, "openai_chat"),
        ({"messages": [SYSTEM, ASK], "system": "linux"}, "openai_chat"),
        ({"messages": [ASK], "system": "Be brief.", "tools": [chat_tool(TIDE)]}, "openai_chat"),
        ({"messages": [ASK], "system": None, "input": "Hi", "prompt": "Hi"}, "openai_chat"),
        ({"instruction": "Add.", "input": "2, 3", "output": "5"}, "openai_chat"),
        ({"input": "Hi", "text": "Ho"}, "openai_chat"),
        ({"input": "Hi", "label": 1}, "openai_chat"),
        ({"model": "m", "input": "Hi", "encoding_format": "float"}, "openai_chat"),
        ({"model": "m", "prompt": "Hi", "completion": "Ho"}, "openai_chat"),
        ({"model": "m", "prompt": [ASK]}, "openai_chat"),
    ],
)
def test_a_protocol_is_detected_only_by_evidence(body, protocol):
    assert request_dialect(body)[0].name == protocol


def test_a_system_field_is_never_lost_in_silence():
    prompt = wb.render({"system": "Be brief.", "messages": [ASK], "n": 2}, PLAIN)
    assert [(found.code, found.severity, found.path) for found in prompt.findings] == [
        ("ignored-field", "warning", "system")
    ]
    assert wb.render({"system": "", "messages": [ASK]}, PLAIN).findings == []


FUNCTION = {"type": "function", "name": "f", "description": "F.", "parameters": {}}
NAMESPACE = {"type": "namespace", "name": "n", "description": "N.", "tools": [FUNCTION]}
SEARCH = {"type": "web_search_20250305", "name": "web_search"}
KEEP_ALL = {"type": "clear_thinking_20251015", "keep": "all"}


@pytest.mark.parametrize(
    ("fields", "paths"),
    [
        (
            {"tools": [FUNCTION], "tool_choice": {"type": "allowed_tools", "tools": []}},
            ["tool_choice.tools"],
        ),
        ({"tool_choice": {"type": "web_search"}}, ["tool_choice"]),
        ({"tools": [NAMESPACE], "truncation": "auto"}, ["tools[0].description", "truncation"]),
        (
            {"messages": [ASK], "tools": [SEARCH], "tool_choice": {"type": "any"}},
            ["tools[0]", "tool_choice"],
        ),
        (
            {
                "messages": [ASK],
                "tools": [{"name": "f", "input_schema": {}, "input_examples": [{}]}],
            },
            ["tools[0].input_examples"],
        ),
        ({"messages": [ASK], "context_management": {"edits": [KEEP_ALL]}}, []),
        (
            {"messages": [ASK], "context_management": {"edits": [{"type": "compact_20260112"}]}},
            ["context_management"],
        ),
    ],
)
def test_a_setting_that_would_steer_the_model_is_a_loss(fields, paths):
    protocol = "anthropic" if "messages" in fields else "responses"
    _, conversion = read_request(
        fields if "messages" in fields else {"input": "Hi", **fields}, protocol
    )
    assert [
        found.path for found in conversion.findings if found.code == "lost-in-conversion"
    ] == paths


@pytest.mark.slow
def test_the_advice_for_an_agents_dropped_message_names_the_real_cause():
    def advice(body, template):
        return only(wb.render(body, template), "dropped-message").message

    only_first = (
        "{% for m in messages if m == messages[0] or m.role not in "
        "['system', 'developer'] %}<{{ m.role }}>{{ '' + m.content }}{% endfor %}"
    )
    parts = [{"type": "input_text", "text": word} for word in ("Sandbox.", "Skills.")]
    body = {"instructions": "Code.", "input": [{"role": "developer", "content": parts}, ASK]}
    assert advice(body, only_first).endswith("Move its text into instructions.")
    only_text = (
        "{% for m in messages %}{{ m.content if m.content is string else "
        "m.content | selectattr('type', 'eq', 'text') | map(attribute='text') | join }}{% endfor %}"
    )
    found = user(tool_result("a", [{"type": "tool_reference", "tool_name": "get_wind"}]))
    assert "'tool_reference' part" in advice({"messages": [ASK, found]}, only_text)


@pytest.mark.parametrize(
    ("name", "path"),
    [
        ("a failed call", "messages[2].content[0].is_error"),
        ("system blocks with a breakpoint", "system[1].cache_control"),
        ("a billing header", "system[0].text"),
        ("hidden reasoning", "messages[1].content[0]"),
    ],
)
def test_each_loss_is_a_finding(name, path):
    _, conversion = read_request(SAME_CHATS[name].anthropic)
    assert [found.path for found in conversion.findings if found.code == "lost-in-conversion"] == [
        path
    ]


def test_settings_get_openais_names():
    chat = SAME_CHATS["a schema for the answer"]
    anthropic = as_request(chat.anthropic | SAME_CHATS["a named tool"].anthropic | {"top_k": 3})
    assert (anthropic.stop, anthropic.top_k, anthropic.named_tool) == (["END"], 3, "get_wind")
    assert anthropic.parallel_tool_calls is False
    responses = as_request(chat.responses | {"max_output_tokens": 9})
    assert responses.max_tokens == 9
    schemas = [one.response_format.json_schema["schema"] for one in (anthropic, responses)]
    assert schemas[0] == schemas[1] == chat.responses["text"]["format"]["schema"]


def test_a_choice_of_a_lost_tool_goes_with_it():
    body = UNLIKE_VLLM["a server's tool"][1] | {
        "tool_choice": {"type": "tool", "name": "web_search"}
    }
    request, conversion = read_request(body)
    assert (request.tool_choice, conversion.findings[-1].path) == (None, "tool_choice")


def test_a_stored_turn_is_named_and_blames_no_result():
    body = {"previous_response_id": "resp_1", "input": [call_output("a", "06:12")]}
    assert problems(wb.render(body, PLAIN)) == ["lost-in-conversion"]


def test_a_prefill_is_continued_but_a_training_example_is_not():
    body = {"system": "Be brief.", "messages": [ASK, ANSWER]}
    assert wb.render(body, TEMPLATE).text.endswith("At six.")
    assert not wb.render(body | {"add_generation_prompt": False}, TEMPLATE).continued


def test_later_system_text_moves_only_if_the_template_refuses_it():
    body = {"system": "Be kind. ", "messages": [ASK, ANSWER, SYSTEM, THANKS]}
    assert "At six.<system>Be brief." in wb.render(body, PLAIN).text
    prompt = wb.render(body, TEMPLATE)
    assert "Be kind. Be brief." in prompt.text
    assert prompt.span_at(prompt.text.index("Be brief.")).path == "messages[2].content"
    assert ("joined system", "messages[2]") in [(one.subject, one.path) for one in prompt.findings]


@pytest.mark.parametrize(
    ("body", "path"),
    [
        ({"system": "S", "messages": [user({"type": "text"})]}, "messages[0].content[0].text"),
        ({"system": "S", "messages": [ASK], "stop_sequences": [""]}, "stop_sequences"),
        ({"system": "S", "messages": [ASK], "tool_choice": {"type": "all"}}, "tool_choice.type"),
        ({"input": [ASK, {"type": "function_call", "name": "f"}]}, "input[1].call_id"),
        ({"input": "Hi", "max_output_tokens": -1}, "max_output_tokens"),
    ],
)
def test_an_error_names_the_field_as_it_was_sent(body, path):
    with pytest.raises(wb.WorkbenchError) as caught:
        as_request(body)
    assert caught.value.path == path
    assert str(caught.value).startswith(path)


def places_in(value):
    keys = (
        range(len(value)) if isinstance(value, list) else value if isinstance(value, dict) else ()
    )
    for key in keys:
        yield value, key
        yield from places_in(value[key])


@pytest.mark.slow
def test_a_damaged_body_is_read_or_refused_clearly():
    chance = random.Random(0)
    outcomes = set()
    for protocol, sound in BODIES * 40:
        body = json.loads(json.dumps(sound))
        owner, key = chance.choice(list(places_in(body)))
        owner[key] = chance.choice([None, 7, "", "x", True, [], [7], [[]], [{}], {}, {"type": []}])
        try:
            read_request(body, chance.choice([protocol, None]))
            outcomes.add("read")
        except wb.WorkbenchError as error:
            outcomes.add(error.code)
    assert outcomes == {"read", "invalid-request"}


@pytest.mark.parametrize("protocol", ["anthropic", "responses"])
def test_a_reply_is_appended_in_the_requests_protocol(protocol):
    answer = chat_calls(("a", "Brest"), content="I'll look.")
    chat = SAME_CHATS["tools"]
    appended = APPENDERS[protocol](getattr(chat, protocol), Message.model_validate(answer))
    assert request_dialect(appended)[0].name == protocol
    assert as_request(appended).messages == [ASK, answer, chat_result("a", "")]


@pytest.mark.model
def test_tokens_are_counted_under_the_fields_as_sent():
    trace = wb.trace(
        {"instructions": "Be brief.", "input": [ASK, ANSWER, THANKS]}, SMOL, generate=False
    )
    assert list(trace.tokens.counts) == [
        "instructions",
        "input[0]",
        "input[1]",
        "input[2]",
        "template",
    ]
    assert wb.Trace.from_dict(trace.to_dict()).tokens.counts == trace.tokens.counts


@pytest.mark.model
def test_a_plain_prompt_goes_through_no_template():
    by_text = wb.trace(
        {"prompt": "<|im_start|>High tide is", "max_tokens": 1}, SMOL, generate=False
    )
    assert by_text.prompt.text == "<|im_start|>High tide is"
    assert set(by_text.tokens.paths) == {"prompt"}
    assert codes(by_text) == ["converted-request"]
    by_ids = wb.trace({"prompt": by_text.tokens.ids, "max_tokens": 1}, SMOL, generate=False)
    assert (by_ids.tokens.ids, by_ids.prompt.text) == (by_text.tokens.ids, by_text.prompt.text)


@pytest.mark.model
def test_an_image_is_found_where_it_was_sent():
    body = IMAGE_CHATS["an image"].anthropic | {"system": "Be brief."}
    body["mm_processor_kwargs"] = {"do_image_splitting": False}
    trace = wb.trace(body, VLM, generate=False)
    assert trace.failure is None
    assert [item.path for item in trace.media.items] == ["messages[0].content[0]"]
    assert trace.tokens.items.count("messages[0].content[0]") >= 64


def test_the_command_takes_a_curl_command_and_a_protocol(tmp_path, capsys):
    (tmp_path / "t.jinja").write_text(PLAIN)
    body = json.dumps({"system": "Be brief.", "messages": [ASK]})
    (tmp_path / "r.txt").write_text(f"curl localhost/v1/messages -H 'x-api-key: k' -d '{body}'")
    command = ["render", str(tmp_path / "r.txt"), "--template", str(tmp_path / "t.jinja")]
    assert main(command) == 0
    assert "<system>Be brief." in capsys.readouterr().out
    assert main([*command, "--protocol", "openai_chat"]) == 0
    assert "<system>" not in capsys.readouterr().out


def test_a_client_librarys_objects_may_be_among_the_blocks():
    class Block(BaseModel, extra="allow"):
        citations: None = None

    for protocol, key in (("anthropic", "messages"), ("responses", "input")):
        plain = getattr(LOOP, protocol)
        body = copy.deepcopy(plain)
        holder = body[key][1]["content"] if protocol == "anthropic" else body[key]
        holder[2] = Block(**holder[2])
        assert read_request(body) == read_request(plain)
        assert isinstance(holder[2], Block)
