"""What a render reports, and how a request is fitted to a template."""

import re

import pytest

import workbench as wb
from tests.support import assistant, call, codes, only, problems, text, tool, user
from tests.templates.samples import ARGUMENTS, CHATML, IMAGE, PARTS
from workbench import examples


def test_a_sound_request_has_no_findings():
    assert wb.render([user("a"), assistant("b"), user("c")], CHATML).findings == []
    assert wb.render(examples.WEATHER, examples.template("tool_calling")).findings == []


def test_arguments_are_decoded_once():
    messages = [assistant("", tool_calls=[call("f", '{"port": "Brest"}')])]
    raw = wb.render(messages, ARGUMENTS, adapt=False)
    adapted = wb.render(messages, ARGUMENTS)
    assert raw.text == 'f"{\\"port\\": \\"Brest\\"}"'
    assert problems(raw) == ["double-encoded-arguments"]
    assert adapted.text == 'f{"port": "Brest"}'
    assert codes(adapted) == ["adapted-request"]


@pytest.mark.parametrize(
    ("arguments", "code"),
    [('"{\\"a\\": 1}"', "double-encoded-arguments"), ("{a", "invalid-arguments")],
)
def test_arguments_that_no_adaptation_can_mend(arguments, code):
    messages = [assistant("", tool_calls=[call("f", arguments)])]
    assert problems(wb.render(messages, ARGUMENTS)) == [code]


def test_list_and_null_content():
    source = "[{{ messages[0].content }}]"
    raw = wb.render([user([text("hi")])], source, adapt=False)
    assert only(raw, "python-repr").path == "messages[0].content"
    assert wb.render([user([text("hi")])], source).text == "[hi]"
    assert wb.render([user(None)], source, adapt=False).text == "[]"
    assert wb.render([user(None)], "{{ '[' + messages[0].content + ']' }}").text == "[]"
    printing = "{% for m in messages %}{{ m.get('content') }}{% endfor %}"
    assert problems(wb.render([user(None)], printing, adapt=False)) == ["python-repr"]
    assert wb.render([user("hi")], PARTS).text == "hi"


def test_dropped_messages_are_named():
    source = "{% for m in messages %}{% if m.role == 'user' or (m.role == 'system' and loop.first) %}[{{ m.content }}]{% endif %}{% endfor %}"
    messages = [
        {"role": "developer", "content": "D"},
        user("U"),
        {"role": "system", "content": "S"},
    ]
    raw = wb.render(messages, source, adapt=False)
    adapted = wb.render(messages, source)
    assert [(finding.code, finding.path) for finding in raw.findings] == [
        ("dropped-message", "messages[0]"),
        ("dropped-message", "messages[2]"),
    ]
    assert adapted.text == "[D][U]"
    assert only(adapted, "dropped-message").path == "messages[2]"


def test_a_role_that_the_template_only_prints():
    prompt = wb.render([user("a"), {"role": "gpt", "content": "b"}], CHATML)
    assert only(prompt, "unknown-role").path == "messages[1].role"


def test_a_message_that_is_only_a_switch_is_not_dropped():
    source = "{% for m in messages %}{{ m.content.replace('/no_think', '') }}{% endfor %}"
    assert wb.render([{"role": "system", "content": "/no_think"}, user("a")], source).findings == []


def test_a_template_file_renders_without_its_models_tokens():
    prompt = wb.render([user("a")], "{{ bos_token + messages[0].content }}")
    assert prompt.text == "a"
    assert codes(prompt) == ["undefined-variable"]


def test_a_repeated_message_that_is_dropped_is_still_found():
    prompt = wb.render([user("same"), user("same")], "{{ messages[0].content }}")
    assert only(prompt, "dropped-message").path == "messages[1]"


def test_a_system_message_moves_into_the_user_turn_where_it_is_refused():
    source = "{% for m in messages %}{{ raise_exception('No system') if m.role == 'system' }}[{{ m.content }}]{% endfor %}"
    prompt = wb.render([{"role": "system", "content": "S"}, user("U")], source)
    assert prompt.text == "[S\n\nU]"
    assert prompt.span_at(1).path == "messages[0].content"
    assert codes(prompt) == ["adapted-request"]
    assert only(wb.lint(source), "template-limit").severity == "info"


def test_dropped_tools_calls_and_images():
    with_tool = wb.render({"messages": [user("u")], "tools": [tool("tide")]}, CHATML)
    assert "'tide'" in only(with_tool, "dropped-tools").message
    with_call = wb.render([user("u"), assistant("a", tool_calls=[call("f", "{}")])], CHATML)
    assert only(with_call, "dropped-field").path == "messages[1].tool_calls[0]"
    with_image = wb.render([user([text("u"), IMAGE])], CHATML)
    assert only(with_image, "dropped-field").path == "messages[0].content[1]"


def test_a_prefix_break_is_a_cost_not_an_error():
    source = "{% for m in messages %}[{{ m.role }}]{% if m.reasoning_content and loop.last %}<think>{{ m.reasoning_content }}</think>{% endif %}{{ m.content }}{% endfor %}"
    prompt = wb.render([user("a"), assistant("b", reasoning_content="r"), user("c")], source)
    finding = only(prompt, "prefix-break")
    assert finding.offset == 18
    assert finding.path == "messages[1]"
    assert finding.severity == "info"
    assert problems(prompt) == []


def test_typed_placeholders_and_lost_order():
    typed = wb.render([user([text("what is an <image> tag?"), IMAGE])], PARTS)
    assert only(typed, "placeholder-mismatch").path == "messages[0].content[0].text"
    parts = [text("old:"), IMAGE, text("new:"), IMAGE]
    sorting = "{% for p in messages[0].content if p.type != 'text' %}<image>{% endfor %}{% for p in messages[0].content %}{{ p.text }}{% endfor %}"
    assert problems(wb.render([user(parts)], sorting)) == ["reordered-content"]
    assert wb.render([user(parts)], PARTS).text == "old:<image>new:<image>"
    assert problems(wb.render([user(parts)], PARTS)) == []


@pytest.mark.parametrize(
    ("source", "found"),
    [
        ("{{ messages[0] | tojson }}", []),
        ("{{ messages[0] | tojson(ensure_ascii=true) }}", ["escaped-json"]),
        ("{{ messages[0].content + ('' | safe) }}", ["escaped-json"]),
        ("{{ strftime_now('%Y') }}{{ messages[0].content }}", ["date-dependent"]),
        ("{% set unused = strftime_now('%Y') %}{{ messages[0].content }}", []),
        ("{% for m in messages %}\n  {{ m.content }}\n{% endfor %}", ["renderer-dependent"]),
        ("{{ messages[0].content }}assistant\n", ["renderer-dependent"]),
        ("{{ bos_token }}{{ messages[0].content }}", ["undefined-variable"]),
    ],
)
def test_escapes_dates_and_whitespace(source, found):
    assert codes(wb.render([user("潮 <é>")], source)) == found


def test_a_switch_that_the_template_does_not_read():
    source = "{{ messages[0].content }}{{ '<think>' if thinking }}"
    prompt = wb.render(
        {"messages": [user("u")], "chat_template_kwargs": {"enable_thinking": True}}, source
    )
    assert "It reads thinking" in only(prompt, "ignored-field").message
    assert wb.Template(source).capabilities.reasoning_switches == ["thinking"]


def test_lint_finds_each_cause_once_with_its_line():
    assert only(wb.lint(examples.template("wrong_mask")), "stop-token-untrained").line == 9
    assert only(wb.lint(CHATML), "render-error").line == 1
    assert only(wb.lint("a\n{% if %}"), "render-error").line == 2


def test_capabilities():
    capabilities = wb.Template(examples.template("tool_calling")).capabilities
    assert capabilities.tools is True
    assert capabilities.parallel_calls is True
    assert capabilities.arguments == ["object"]
    assert capabilities.content["user"] == ["string"]
    assert capabilities.images is False
    assert wb.Template(PARTS).capabilities.content["user"] == ["parts"]


def test_the_prompt_is_not_changed_by_later_edits_of_the_request():
    messages = [user("a")]
    prompt = wb.render(messages, CHATML)
    messages.append(user("never rendered"))
    assert prompt.findings == []


def test_a_generation_prompt_after_an_answer_is_pointed_out():
    chat = [user("a"), assistant("b")]
    assert only(wb.render(chat, CHATML, adapt=False), "extra-turn").path == "messages[1]"
    for flags in (
        {"add_generation_prompt": False},
        {"add_generation_prompt": True},
        {"continue_final_message": True},
    ):
        assert "extra-turn" not in codes(wb.render({"messages": chat, **flags}, CHATML))


def test_a_misspelt_key_is_reported_and_other_keys_are_not():
    misspelt = wb.render([{"role": "user", "contnet": "hi"}], CHATML)
    assert only(misspelt, "dropped-field").path == "messages[0].contnet"
    annotated = {**user("hi"), "weight": 1, "source": "web", "context_id": "7"}
    assert wb.render([annotated], CHATML).findings == []


def test_request_fields_that_were_meant_for_the_template():
    request = {
        "messages": [user("a")],
        "enable_thinking": False,
        "tool": [tool("f")],
        "user": "someone",
    }
    first, second = wb.render(request, CHATML + "{{ enable_thinking }}").findings
    assert first.path == "enable_thinking"
    assert "chat_template_kwargs" in first.message
    assert second.path == "tool"
    assert "'tools'" in second.message


def test_text_that_is_no_template():
    prompt = wb.render([user("a")], wb.Template("path/x.jinja"))
    assert "Template.load" in only(prompt, "dropped-message").message
    findings = wb.lint(wb.Template("Dear diary."))
    assert findings != []
    assert codes(findings) == codes(findings, "error")


def test_a_broken_prefix_names_the_line_of_each_rendering():
    example = examples.EXAMPLES["A broken prefix cache"]
    template = examples.template(example.template)
    message = only(wb.render(example.request, template), "prefix-break").message
    assert re.findall(r"from line (\d+)", message) == ["5", "7"]
