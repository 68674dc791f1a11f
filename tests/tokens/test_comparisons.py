"""`diff` and `compare_prefix`."""

import pytest

import workbench as wb
from tests.support import GRANITE, SMOL, assistant, codes, only, user
from tests.tokens.support import PLAIN_TURNS, TURNS
from workbench import examples

pytestmark = pytest.mark.model

WITH_CONTEXT = [{"role": "user", "content": "Q", "context": "wiki"}]


def test_prefix_comparison(tokenizer):
    example = examples.EXAMPLES["A broken prefix cache"]
    broken = wb.compare_prefix(example.request, tokenizer, template=example.template, block_size=4)
    assert broken.line == 5
    assert "".join(broken.before).startswith("<think>")
    assert "".join(broken.after).startswith("42")
    assert broken.lost_tokens == broken.cached_tokens - 17
    assert broken.lost_blocks == broken.cached_tokens // 4 - 4
    assert only(broken, "prefix-break").blame == "template"
    assert wb.compare_prefix(example.request, tokenizer).first_difference is None

    chat = [user("a"), assistant(" harbor"), user("b")]
    drifted = wb.compare_prefix(chat, tokenizer, completion=[6618, 3259])
    assert codes(drifted) == ["retokenization-drift"]


def test_the_template_is_not_blamed_for_history_that_may_have_been_edited(tokenizer):
    edited = wb.compare_prefix(TURNS, tokenizer, completion="no")
    assert only(edited, "prefix-break").blame is None


def test_a_prefix_comparison_says_which_requests_it_converted(tokenizer):
    request = {"messages": TURNS, "sampling_params": {"max_tokens": 5}}
    assert codes(wb.compare_prefix(TURNS, tokenizer)) == []
    assert codes(wb.compare_prefix(request, tokenizer)) == ["converted-request"]

    previous = {**request, "messages": TURNS[:1]}
    result = wb.compare_prefix(TURNS, tokenizer, previous=previous)
    assert only(result, "converted-request").message.startswith("The previous request")


def test_a_prefix_comparison_reads_both_requests_in_the_given_protocol(tokenizer):
    request = [*WITH_CONTEXT, assistant("A"), user("B")]
    plain = wb.compare_prefix(request, tokenizer, previous=WITH_CONTEXT)
    converted = wb.compare_prefix(request, tokenizer, previous=WITH_CONTEXT, protocol="llama_stack")
    assert converted.cached_tokens > plain.cached_tokens
    assert converted.first_difference is None


def test_diff_of_templates_and_of_tokenizers():
    source = wb.Template.load(SMOL).source
    assert wb.diff([user("hi")], SMOL, source).changes == []

    spaced = source.replace("<|im_start|>assistant\n", "<|im_start|>assistant\n\n")
    result = wb.diff([user("hi")], SMOL, spaced)
    (change,) = result.changes
    assert "".join(result.right.pieces[slice(*change.right)]).strip() == ""
    assert not result.same_text

    tokenizers = wb.diff("Tokyo 12345", SMOL, GRANITE)
    assert tokenizers.same_text
    assert tokenizers.changes


@pytest.mark.parametrize("model", [None, SMOL])
def test_a_diff_converts_when_told_and_says_so(model):
    plain = wb.diff(WITH_CONTEXT, PLAIN_TURNS, PLAIN_TURNS, model=model)
    assert "wiki" not in plain.left.text
    assert "converted-request" not in codes(plain.left)

    result = wb.diff(WITH_CONTEXT, PLAIN_TURNS, PLAIN_TURNS, model=model, protocol="llama_stack")
    for side in (result.left, result.right):
        assert "wiki" in side.text
        assert "converted-request" in codes(side)


def test_plain_text_has_no_protocol():
    with pytest.raises(wb.WorkbenchError, match="no protocol"):
        wb.diff("text", SMOL, SMOL, protocol="llama_stack")


def test_a_side_has_one_finding_for_each_cause():
    source = "{% for m in messages %}{% generation %}{% endgeneration %}{{ m.content }}{% endfor %}"
    side = wb.diff(TURNS, SMOL, source).right
    assert only(side, "empty-mask").severity == "warning"
