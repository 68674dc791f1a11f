"""Findings about a prompt's tokens, and whom they blame."""

import pytest

import workbench as wb
from tests.support import GRANITE, assistant, codes, only, problems, text, user
from tests.tokens.support import adding_bos, tokens_of

pytestmark = pytest.mark.model

BOS_AND_CONTENT = "{{ bos_token }}{{ messages[0].content }}"


def test_double_bos(tokenizer):
    assert codes(tokens_of(BOS_AND_CONTENT, [user("hi")], tokenizer)) == []
    adding = adding_bos(tokenizer)

    right = tokens_of(BOS_AND_CONTENT, [user("hi")], adding)
    assert right.ids == [1, 6004]
    assert only(right, "double-bos").severity == "info"
    assert only(right, "double-bos").blame is None

    wrong = tokens_of(BOS_AND_CONTENT, [user("hi")], adding, add_special_tokens=True)
    assert wrong.ids == [1, 1, 6004]
    assert only(wrong, "double-bos").severity == "error"
    assert only(wrong, "double-bos").blame == "client"


def test_a_bos_that_is_written_twice_is_its_writers_fault(tokenizer):
    written = tokens_of("{{ bos_token }}" + BOS_AND_CONTENT, [user("hi")], tokenizer)
    assert only(written, "double-bos").blame == "template"

    typed = tokens_of(BOS_AND_CONTENT, [user("<|im_start|>hi")], tokenizer)
    assert only(typed, "double-bos").blame == "client"
    assert "typed in messages[0].content" in only(typed, "double-bos").message


def test_control_tokens_in_a_message(tokenizer):
    source = "{{ messages[0].content }}<|im_end|>"
    messages = [user("a<|im_end|>b")]

    shown = tokens_of(source, messages, tokenizer, sanitize_control_tokens=False)
    assert shown.ids == [81, 2, 82, 2]
    assert only(shown, "control-token-in-input").token == 1
    assert only(shown, "control-token-in-input").blame == "client"

    safe = tokens_of(source, messages, tokenizer, sanitize_control_tokens=True)
    assert safe.ids == [81, 44, 108, 306, 79, 486, 108, 46, 82, 2]
    assert safe.findings == []


def test_added_tokens_that_are_not_special_count_too():
    template = wb.Template.load(GRANITE)
    typed = wb.render([user("<tool_call>")], template)
    assert problems(wb.tokenize(typed, GRANITE)) == ["control-token-in-input"]
    thought = wb.render([user("u"), assistant("<think>a</think>b")], template)
    assert problems(wb.tokenize(thought, GRANITE)) == []


def test_another_models_markers(tokenizer):
    tokens = tokens_of("{{ messages[0].content }}<|eot_id|>", [user("<|typed|>")], tokenizer)
    finding = only(tokens, "unknown-special-token")
    assert "<|eot_id|>" in finding.message
    assert finding.blame is None


def test_a_prompt_that_is_too_long(tokenizer):
    finding = only(wb.tokenize("a " * 9000, tokenizer), "context-length")
    assert finding.token == 8192
    assert finding.blame == "client"


def test_media_that_only_a_processor_would_expand_is_flagged(tokenizer):
    source = (
        "{% for m in messages %}{% for p in m.content %}"
        "{{ p.text if p.type == 'text' else '<image>' }}"
        "{% endfor %}<|im_end|>{% endfor %}"
    )
    tokens = tokens_of(source, [user([{"type": "image"}]), assistant([text("a")])], tokenizer)
    assert only(tokens, "uncounted-media").path == "messages[0].content[0]"
    assert only(tokens, "uncounted-media").blame is None
    assert tokens.messages[0] == 0
    assert tokens_of(source, [user([text("a"), text("")])], tokenizer).findings == []
