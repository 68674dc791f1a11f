"""Lint tells what goes wrong in real use from what a template merely lacks."""

import json
import pickle
import sys

import pytest

import workbench as wb
from tests.support import codes, only
from tests.templates.samples import CHATML
from workbench import examples
from workbench.cli import main

pytestmark = pytest.mark.slow

HI = {"role": "user", "content": "Hi"}
CALLS = "{% for c in m.tool_calls %}<tool_call>{{ c.function | tojson }}</tool_call>{% endfor %}"


def chatml(content="{{ m.content }}", calls="", end="<|im_end|>", tools="{{ tools | tojson }}"):
    """A template with the tools on line 1, the content on 3, the calls on 4 and the end on 5."""
    return (
        f"{{% if tools %}}{tools}{{% endif -%}}\n"
        "{% for m in messages %}<|im_start|>{{ m.role }}:{# -#}\n"
        f"{content}{{# -#}}\n{calls}{{# -#}}\n{end}{{% endfor -%}}\n"
        "{{ '<|im_start|>assistant:' if add_generation_prompt }}"
    )


def warnings(source):
    return [finding for finding in wb.lint(source) if finding.severity != "info"]


def row(source, shape):
    (found,) = [each for each in wb.lint(source).shapes if each.shape == shape]
    return found


def fates(source, shape):
    found = row(source, shape)
    return found.transformers, found.vllm, found.llama_cpp


def test_what_a_template_lacks_is_a_row_and_no_warning():
    assert warnings(CHATML) == []
    assert fates(CHATML, "user's text as parts") == ("fails", "converted", "converted")
    assert fates(CHATML, "developer role") == ("unknown", "converted", "converted")
    assert fates(CHATML, "tools") == fates(CHATML, "calls") == ("dropped",) * 3
    tools = row(CHATML, "tools")
    assert tools.code in codes(wb.render(tools.request, CHATML, adapt=False))
    assert only(wb.lint(CHATML), tools.code).severity == "info"


def test_a_silent_loss_is_a_warning_that_says_where():
    source = CHATML.replace("in messages", "in messages if m.role != 'system'")
    (finding,) = warnings(source)
    assert finding.code == "dropped-message"
    assert finding.message.endswith("This happens in transformers and vLLM.")


def test_text_beside_a_call_is_a_row_in_lint_and_a_warning_on_a_request():
    source = chatml("{{ m.content if not m.tool_calls }}", CALLS)
    assert "dropped-field" not in codes(warnings(source))
    beside = row(source, "text beside a call")
    assert beside.vllm == "dropped"
    assert only(wb.render(beside.request, source), "dropped-field").severity == "warning"


def test_tools_that_a_template_reads_and_then_drops_are_a_warning():
    source = chatml(tools="{{ tools | tojson if messages[0].role == 'system' }}")
    assert codes(warnings(source)) == ["dropped-tools"]


def test_arguments_that_must_be_text_fail_in_vllm_whatever_the_client_sends():
    calls = "{% for c in m.tool_calls %}{{ c.function.name + c.function.arguments }}{% endfor %}"
    source = chatml("{{ m.content or '' }}", calls)
    finding = only(warnings(source), "render-error")
    assert finding.line == 4
    assert "This happens in vLLM." in finding.message
    assert fates(source, "arguments as JSON text") == ("works", "fails", "works")


def test_vllm_gives_parts_to_a_system_message_that_takes_only_a_string():
    content = (
        "{% if m.role == 'system' or m.content is string %}{{ m.content }}"
        "{% else %}{% for p in m.content %}{{ p.text }}{% endfor %}{% endif %}"
    )
    (finding,) = warnings(chatml(content))
    assert (finding.code, finding.line) == ("python-repr", 3)
    assert finding.message.endswith("--chat-template-content-format string.")
    assert finding.code in codes(wb.render(finding.request, chatml(content), adapt=False))


def test_null_content_that_other_renderers_print_is_a_warning_and_its_advice_mends_it():
    finding = only(warnings(chatml(calls=CALLS)), "python-repr")
    assert (finding.line, finding.path) == (3, "messages[1].content")
    assert "None" not in wb.render(finding.request, chatml(calls=CALLS), adapt=False).text
    assert "python-repr" not in codes(warnings(chatml("{{ m.content or '' }}", CALLS)))


@pytest.mark.parametrize(
    ("end", "code", "path"),
    [
        ("{{ '<|im_end|>' if m.role == 'assistant' }}", "unterminated-turn", "messages[0]"),
        ("{{ '<|im_end|>' if m.role != 'assistant' }}", "unterminated-turn", "messages[1]"),
        ("{{ '<|im_end|>' if m.role != 'system' }}", "unterminated-turn", "messages[0]"),
        ("{{ '<|im_end|>' if not m.tool_calls }}", "unterminated-turn", "messages[1]"),
        ("{{ '<|im_end|> ' if m.role == 'assistant' }}<|im_end|>", "doubled-terminator", None),
    ],
)
def test_a_turn_without_its_terminator_or_with_two(end, code, path):
    source = chatml("{{ m.content or '' }}", CALLS, end)
    finding = next(each for each in warnings(source) if each.code == code)
    assert finding.path == (path or "messages[1]")
    assert code in codes(wb.render(finding.request, source, adapt=False))


@pytest.mark.parametrize(
    ("end", "expected"),
    [("<|im_end|>", []), ("", ["unterminated-turn"]), ("<|im_end|>" * 2, ["doubled-terminator"])],
)
def test_a_turn_that_the_template_adds_is_checked_too(end, expected):
    source = chatml(tools="<|im_start|>system:{{ tools | tojson }}" + end)
    assert [(each.code, each.line) for each in warnings(source)] == [(code, 1) for code in expected]


def test_a_known_format_in_which_no_turn_is_ended():
    assert set(codes(warnings(chatml(end="")))) == {"unterminated-turn"}


def test_moving_or_copying_the_stop_token_into_the_generation_block_is_found():
    source = examples.template("wrong_mask")
    copied = source.replace("{%- endgeneration", "<|im_end|>{%- endgeneration")
    moved = copied.replace("'<|im_end|>\\n'", "'\\n'")
    assert [(each.code, each.line) for each in warnings(copied)] == [("doubled-terminator", 9)]
    assert [(each.code, each.line) for each in warnings(moved)] == [("unterminated-turn", 7)]


@pytest.mark.parametrize(
    "turn",
    [
        "<|{{ m.role }}|>{{ m.content }}",
        "<{{ m.role }}>{{ m.content }}{{ eos_token if m.role == 'assistant' }}",
        "<role>{{ m.role }}</role>{{ m.content }}{{ '<|endoftext|>' if m.role == 'assistant' }}",
        "{{ '[INST]' ~ m.content ~ '[/INST]' if m.role != 'assistant' else m.content ~ '</s>' }}",
    ],
)
def test_formats_in_which_the_next_marker_ends_a_turn_are_sound(turn):
    assert warnings(f"{{% for m in messages %}}{turn}{{% endfor %}}") == []


def test_a_second_terminator_may_be_the_models_eos():
    source = chatml(end="<|im_end|>{{ eos_token if m.role == 'assistant' }}")
    assert warnings(wb.Template(source, special_tokens={"eos_token": "</s>"})) == []
    doubled = wb.Template(source, special_tokens={"eos_token": "<|im_end|>"})
    assert codes(warnings(doubled)) == ["doubled-terminator"]


SIGNATURES = (
    "{% for t in tools %}{{ t.function.name }} {{ t.function.description }}"
    "{% for name, p in t.function.parameters.properties.items() if name != 'type' %}"
    " {{ name }}{{ '?' if name not in t.function.parameters.required }} {{ p.description }}"
    "{% endfor %}{% endfor %}"
)


def lost_of(properties, source=SIGNATURES):
    parameters = {"type": "object", "properties": properties, "required": list(properties)[:1]}
    function = {"name": "f", "description": "Does.", "parameters": parameters}
    request = {"messages": [HI], "tools": [{"type": "function", "function": function}]}
    findings = wb.render(request, chatml(tools=source)).findings
    lost = [each for each in findings if each.code == "dropped-schema-field"]
    return {each.subject: each.path.removeprefix("tools[0].function.") for each in lost}


def test_each_kind_of_dropped_schema_field_is_named_by_its_path():
    inner = {"type": "object", "properties": {"b": {"type": "string"}}}
    properties = {"type": {"type": "string"}, "a": inner, "c": {"enum": ["x"], "minimum": 0}}
    assert lost_of(properties) == {
        "parameter": "parameters.properties.type",
        "nested parameter": "parameters.properties.a.properties.b",
        "enum": "parameters.properties.c.enum",
        "constraint": "parameters.properties.c.minimum",
    }
    assert lost_of(properties, "{% for t in tools %}{{ t | tojson }}{% endfor %}") == {}
    assert lost_of(properties, "{{ tools }}") == {}
    unmarked = SIGNATURES.replace("'?'", "''")
    assert lost_of({"a": {}}, unmarked) == {"required": "parameters.required"}


def test_nulls_that_pad_a_schema_and_bare_parameters_are_not_lost():
    assert lost_of({"a": {}, "type": None, "b": {"type": "string", "enum": None}}) == {}


def test_lint_finds_a_parameter_that_is_dropped_for_its_name():
    lost = [each for each in warnings(chatml(tools=SIGNATURES)) if each.subject.endswith("meter")]
    assert lost[0].path == "tools[0].function.parameters.properties.type"


@pytest.mark.parametrize(
    ("content", "code", "status"),
    [
        ("{{ (m.content | string).zfill(3) }}", "engine-error", "fails"),
        ("{{ m.content }}{{ none is iterable }}", "engine-differs", "differs"),
    ],
)
def test_the_line_that_fails_or_differs_in_minijinja_is_named(content, code, status):
    findings = wb.lint(chatml(content))
    assert (only(findings, code).severity, only(findings, code).line) == ("warning", 3)
    assert (findings.engines[0].status, findings.engines[0].line) == (status, 3)


def test_what_fails_only_in_tgi_or_only_for_generation_tags_is_no_warning():
    findings = wb.lint(chatml(tools="{{ tools | tojson(ensure_ascii=False) }}"))
    assert [each.status for each in findings.engines] == ["same", "fails", "not checked"]
    assert only(findings, "engine-error").severity == "info"
    tagged = wb.lint(examples.template("wrong_mask"))
    assert "engine-error" not in codes(tagged)
    assert [(each.status, each.line) for each in tagged.engines[:2]] == [("fails", 5)] * 2


def test_without_the_extra_minijinja_is_not_checked(monkeypatch):
    monkeypatch.setitem(sys.modules, "minijinja", None)
    findings = wb.lint(CHATML)
    assert findings.engines[0].status == "not checked"
    assert "chat-workbench[minijinja]" in only(findings, "unchecked-engine").message


def test_each_row_comes_from_the_named_template_that_its_request_would_get():
    for_tools = "{% for t in tools %}{{ t | tojson }}{% endfor %}" + CHATML
    template = wb.Template({"tool_use": for_tools, "default": CHATML})
    assert warnings(template) == []
    assert fates(template, "tools") == fates(template, "plain chat") == ("works",) * 3
    assert fates(for_tools, "plain chat") == ("fails", "fails", "converted")


def test_the_tables_are_in_every_form_of_the_result(tmp_path, capsys):
    findings = pickle.loads(pickle.dumps(wb.lint(CHATML)))
    assert findings.to_dataframe().set_index("shape").loc["tools", "vllm"] == "dropped"
    path = tmp_path / "t.jinja"
    path.write_text(CHATML)
    assert main(["lint", str(path), "--strict"]) == 0
    assert "dropped-tools:1" in capsys.readouterr().out
    main(["lint", str(path), "--json"])
    printed = json.loads(capsys.readouterr().out)
    for table in ("shapes", "engines"):
        assert printed[table] == {str(path): json.loads(findings.to_json())[table]}


def test_there_must_be_a_template_or_a_server():
    with pytest.raises(wb.WorkbenchError, match="or the URL"):
        wb.lint()
    with pytest.raises(wb.WorkbenchError, match="need a server's URL"):
        wb.lint(CHATML, timeout=3)
