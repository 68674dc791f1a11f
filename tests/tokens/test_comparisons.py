"""`diff` and `compare_prefix`."""

from contextlib import suppress

import pytest

import workbench as wb
from tests.support import GRANITE, SMOL, assistant, codes, only, tool, user
from tests.tokens.support import PLAIN_TURNS, TURNS, with_swapped_ids
from workbench import examples
from workbench.views.terminal import as_text

pytestmark = pytest.mark.model

WITH_CONTEXT = [{"role": "user", "content": "Q", "context": "wiki"}]


def test_prefix_comparison(tokenizer):
    example = examples.EXAMPLES["A broken prefix cache"]
    template = examples.template(example.template)
    broken = wb.compare_prefix(example.request, tokenizer, template=template, block_size=4)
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


def test_the_same_split_under_other_ids_is_a_difference(tokenizer):
    swapped = with_swapped_ids(tokenizer, "Ġtide", "Ġturns")
    result = wb.diff("The tide turns, and the tide is high", tokenizer, swapped)
    assert result.left.pieces == result.right.pieces
    assert [change.left for change in result.changes] == [(1, 3), (6, 7)]
    assert result.other_ids == 3
    assert f"+ ' tide' ids [{result.right.ids[6]}]" in as_text(result)
    assert wb.diff("The sea", tokenizer, swapped).changes == []


def test_unrelated_vocabularies_show_their_splits_and_else_their_ids():
    split_alike = wb.diff("High tide", SMOL, GRANITE)
    assert split_alike.left.pieces == split_alike.right.pieces
    assert [change.left for change in split_alike.changes] == [(0, 2)]
    split_apart = wb.diff("High tide at 1830", SMOL, GRANITE)
    assert split_apart.changes[0].left[0] > 2
    assert split_apart.other_ids > 2


def test_the_terminal_shows_each_sides_findings():
    text = as_text(wb.diff({"messages": TURNS, "tools": [tool("tide")]}, GRANITE, PLAIN_TURNS))
    assert text.count("dropped-tools") == 1


def prefix_lines(chat, template, tokenizer):
    """The line of the prefix break, as a render finds it and as a comparison does."""
    found = (wb.render(chat, template), wb.compare_prefix(chat, tokenizer, template=template))
    breaks = [finding for record in found for finding in record.findings]
    return [finding.line for finding in breaks if finding.code == "prefix-break"]


def test_a_prefix_break_has_one_line_wherever_it_is_found(tokenizer):
    source = """{% for m in messages %}{{ m.role }}:
    {%- if loop.last and m.role == 'assistant' %}<think></think>{% endif %}
    {{- m.content }}<|im_end|>{% endfor %}
    {%- if add_generation_prompt %}assistant:<think>{% endif %}"""
    assert prefix_lines(TURNS, source, tokenizer) == [4, 4]


def test_a_real_templates_prefix_break_has_one_line(corpus, tokenizer):
    lines_by_name = {}
    for file in sorted(corpus.rglob("*.jinja")):
        with suppress(wb.WorkbenchError):  # Some take no plain chat.
            lines_by_name[file.name] = prefix_lines(TURNS, wb.Template.load(file), tokenizer)
    assert {name: lines for name, lines in lines_by_name.items() if len(set(lines)) > 1} == {}
    assert any(len(lines) == 2 for lines in lines_by_name.values())


def test_findings_and_the_terminal_show_whole_characters(tokenizer):
    chat = [user("Where?"), assistant("東京"), user("Thanks")]
    broken = wb.compare_prefix(chat, tokenizer, completion="東亰")
    assert "The cache has '亰'" in only(broken, "prefix-break").message
    tokens = wb.tokenize(wb.render(chat, SMOL), tokenizer)
    one_missing = list(tokens.assistant_mask)
    one_missing[tokens.partial[1]] = 0
    (finding,) = tokens.compare_mask(one_missing)
    assert "'東'" in finding.message
    for record in (tokens, wb.diff("東京", SMOL, GRANITE)):
        assert "'京' (part)" in as_text(record)
        assert "\\x" not in as_text(record)
