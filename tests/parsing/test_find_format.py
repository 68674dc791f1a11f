"""Finding a template's format, on templates of our own."""

import json

import pytest

import workbench as wb
from tests.parsing.invented import invent
from tests.parsing.round_trip import CALLS, TOOLS, assert_reads_back, message_with, output_for
from tests.support import calls_of, codes

NAME = "{{ c.function.name }}"
JSON = "{{ c.function.arguments | tojson }}"
RUN = f"<run>{NAME} {JSON}</run>"
HERMES = f'<tool_call>{{"name": "{NAME}", "arguments": {JSON}}}</tool_call>'
THINK = "{% if m.reasoning_content %}<plan>{{ m.reasoning_content }}</plan>{% endif %}"


def template(call, before_content="", prompt=""):
    """A template that writes each call on its line 3."""
    return (
        "{{ tools | tojson if tools }}{% for m in messages %}<|{{ m.role }}|>"
        + (before_content + "{{ m.content }}{#\n#}{% for c in m.tool_calls %}{#\n#}" + call)
        + "{% endfor %}<|end|>{% endfor %}"
        + ("{% if add_generation_prompt %}<|assistant|>" + prompt + "{% endif %}")
    )


def for_each(parameter):
    body = parameter.replace("KEY", "{{ k }}").replace("VALUE", "{{ v | tojson }}")
    return "{% for k, v in c.function.arguments.items() %}" + body + "{% endfor %}"


def statuses(found):
    return {part.name: part.status for part in found.proof}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(60))
def test_an_invented_syntax_is_inferred_and_reads_other_calls(seed):
    invented = invent(seed)
    found = wb.find_format(invented.source)
    assert "failed" not in statuses(found).values()
    assert found.opens_reasoning == invented.opens_reasoning
    thought = "Hm, so." if invented.has_reasoning else None
    for parts in [
        (CALLS, "Let me see.", thought),
        (CALLS[:1],),
        ([], "It is [6] {or} so.", thought),
    ]:
        output = output_for(invented.source, message_with(*parts), invented.stop)
        assert_reads_back(
            found.to_toml(), output, *parts, thinking=invented.opens_reasoning or None
        )


def test_a_template_without_calls_or_reasoning_has_no_format():
    assert (
        wb.find_format("{% for m in messages %}<{{ m.role }}>{{ m.content }}{% endfor %}") is None
    )


def test_the_proof_says_what_the_template_never_writes():
    found = wb.find_format(template(RUN))
    assert (found.name, found.is_inferred, found.findings) == ("inferred", True, [])
    unwritten = [name for name, status in statuses(found).items() if status != "proved"]
    assert unwritten == ["reasoning", "reasoning beside calls"]
    assert list(found.to_dataframe().status).count("not written") == 2
    assert type(found).from_dict(json.loads(found.to_json())) == found


def test_a_shipped_format_is_used_and_gets_the_templates_think_markers():
    found = wb.find_format(template(HERMES, THINK))
    assert (found.name, found.is_inferred) == ("hermes", False)
    assert set(statuses(found).values()) == {"proved"}
    assert wb.parse("<plan>Hm.</plan>Six.", found).message.reasoning == "Hm."
    assert wb.parse("Six.", wb.find_format(template(HERMES))).format_toml == ""


def test_reasoning_that_only_the_prompt_opens_is_found():
    source = "{% for m in messages %}{{ m.content.split('</muse_think>')[-1] }}{% endfor %}"
    found = wb.find_format(source + "{% if add_generation_prompt %}<muse_think>{% endif %}")
    assert found.opens_reasoning
    for output in ("Hm.</muse_think>Six.", "<muse_think>Hm.</muse_think>Six."):
        parse = wb.parse(output, found)
        assert (parse.message.reasoning, parse.message.content, parse.findings) == (
            "Hm.",
            "Six.",
            [],
        )
    assert "cut off" in wb.parse("Hm, so", found).findings[0].message


def test_a_dropped_comma_is_a_lint_finding_and_its_advice_mends_it():
    pairs = (
        "{% for k, v in c.function.arguments.items() %}\n{{ k }}={{ v | tojson }}COMMA{% endfor %}"
    )
    source = template(f"<|go|>[{NAME}({pairs})]<|stop|>")
    (finding,) = [each for each in wb.lint(source.replace("COMMA", "")) if "unread" in each.code]
    assert (finding.line, finding.blame) == (4, "template")
    assert "several arguments" in finding.message
    assert (
        'port="Brest"unit="metres"' in wb.render(finding.request, source.replace("COMMA", "")).text
    )
    assert "unreadable-call" not in codes(wb.lint(source.replace("COMMA", ", ")))


@pytest.mark.parametrize(
    "call",
    [
        HERMES.replace(f'{NAME}"', NAME),
        HERMES.replace(JSON, "{ " + for_each('"KEY": VALUE, ') + "}"),
        "{{ '<calls>[' if loop.first }}{{ c.function | tojson }}{{ ']</calls>' if loop.last }}",
    ],
)
def test_a_call_that_only_looks_like_json_is_a_lint_finding(call):
    source = template(call)
    (finding,) = [each for each in wb.lint(source) if each.code == "unreadable-call"]
    assert (finding.line, finding.blame) == (3, "template")
    assert "begins as JSON and is none" in finding.message
    assert "unreadable-call" not in codes(wb.lint(template(HERMES)))


def test_a_variable_that_a_template_insists_on_does_not_hide_its_format():
    assert wb.find_format("{{ 'Today is ' + today }}" + template(HERMES)).name == "hermes"


def test_a_marker_that_ends_a_turn_of_calls_does_not_hide_a_shipped_format():
    source = template(HERMES + "{% if loop.last %}<|observe|>{% endif %}")
    found = wb.find_format(source.replace("<|end|>", "{{ '<|end|>' if not m.tool_calls }}"))
    assert (found.name, found.is_inferred) == ("hermes", False)
    output = '<tool_call>{"name": "ping", "arguments": {}}</tool_call><|observe|>'
    assert wb.parse(output, found).message.content is None


def test_a_format_for_reasoning_alone_says_so_if_the_template_lists_tools():
    assert codes(wb.find_format(template("", THINK)).findings) == ["no-format"]


def test_calls_that_nothing_reads_are_an_error_and_no_format_claims_them():
    source = template(NAME + "{{ c.function.arguments.values() | join }}")
    found = wb.find_format(source)
    assert [(each.severity, each.code, each.line) for each in found.findings] == [
        ("error", "unreadable-call", 3)
    ]
    assert "unreadable-call" in codes(wb.lint(source))


@pytest.mark.parametrize(
    "call",
    [
        f"{{{{ '\\n' }}}}Action: {NAME}{{{{ '\\n' }}}}Action Input: {JSON}",
        f"<call>{NAME}({JSON})</call>",
        "<call>{{ c | tojson }}</call>",
        f"<call>{{'name': '{NAME}', 'input': {{{{ c.function.arguments }}}}}}</call>",
        f"<calls><{NAME}>{JSON}</{NAME}></calls>",
        f"<call>{NAME}{{% if c.function.arguments %}}<with>{JSON}</with>{{% endif %}}</call>",
        f'<call>{NAME}<json>{{"name": "{NAME}", "args": {JSON}}}</call>',
        f'<call>{{"tool": "{NAME}"' + for_each(', "KEY": VALUE') + "}</call>",
        f"<call>{NAME}(" + for_each("KEY: VALUE{{ ', ' if not loop.last }}") + ")</call>",
        f"<call>{NAME}" + for_each(" KEY=VALUE") + "</call>",
        f'<call name="{NAME}"' + for_each(" KEY=VALUE") + "/>",
        f"<call>{NAME}" + for_each(" --KEY VALUE") + "</call>",
    ],
)
@pytest.mark.slow
def test_syntaxes_that_the_inventor_does_not_make(call):
    source = template(call)
    output = output_for(source, message_with(CALLS, "Let me see."), "<|end|>")
    assert_reads_back(wb.find_format(source), output, CALLS, "Let me see.")


def test_a_fence_that_holds_no_call_stays_whole_in_content():
    call = f'```json\n{{"tool": "{NAME}", "input": {JSON}}}\n```'
    answer = 'So:\n```json\n{"tool": "saw", "price": 3}\n```\nThat is all.'
    found = wb.find_format(template(call))
    for chunks in ([answer], list(answer)):
        assert wb.parse(chunks, found).message.content == answer


def test_a_saved_parse_is_replayed_in_its_own_format():
    parse = wb.parse(["<run>pi", "ng {}</run>"], wb.find_format(template(RUN)), tools=TOOLS)
    saved = type(parse).from_dict(json.loads(parse.to_json()))
    assert calls_of(wb.parse(saved.text, saved).message) == [("ping", {})]
    assert wb.check_parser(saved.text, saved).passed
