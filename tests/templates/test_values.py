"""A prompt is a value, and no record leads back to a constant or a cache."""

from collections import UserDict
from copy import deepcopy

import pytest

import workbench as wb
from tests.support import assistant, call, codes, text, tool, user
from tests.templates.samples import CHATML, LLAMA_STACK_REQUEST
from workbench import examples
from workbench.protocol.request import ChatRequest


def elaborate_request():
    return {
        "messages": [
            user([text("When?"), {"type": "image_url", "image_url": {"url": "x"}}]),
            assistant("Looking.", tool_calls=[call("tide", "{a")]),
            {"role": "tool", "content": "At six."},
            assistant("At six."),
        ],
        "tools": [tool("tide", port="string")],
        "documents": [{"title": "Tides", "text": "Twice a day."}],
        "chat_template_kwargs": {"unread": [1]},
        "tool": [1],
    }


def plain_request():
    return {"messages": [user("a"), {"role": "gpt", "content": "b"}, assistant("c")]}


def empty_out(value):
    """Empty every list and dict in a value, from the inside."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            empty_out(item)
        value.clear()


def test_appending_to_a_content_list_changes_no_finding():
    content = [text("a")]
    prompt = wb.render([user(content)], CHATML)
    content.append(text("never rendered"))
    assert codes(prompt) == ["adapted-request"]


@pytest.mark.parametrize(
    "make_request", [elaborate_request, plain_request, LLAMA_STACK_REQUEST.copy]
)
def test_no_edit_of_the_request_changes_any_field(make_request):
    expected = wb.render(make_request(), CHATML).to_dict()
    request = deepcopy(make_request())
    prompt = wb.render(request, CHATML)
    empty_out(request)
    assert prompt.to_dict() == expected


@pytest.mark.parametrize("make_request", [elaborate_request, plain_request])
def test_no_edit_of_a_chat_request_changes_any_field(make_request):
    expected = wb.render(make_request(), CHATML).to_dict()
    request = ChatRequest.model_validate(make_request())
    prompt = wb.render(request, CHATML)
    for _, value in request:
        empty_out(value)
    request.model_extra.clear()
    assert prompt.to_dict() == expected


def test_a_mapping_of_another_type_is_copied_too():
    result = UserDict(tide="At six.")
    prompt = wb.render(
        [user("a"), {"role": "tool", "content": result}], "{{ messages[0].content }}"
    )
    result.clear()
    assert codes(prompt) == ["dropped-message", "orphan-result"]


def test_no_edit_of_the_template_changes_any_field():
    source = "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}{% endfor %}"
    messages = [user("a"), assistant("b"), user("c")]
    expected = wb.render(messages, wb.Template(source, stop_tokens=["<|user|>"])).to_dict()
    template = wb.Template(source, stop_tokens=["<|user|>"])
    prompt = wb.render(messages, template)
    template.stop_tokens = ()
    template.name = "another"
    template.sources.clear()
    assert prompt.to_dict() == expected


def test_editing_one_field_of_a_prompt_changes_no_other():
    request = {"messages": [user("a"), assistant("b")], "add_generation_prompt": False}
    template = examples.template("wrong_mask")
    expected = wb.render(request, template).findings
    prompt = wb.render(request, template)
    prompt.spans.clear()
    prompt.roles.clear()
    prompt.assistant_spans.clear()
    assert prompt.findings == expected


@pytest.mark.parametrize("source", ["{% if %}", CHATML, "{{ messages }}{{ tools }}"])
def test_editing_a_lint_findings_request_changes_no_other_finding(source):
    expected = [finding.to_dict() for finding in wb.lint(source)]
    for index, finding in enumerate(wb.lint(source)):
        assert finding.to_dict() == expected[index]
        empty_out(finding.request)
    assert [finding.to_dict() for finding in wb.lint(source)] == expected


def test_editing_capabilities_changes_no_later_result():
    template = wb.Template(CHATML)
    expected = template.capabilities.to_dict()
    empty_out(template.capabilities.content)
    template.capabilities.arguments.append("object")
    assert template.capabilities.to_dict() == expected


@pytest.mark.parametrize("field", ["messages", "tools", "documents", "chat_template_kwargs"])
def test_a_value_that_holds_itself_gets_a_clear_error(field):
    endless = []
    endless.append(endless)
    values = {
        "messages": [{**user("a"), "more": endless}],
        "tools": [{**tool("f"), "more": endless}],
        "documents": [{"more": endless}],
        "chat_template_kwargs": {"more": endless},
    }
    with pytest.raises(wb.WorkbenchError, match="nested past the limit"):
        wb.render({"messages": [user("a")], field: values[field]}, CHATML)
