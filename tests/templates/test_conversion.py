"""A request in another protocol: every path points into it as it was sent."""

import pytest

import workbench as wb
from tests.support import codes, only
from tests.templates.oracle import assert_covered, field, text_from
from tests.templates.samples import ARGUMENTS, CHATML, LLAMA_STACK_REQUEST


def test_a_span_of_joined_content_and_context_is_split():
    prompt = wb.render(LLAMA_STACK_REQUEST, CHATML)
    assert_covered(prompt)
    assert text_from(prompt, "messages[0].content").strip() == "When?"
    assert text_from(prompt, "messages[0].context").strip() == "Tides turn."
    assert prompt.span_at(prompt.text.index("Tides")).message == 0


def test_every_spans_path_exists_in_the_request_as_sent():
    prompt = wb.render(LLAMA_STACK_REQUEST, ARGUMENTS)
    assert text_from(prompt, "messages[1].tool_calls[0].tool_name") == "tide"
    assert text_from(prompt, "messages[1].tool_calls[0].arguments.port") == "Brest"
    for span in prompt.spans:
        assert span.path is None or field(LLAMA_STACK_REQUEST, span.path)


def test_findings_include_the_conversions_and_point_into_the_request_as_sent():
    prompt = wb.render(LLAMA_STACK_REQUEST, ARGUMENTS)
    assert "converted-request" in codes(prompt)
    (decoded,) = [finding for finding in prompt.findings if finding.subject == "decoded arguments"]
    assert decoded.path == "messages[1].tool_calls[0].arguments"
    assert decoded.path in decoded.message


def test_the_checks_work_on_the_converted_request():
    prompt = wb.render(LLAMA_STACK_REQUEST, CHATML)
    assert only(prompt, "dropped-field").path == "messages[1].tool_calls[0]"
    assert "dropped-message" not in codes(prompt)


def test_an_error_points_into_the_request_as_sent():
    source = "{% for part in messages[0].content %}{{ part.text + 1 }}{% endfor %}"
    with pytest.raises(wb.WorkbenchError, match=r"while rendering messages\[0\][.a-z]*:") as caught:
        wb.render(LLAMA_STACK_REQUEST, source, adapt=False)
    assert caught.value.path in ("messages[0]", "messages[0].content")


def test_only_a_named_protocol_converts_a_message_with_context():
    messages = [{"role": "user", "content": "Q", "context": "wiki"}]
    assert "wiki" not in wb.render(messages, CHATML).text
    assert "Q\n\nwiki" in wb.render(messages, CHATML, protocol="llama_stack").text
