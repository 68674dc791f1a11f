"""The assistant mask, and its comparison with a trainer's."""

import pytest

import workbench as wb
from tests.support import assistant, codes, only, problems, user
from tests.tokens.support import PLAIN_TURNS, TURNS, tokens_of, with_answers_as
from workbench.core.finding import merge_findings

pytestmark = pytest.mark.model

STOP_OUTSIDE = "{% generation %}{{ m.content }}{% endgeneration %}<|im_end|>"
STOP_INSIDE = "{% generation %}{{ m.content }}<|im_end|>{% endgeneration %}"
NOTHING_INSIDE = "{% generation %}{% endgeneration %}{{ m.content }}<|im_end|>"


@pytest.mark.parametrize(
    ("turn", "mask", "found"),
    [
        ("{{ m.content }}<|im_end|>", [0, 0, 1, 1, 0, 0], []),
        (STOP_OUTSIDE, [0, 0, 1, 0, 0, 0], ["stop-token-untrained"]),
        (STOP_INSIDE, [0, 0, 1, 1, 0, 0], []),
        (NOTHING_INSIDE, [0] * 6, ["empty-mask"]),
    ],
)
def test_masks(tokenizer, turn, mask, found):
    tokens = tokens_of(with_answers_as(turn), TURNS, tokenizer)
    assert tokens.assistant_mask == mask
    assert problems(tokens) == found


@pytest.mark.parametrize(
    ("turn", "answer", "code", "blame"),
    [
        (STOP_OUTSIDE, "yes", "stop-token-untrained", "template"),
        ("{{ m.content }}<|endoftext|>", "yes", "stop-token-untrained", None),
        (NOTHING_INSIDE, "yes", "empty-mask", "template"),
        (STOP_OUTSIDE, "", "empty-mask", None),
    ],
)
def test_the_template_is_blamed_only_for_what_its_tags_did(tokenizer, turn, answer, code, blame):
    tokens = tokens_of(with_answers_as(turn), [user("hi"), assistant(answer)], tokenizer)
    assert only(tokens, code).blame == blame


def test_a_role_marker_that_is_an_eos_id_is_the_stop_token(tokenizer):
    source = (
        "{% for m in messages %}{{ '<|im_end|>' if m.role == 'user' else '<|im_start|>' }}"
        "{{ m.content }}{% endfor %}"
    )
    assert tokens_of(source, TURNS, tokenizer).assistant_mask == [0, 0, 0, 1, 1, 0]


def test_a_trainers_mask_or_labels(tokenizer):
    tokens = tokens_of(PLAIN_TURNS, TURNS, tokenizer)
    pairs = zip(tokens.ids, tokens.assistant_mask, strict=True)
    labels = [token_id if is_trained else -100 for token_id, is_trained in pairs]

    def mismatch(mask):
        return only(tokens.compare_mask(mask), "mask-mismatch").message

    assert tokens.compare_mask(labels) == []
    assert tokens.compare_mask([*tokens.assistant_mask, 0, 0]) == []
    assert only(tokens.compare_mask([0, 0, 1, 0, 0, 0]), "stop-token-untrained").token == 3
    assert "in the user turn" in mismatch([1, 0, 1, 1, 0, 0])
    assert "shifted" in mismatch([*labels[1:], -100])
    assert codes(tokens.compare_mask([-100] * 6)) == ["empty-mask"]
    assert "5 values for 6 tokens" in mismatch(labels[1:])


def test_a_mask_that_differs_for_a_known_reason(tokenizer):
    chat = [user("hi"), assistant("yes")]
    for_training = wb.render({"messages": chat, "add_generation_prompt": False}, tokenizer)
    trained = wb.tokenize(for_training, tokenizer)
    prompted = wb.tokenize(wb.render(chat, tokenizer), tokenizer)
    (finding,) = prompted.compare_mask(trained.assistant_mask)
    assert "add_generation_prompt" in finding.message
    assert finding.blame == "client"
    with pytest.raises(wb.WorkbenchError, match="no roles"):
        wb.tokenize("hi yes", tokenizer).compare_mask([0, 1])

    early = (
        "{{ messages[0].content }}"
        "{% generation %}{{ messages[1].content }}{% endgeneration %}<|im_end|>"
    )
    tokens = tokens_of(early, [user("hi\n"), assistant("yes")], tokenizer)
    (finding,) = tokens.compare_mask([0, 0, 1, 1])
    assert "Keep a stop token" in finding.message
    assert finding.blame == "template"


def test_faults_of_a_given_mask_are_the_trainers_and_do_not_merge(tokenizer):
    chat = [user("hi"), assistant("yes")]
    tokens = tokens_of(with_answers_as("{{ m.content }}<|endoftext|>"), chat, tokenizer)
    given = tokens.compare_mask([1, 0, 0, 0])
    assert codes(given) == ["stop-token-untrained", "mask-mismatch", "mask-mismatch"]
    assert {finding.line for finding in given} == {1}
    assert {finding.blame for finding in given} == {"trainer"}
    assert codes(tokens) == ["stop-token-untrained"]
    assert merge_findings(tokens.findings, given) == [*tokens.findings, *given]
