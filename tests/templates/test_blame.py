"""Who is at fault for each finding and error, and which findings have one cause."""

import pytest

import workbench as wb
from tests.support import assistant, call, only, text, tool, user
from tests.templates.samples import ARGUMENTS, CHATML, IMAGE, PARTS
from workbench import examples
from workbench.core import limits
from workbench.core.finding import Finding, merge_findings

USERS_ONLY = "{% for m in messages if m.role == 'user' %}{{ m.content }}{% endfor %}"
CONTENT = "{% for m in messages %}[{{ m.content }}]{% endfor %}"
LAST_REASONING = (
    "{% for m in messages %}[{{ m.reasoning_content if loop.last }}{{ m.content }}]{% endfor %}"
)
ALL_TRAINED = (
    "{% for m in messages %}{% generation %}{{ m.content }}{% endgeneration %}{% endfor %}"
)
NONE_TRAINED = CONTENT + "{% generation %}{% endgeneration %}"
REFUSES_SYSTEM = "{{ raise_exception('No') if messages[0].role == 'system' }}" + CONTENT
SYSTEM = {"role": "system", "content": "S"}
TRAINING = {"messages": [user("a"), assistant("b")], "add_generation_prompt": False}
THINKING = [user("a"), assistant("b", reasoning_content="r"), user("c")]


def calling(arguments):
    return [user("a"), assistant("b", tool_calls=[call("f", arguments)])]


def asking(**fields):
    return {"messages": [user("a")], **fields}


@pytest.mark.parametrize(
    ("code", "blame", "request_body", "source"),
    [
        ("dropped-message", "template", [SYSTEM, user("a")], USERS_ONLY),
        ("dropped-message", "client", [{"role": "human", "content": "a"}], USERS_ONLY),
        ("dropped-field", "template", calling("{}"), CHATML),
        ("dropped-field", "template", asking(documents=[{"text": "d"}]), CHATML),
        ("dropped-field", "client", [{"role": "user", "contnet": "a"}], CONTENT),
        ("dropped-field", None, THINKING, CHATML),
        ("dropped-field", None, [user([text("a"), IMAGE])], "{{ messages[0].content[0].text }}"),
        ("dropped-tools", "template", asking(tools=[tool("f")]), CHATML),
        ("unknown-role", "client", [{"role": "gpt", "content": "a"}], CHATML),
        ("python-repr", "template", [user([text("a")])], CONTENT),
        ("python-repr", None, calling({"n": 1}), CONTENT + "{{ messages[1].tool_calls }}"),
        ("dumped-content", "template", [user([text("a")])], "{{ messages[0].content | tojson }}"),
        ("invalid-arguments", "client", calling("{a"), ARGUMENTS),
        ("double-encoded-arguments", "client", calling('"{}"'), ARGUMENTS),
        ("double-encoded-arguments", "template", calling('{"n": 1}'), ARGUMENTS),
        ("escaped-json", "template", [user("<")], "{{ messages[0].content | e }}"),
        ("placeholder-mismatch", "client", [user([text("<image>"), IMAGE])], PARTS),
        ("ignored-field", "client", asking(tool=[1]), CHATML),
        ("ignored-field", "client", asking(chat_template_kwargs={"unread": 1}), CHATML),
        ("prefix-break", "template", THINKING, LAST_REASONING),
        ("mask-mismatch", "template", TRAINING, ALL_TRAINED),
        ("stop-token-untrained", "template", TRAINING, examples.template("wrong_mask")),
        ("empty-mask", "template", TRAINING, NONE_TRAINED),
        ("empty-mask", None, TRAINING, CHATML),
        ("extra-turn", None, TRAINING["messages"], CHATML),
        ("undefined-variable", None, asking(), "{{ bos_token }}" + CONTENT),
    ],
)
def test_a_findings_blame(code, blame, request_body, source):
    assert only(wb.render(request_body, source, adapt=False), code).blame == blame


def test_an_adaptation_is_nobodys_fault():
    assert only(wb.render([user([text("a")])], CHATML), "adapted-request").blame is None


@pytest.mark.parametrize(
    ("blame", "messages", "source"),
    [
        ("template", [user("a")], "{% if %}"),
        ("template", [user("a")], "{{ messages[0].content.missing() }}"),
        (None, [user([text("a")])], CHATML),
        (None, [SYSTEM, user("a")], REFUSES_SYSTEM),
    ],
)
def test_an_errors_blame(blame, messages, source):
    with pytest.raises(wb.WorkbenchError) as caught:
        wb.render(messages, source, adapt=False)
    assert caught.value.blame == blame


def test_running_away_on_a_plain_chat_is_the_templates_fault(monkeypatch):
    monkeypatch.setattr(limits, "RENDER_SECONDS", 0.05)
    source = "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}"
    with pytest.raises(wb.WorkbenchError, match="was stopped") as caught:
        wb.render([user("a")], source)
    assert caught.value.blame == "template"


def test_lint_blames_the_template_for_a_crash_but_not_for_a_refusal():
    assert only(wb.lint("{% if %}"), "render-error").blame == "template"
    assert only(wb.lint(CHATML), "render-error").blame == "template"
    assert only(wb.lint(REFUSES_SYSTEM), "template-limit").blame is None


def test_different_causes_on_one_line_stay_apart():
    reply = assistant("b", reasoning_content="r", tool_calls=[call("f", "{}")])
    request = {"messages": [user([text("a"), IMAGE]), reply], "documents": [{"text": "d"}]}
    dropped = [
        finding
        for finding in wb.render(request, CHATML).findings
        if finding.code == "dropped-field"
    ]
    assert {finding.line for finding in dropped} == {1}
    assert len(merge_findings(dropped)) == 4


def test_different_adaptations_at_one_path_stay_apart():
    messages = [{"role": "developer", "content": "D"}, user("a")]
    findings = wb.render(messages, REFUSES_SYSTEM).findings
    assert [finding.path for finding in merge_findings(findings)] == ["messages[0]"] * 2


def test_the_note_on_missing_tags_gives_way_to_a_warning():
    warning = Finding("empty-mask", "warning", "Nothing is trained.", "tokens")
    assert merge_findings(wb.render(TRAINING, CHATML).findings, [warning]) == [warning]


def test_lint_keeps_named_templates_and_lines_apart():
    source = "{% for m in messages %}\n{{ m.content + '' }}\n{{ 1 / (messages | length - 3) }}{% endfor %}"
    findings = wb.lint(wb.Template({"default": source, "rag": source}))
    crashes = [finding for finding in merge_findings(findings) if finding.code == "render-error"]
    assert sorted(finding.line for finding in crashes) == [2, 2, 3, 3]
