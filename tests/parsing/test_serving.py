"""The servers' flags and the `response_template` for a template. tests/peers runs the servers'."""

import json
import sys
from importlib import resources

import pytest

import workbench as wb
from tests.parsing import named_outputs
from tests.parsing.invented import invent
from tests.parsing.round_trip import CALLS, TOKENS, TOOLS, message_with, output_for
from tests.parsing.test_find_format import HERMES, RUN, template
from tests.support import ROOT, tool, user

NEW_MODEL = ROOT / "data/new_model.jinja"
SAMPLE_CALL = ("get_tide", {"days": 2, "port": "Brest"})
SAMPLE_TOOLS = [tool("get_tide", days="integer", port="string")]
THOUGHT = "The table will say."

THINK = "{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}"
ON_UNLESS_OFF = "{{ '<think></think>' if enable_thinking is false else '<think>' }}"
OFF_UNLESS_ON = "{{ '<think>' if enable_thinking else '</think>' }}"
# It writes reasoning only for a request that turns thinking on.
THINK_IF_ON = "{% if enable_thinking %}" + THINK + "{% endif %}"


def parsers(source):
    vllm, sglang = wb.find_format(source).servers
    return [(server.tool_parser, server.reasoning_parser) for server in (vllm, sglang)]


def by_transformers(text, written, prompt="", tools=TOOLS):
    """The reasoning, the content and the calls that transformers finds in an output."""
    from transformers.utils.chat_parsing import parse_response

    message = parse_response(text, written, prefix=prompt, tools=tools)
    functions = [call["function"] for call in message.get("tool_calls", [])]
    calls = [(function["name"], function["arguments"]) for function in functions]
    return message.get("reasoning_content", ""), message.get("content", ""), calls


def test_a_model_that_does_not_reason_gets_only_a_tool_parser():
    vllm, sglang = wb.find_format(template(HERMES)).servers
    assert vllm.flags == "--enable-auto-tool-choice --tool-call-parser hermes"
    assert sglang.flags == "--tool-call-parser hermes"  # Its qwen parser needs the line breaks.
    assert (vllm.unread, vllm.misread, vllm.is_confirmed) == ([], [], False)


@pytest.mark.parametrize(
    ("reasoning", "prompt", "expected"),
    [
        (THINK, ON_UNLESS_OFF, "qwen3"),
        (THINK, OFF_UNLESS_ON, "deepseek_v3"),
        (THINK_IF_ON, OFF_UNLESS_ON, "deepseek_v3"),
    ],
)
def test_the_reasoning_parser_suits_requests_with_thinking_on_and_off(reasoning, prompt, expected):
    assert parsers(template(HERMES, reasoning, prompt))[0] == ("hermes", expected)


@pytest.mark.slow
def test_a_request_that_the_template_refuses_does_not_count():
    prompt = "{{ raise_exception('It must think.') if enable_thinking is false }}<think>"
    source = template(RUN, THINK, prompt)
    found = wb.find_format(source, response_template=True)
    assert found.response_template_note == ""


@pytest.mark.parametrize("reasoning", [THINK, "{% if not m.tool_calls %}" + THINK + "{% endif %}"])
def test_a_reasoning_parser_that_would_lose_calls_is_only_suggested(reasoning):
    call = (
        "<|tool_call_start|>[{{ c.function.name }}({% for k, v in c.function.arguments.items() %}"
    )
    call += "{{ k }}={{ v | tojson }}{{ ', ' if not loop.last }}{% endfor %})]<|tool_call_end|>"
    vllm = wb.find_format(template(call, reasoning)).servers[0]
    assert (vllm.tool_parser, vllm.reasoning_parser) == ("lfm2", None)
    assert (vllm.unread, vllm.misread) == ([], ["reasoning"])
    assert "If the model always reasons, add the reasoning parser" in vllm.note


def test_reasoning_is_read_even_if_the_calls_are_not():
    for server in wb.find_format(NEW_MODEL).servers:
        assert (server.tool_parser, server.unread) == (None, ["calls"])
        assert server.flags.startswith("--reasoning-parser ")


def test_a_template_that_only_spells_out_the_markers_gets_a_sample_and_flags():
    found = wb.find_format("Use <tool_call> and </tool_call>." + template(""))
    assert wb.parse(found.sample, found).message.tool_calls[0].function.name == "get_tide"
    assert found.servers[0].tool_parser == "hermes"


def test_an_interpreter_without_either_server_is_an_error(run):
    missing = run("format", str(NEW_MODEL), "--python", "/no/such/python")
    assert (missing.code, "Give the path of a Python" in missing.err) == (2, True)
    bare = run("format", str(NEW_MODEL), "--python", sys.executable)
    assert (bare.code, "Check that it is installed there" in bare.err) == (2, True)


@pytest.mark.slow
def test_the_command_writes_a_response_template_or_says_why_not(run, tmp_path):
    path = tmp_path / "response_template.json"
    assert run("format", str(NEW_MODEL), "--response-template", str(path)).code == 0
    text = path.read_text()
    output = "<think>Hm.</think>So.<run>ping<with>{}</run>"
    assert by_transformers(output, json.loads(text)) == ("Hm.", "So.", [("ping", {})])

    no_prompt = tmp_path / "no_prompt.jinja"
    source = "{% for m in messages %}{{ m.content }}{% for c in m.tool_calls %}" + RUN
    no_prompt.write_text(source + "{% endfor %}{% endfor %}")
    refused = run("format", str(no_prompt), "--response-template", str(path))
    assert (refused.code, "needs as an anchor" in refused.err) == (2, True)
    assert path.read_text() == text


@pytest.mark.slow
def test_transformers_reads_the_sample_and_an_answer_after_a_real_prompt(corpus_file):
    found = wb.find_format(corpus_file, response_template=True)
    if found is None:
        return
    written = found.response_template
    reasoning, _, calls = by_transformers(found.sample, written, tools=SAMPLE_TOOLS)
    assert calls == ([SAMPLE_CALL] if "get_tide" in found.sample else [])
    assert reasoning == (THOUGHT if THOUGHT in found.sample else "")

    variables = {**TOKENS, "functions": "[]", "datetime": "noon"}  # FireFunction needs these.
    request = {"messages": [user("Go.")], "tools": SAMPLE_TOOLS, "chat_template_kwargs": variables}
    prompt = wb.render(request, corpus_file).text
    answer = next(part.output for part in found.proof if part.name == "content")
    if found.opens_reasoning:
        answer = "Hm." + written["fields"]["reasoning_content"]["close"] + "One moment."
    assert by_transformers(answer, written, prompt)[1:] == ("One moment.", [])


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(30))
def test_transformers_reads_other_calls_in_an_invented_syntax(seed):
    invented = invent(seed)
    found = wb.find_format(invented.source, response_template=True)
    calls = CALLS
    if "nested values" in found.response_template_note:  # It has no parser for nested elements.
        calls = CALLS[1:]
    thought = "Hm, so." if invented.has_reasoning else ""
    output = output_for(invented.source, message_with(calls, "Let me see.", thought), invented.stop)
    request = {"messages": [user("Go.")], "tools": TOOLS, "chat_template_kwargs": TOKENS}
    prompt = wb.render(request, invented.source).text
    read = by_transformers(output, found.response_template, prompt)
    assert read == (thought, "Let me see.", calls)


WRITTEN_OUT = resources.files("workbench.parsing.serving") / "fields_by_format"


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(file.name[:-5] for file in WRITTEN_OUT.iterdir()))
def test_the_fields_of_a_format_with_headers(name):
    fields = json.loads((WRITTEN_OUT / f"{name}.json").read_text("utf-8"))
    written = {"start_anchor": "<|start|>assistant", "fields": fields}
    calls = named_outputs.WRITERS[name](named_outputs.CALLS)
    read = by_transformers(calls, written, tools=named_outputs.TOOLS)
    assert read == ("", "", named_outputs.CALLS)
    read = by_transformers(named_outputs.answer_in(name), written)
    assert read == (named_outputs.REASONING, named_outputs.CONTENT, [])
