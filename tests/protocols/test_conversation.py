"""Faults of a conversation, in any protocol."""

import pytest

import workbench as wb
from tests.protocols.bodies import (
    ANSWER,
    ASK,
    TEMPLATE,
    THANKS,
    assistant,
    call_output,
    chat_calls,
    chat_result,
    function_call,
    tool_result,
    tool_use,
    user,
)
from tests.support import SMOL
from workbench.protocol.calls import call_faults
from workbench.protocol.read import read_request

CODES = (
    "unanswered-call",
    "orphan-result",
    "results-out-of-order",
    "repeated-call",
    "mistyped-switch",
)
ONE = chat_calls(("a", "Brest"))
AGAIN = chat_calls(("b", "Brest"))
TWO = chat_calls(("a", "Brest"), ("b", "Sète"))
SIX = chat_result("a", "6")
SEVEN = chat_result("b", "7")
NO_IDS = {
    "role": "assistant",
    "tool_calls": [{"function": call["function"]} for call in TWO["tool_calls"]],
}
BARE = {"role": "tool", "content": "6"}


def faults(request, template=TEMPLATE):
    findings = wb.render(request, template).findings
    return [(found.code, found.severity, found.path) for found in findings if found.code in CODES]


def without_template(request):
    chat, conversion = read_request(request)
    return [(found.code, found.severity, found.path) for found in call_faults(chat, conversion)]


@pytest.mark.parametrize(
    ("messages", "code", "path"),
    [
        ([ASK, ONE, THANKS], "unanswered-call", "messages[1].tool_calls[0]"),
        ([ASK, TWO, SIX], "unanswered-call", "messages[1].tool_calls[1]"),
        ([ASK, NO_IDS, BARE, ANSWER], "unanswered-call", "messages[1].tool_calls[1]"),
        ([ASK, ONE, THANKS, ANSWER, SIX], "unanswered-call", "messages[1].tool_calls[0]"),
        ([ASK, SIX], "orphan-result", "messages[1]"),
        ([ASK, ANSWER, SIX], "orphan-result", "messages[2]"),
        ([ASK, ONE, SIX, SIX], "orphan-result", "messages[3]"),
        ([ASK, ONE, SEVEN], "orphan-result", "messages[2]"),
        (
            [ASK, ONE, SIX, AGAIN, chat_result("b", "6")],
            "repeated-call",
            "messages[3].tool_calls[0]",
        ),
    ],
)
def test_each_fault_is_one_warning(messages, code, path):
    assert without_template(messages) == [(code, "warning", path)]


@pytest.mark.parametrize(
    "messages",
    [
        pytest.param([ASK, TWO], id="a final call"),
        pytest.param([ASK, TWO, SEVEN, SIX], id="results by id"),
        pytest.param([ASK, NO_IDS, BARE, BARE], id="results by order"),
        pytest.param([ASK, NO_IDS, {**BARE, "content": "[6, 7]"}], id="results in one list"),
        pytest.param([ASK, ONE, SIX, chat_calls(("a", "Sète")), SIX], id="an id used again"),
        pytest.param([ASK, ONE, chat_calls(("b", "Sète")), SIX, SEVEN], id="a message a call"),
        pytest.param([ASK, ONE, SIX, AGAIN, SEVEN], id="polling"),
        pytest.param([ASK, {**ANSWER, "content": '<tool_call>{"name": "f"}'}, BARE], id="written"),
        pytest.param([ASK, ONE, {**ASK, "content": "<tool_response>6"}], id="a written result"),
        pytest.param([ASK, ONE, {"role": "ipython", "content": "6"}], id="another role"),
        pytest.param(
            [
                ASK,
                {"role": "assistant", "function_call": {"name": "f"}},
                {**BARE, "role": "function"},
            ],
            id="the legacy form",
        ),
    ],
)
def test_sound_conversations_have_none(messages):
    assert without_template(messages) == []


def test_a_final_call_is_a_fault_only_in_a_request_for_an_answer():
    assert faults({"messages": [ASK, ONE], "add_generation_prompt": False}) == []
    assert faults({"messages": [ASK, ONE], "model": "m"}) == [
        ("unanswered-call", "warning", "messages[1].tool_calls[0]")
    ]


def test_a_repeat_after_other_events_is_only_noted():
    respaced = chat_calls(("b", "Brest"))
    respaced["tool_calls"][0]["function"]["arguments"] = {"port": "Brest"}
    messages = [ASK, ONE, SIX, ANSWER, ASK, respaced, chat_result("b", "6")]
    assert without_template(messages) == [("repeated-call", "info", "messages[5].tool_calls[0]")]


def test_a_wrong_id_is_mended_by_its_advice():
    (finding,) = call_faults(*read_request([ASK, ONE, SEVEN]))
    assert "give it the id 'a'" in finding.message
    assert without_template([ASK, ONE, SEVEN | {"tool_call_id": "a"}]) == []


def test_crossed_results_matter_only_where_the_template_writes_no_link():
    crossed = [ASK, TWO, SEVEN, SIX]
    assert faults(crossed) == [("results-out-of-order", "warning", "messages[2]")]
    assert faults([ASK, TWO, SIX, SEVEN]) == []
    with_ids = TEMPLATE.replace("m.role ~", "m.role ~ m.tool_call_id ~").replace(
        "'<call>'", "call.id"
    )
    assert faults(crossed, with_ids) == []
    with_names = TEMPLATE.replace("m.role ~", "m.role ~ m.name ~")
    assert faults(crossed, with_names), "Both calls have one name."


def test_faults_point_into_other_protocols_requests():
    calls = assistant(tool_use("a", "Brest"), tool_use("b", "Sète"), tool_use("c", "Nice"))
    results = user(tool_result("b", "7"), tool_result("a", "6"))
    assert faults({"system": "Be brief.", "messages": [ASK, calls, results]}) == [
        ("unanswered-call", "warning", "messages[1].content[2]"),
        ("results-out-of-order", "warning", "messages[2].content[0]"),
    ]
    items = [ASK, function_call("a", "Brest"), call_output("z", "6")]
    findings = wb.render({"instructions": "Be brief.", "input": items}, TEMPLATE).findings
    assert findings[0].message.startswith("input[2] answers the call 'z'")
    assert "input[1] has no result" in findings[0].message


@pytest.mark.parametrize(
    ("switches", "severity"),
    [
        ({"enable_thinking": "false"}, "warning"),
        ({"enable_thinking": "False"}, "warning"),
        ({"enable_thinking": "off"}, "warning"),
        ({"add_generation_prompt": "false"}, "warning"),
        ({"enable_thinking": "true"}, "info"),
        ({"enable_thinking": False}, None),
        ({"enable_thinking": 0}, None),
        ({"reasoning_effort": "off"}, None),
    ],
)
def test_a_switch_that_is_no_boolean(switches, severity):
    (name,) = switches
    expected = [("mistyped-switch", severity, f"chat_template_kwargs.{name}")] if severity else []
    assert faults({"messages": [ASK], "chat_template_kwargs": switches}) == expected


def test_a_switch_is_judged_by_how_the_template_tests_it():
    def severities(test, value):
        request = {"messages": [ASK], "chat_template_kwargs": {"enable_thinking": value}}
        template = f"{{{{ messages[0].content }}}}{{% if enable_thinking {test} %}}!{{% endif %}}"
        return [severity for _, severity, _ in faults(request, template)]

    assert severities("is false", 0) == ["warning"]
    assert severities("is true", "true") == ["warning"]
    assert severities("== 'false'", "false") == []


@pytest.mark.model
def test_an_audit_finds_them_in_rows():
    for row, expected in [
        ({"messages": [ASK, ONE]}, []),
        ({"messages": [ASK, ONE, THANKS, ANSWER]}, ["unanswered-call"]),
        ({"messages": [ASK, user(tool_result("a", "6")), ANSWER]}, ["orphan-result"]),
        ({"input": [ASK, call_output("a", "6")]}, ["orphan-result"]),
    ]:
        report = wb.audit([row], SMOL, template=TEMPLATE)
        assert [cause.code for cause in report.findings if cause.code in CODES] == expected
