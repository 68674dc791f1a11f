"""Rows of ids and labels: their roles, and the cause of each wrong label."""

import json

import pytest

import workbench as wb
from tests.support import SMOL, assistant, codes, only, problems, user
from workbench.cli import main
from workbench.templates.recovery import recover

pytestmark = pytest.mark.model

CHAT = [user("When?"), assistant("At six."), user("Where?"), assistant("<think>Hm.</think>Brest.")]


def tokens_of(chat):
    return wb.tokenize(wb.render({"messages": chat, "add_generation_prompt": False}, SMOL), SMOL)


def labelled(tokens, is_trained):
    labels = [one if is_trained(place) else -100 for place, one in enumerate(tokens.ids)]
    return {"input_ids": tokens.ids, "labels": labels}


@pytest.fixture(scope="module")
def tokens():
    return tokens_of(CHAT)


@pytest.fixture(scope="module")
def good(tokens):
    return labelled(tokens, tokens.assistant_mask.__getitem__)


def test_labels_and_masks_are_audited_as_they_are(tokens, good):
    ids = tokens.ids
    mask = tokens.assistant_mask
    padded = {
        "input_ids": [2, 2, *ids, 2],
        "labels": [-100, -100, *good["labels"], -100],
        "attention_mask": [0, 0, *[1] * len(ids), 0],
    }
    masked = [{"input_ids": ids, name: mask} for name in ("assistant_masks", "completion_mask")]
    for row in (good, padded, *masked, {key: json.dumps(value) for key, value in good.items()}):
        report = wb.audit([row], SMOL)
        assert (report.findings, report.kinds) == ([], {"tokens": 1})
        assert (report.tokens, report.trained_tokens) == (len(ids), sum(mask))
    opened = report.trace(1)
    assert opened.prompt.roles == ["system", "user", "assistant", "user", "assistant"]
    assert opened.tokens.assistant_mask == opened.tokens.expected_mask == mask
    assert wb.Trace.from_dict(opened.to_dict()) == opened


def test_each_cause_is_named(tokens, good):
    ids = tokens.ids
    mask = tokens.assistant_mask
    thought = range(tokens.paths.index("messages[3].content"), tokens.pieces.index("B"))
    padding = {"input_ids": [0] * 4, "labels": [0] * 4}
    rows = {
        "User turns are trained": {"input_ids": ids},
        "pad = EOS": labelled(tokens, lambda at: mask[at] and ids[at] != 2),
        "response marker": labelled(tokens, lambda _: False),
        f"token {thought[0]} on": labelled(tokens, lambda at: mask[at] and at not in thought),
        "twice": {"input_ids": [1, *ids], "labels": [-100, *good["labels"]]},
        "shifted": {"input_ids": ids, "labels": [*good["labels"][1:], -100]},
        "no stop token": {key: value[:-2] for key, value in good.items()},
        "Padding is trained": {key: value + padding[key] for key, value in good.items()},
        "values for": {"input_ids": ids, "labels": ids[1:]},
        "ignores only -100": {"input_ids": ids, "labels": [-1] * len(ids)},
    }
    for words, row in rows.items():
        (cause,) = wb.audit([row], SMOL).findings
        assert words in cause.message


def test_ids_that_lack_the_reasoning_of_their_messages(tokens):
    without = tokens_of([*CHAT[:3], assistant("Brest.")])
    row = labelled(without, without.assistant_mask.__getitem__)
    first = tokens.paths.index("messages[3].content")
    found = [
        only(wb.audit([{**row, "messages": CHAT}], SMOL), "untrained-reasoning"),
        only(tokens.compare_mask(row), "untrained-reasoning"),
        only(tokens.compare_mask(row["labels"]), "untrained-reasoning"),
    ]
    for finding in found:
        assert f"token {first}" in finding.message
        assert "'<think>Hm.</think>'" in finding.message


def test_what_could_not_be_checked_is_said(tokens):
    last_only = labelled(tokens, lambda at: tokens.messages[at] == 3)
    plain = {"input_ids": wb.tokenize("High tide.<|im_end|>", SMOL).ids}
    report = wb.audit([last_only, plain], SMOL)
    assert (codes(report), report.clean_rows) == (["untrained-answer", "unknown-roles"], 2)


def test_a_mask_under_another_name_is_pointed_out(tokens):
    report = wb.audit([{"input_ids": tokens.ids, "assistant_mask": tokens.assistant_mask}], SMOL)
    assert "Name it assistant_masks" in only(report, "ignored-field").message


def test_ids_that_lack_the_template_s_bos(tokens, good):
    from tests.auditing.tiny_trainers import stand_in_tokenizer

    tokenizer = stand_in_tokenizer(bos_token="<|endoftext|>")
    tokenizer.chat_template = "{{ bos_token }}" + tokenizer.chat_template
    whole = {"input_ids": [0, *tokens.ids], "labels": [-100, *good["labels"]]}
    (cause,) = wb.audit([whole, good], tokenizer).findings
    assert (cause.code, cause.lines) == ("serving-mismatch", [2])


def test_a_comparison_names_only_the_real_cause(tokens, good):
    assert tokens.compare_mask([-100] * 4 + good["labels"]) == []
    last_only = labelled(tokens, lambda at: tokens.assistant_mask[at] and tokens.messages[at] == 3)
    assert problems(tokens.compare_mask(last_only)) == ["mask-mismatch"]

    turns = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>{% endfor %}"
    source = turns + "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
    request = {"messages": CHAT, "add_generation_prompt": False}
    tight = wb.tokenize(wb.render(request, wb.Template(source)), SMOL)
    assert "User turns" in only(tight.compare_mask(tight.ids), "mask-mismatch").message


def test_ids_need_no_template():
    from tests.auditing.tiny_trainers import stand_in_tokenizer

    base = stand_in_tokenizer()
    base.chat_template = None
    report = wb.audit([{"input_ids": [40, 41, 2], "labels": [-100, 41, -100]}], base)
    assert problems(report) == ["stop-token-untrained"]


def test_ids_have_roles_and_can_be_compared(tokens, good):
    of_ids = wb.tokenize(tokens.ids, SMOL)
    assert of_ids.assistant_mask == tokens.assistant_mask
    assert of_ids.compare_mask(good["labels"]) == []
    assert tokens.compare_mask([*good["labels"][:-1], tokens.ids[-1]]) == []
    assert "User turns" in only(of_ids.compare_mask(tokens.ids), "mask-mismatch").message
    assert problems(wb.tokenize(labelled(tokens, lambda _: False), SMOL)) == ["empty-mask"]
    doubled = {"input_ids": [1, *tokens.ids], "labels": [-100, *good["labels"]]}
    assert problems(tokens.compare_mask(doubled)) == ["double-bos"]
    assert problems(wb.tokenize(doubled, SMOL)) == ["double-bos"]


def test_the_command_adds_no_generation_prompt_to_a_labelled_row(good, tmp_path, capsys):
    (tmp_path / "labels.json").write_text(json.dumps(good["labels"]))
    (tmp_path / "chat.json").write_text(json.dumps({"messages": CHAT}))
    (tmp_path / "ids.json").write_text(json.dumps(good["input_ids"]))
    for given in (["chat.json"], ["ids.json", "--ids"]):
        options = ["--labels", str(tmp_path / "labels.json"), "--model", SMOL, "--json"]
        assert main(["tokens", str(tmp_path / given[0]), *given[1:], *options]) == 0
        shown = json.loads(capsys.readouterr().out)
        assert shown["ids"] == good["input_ids"]
        assert {finding["severity"] for finding in shown["findings"]} <= {"info"}


@pytest.mark.slow
def test_the_answers_of_real_templates_are_recovered(corpus_file):
    special_tokens = {"bos_token": "<s>", "eos_token": "</s>"}
    source = corpus_file.read_text("utf-8")
    if corpus_file.stem == "FireFunction-v2":  # It fails without these variables.
        source = "{% set functions = '' %}{% set datetime = '' %}" + source
    template = wb.Template(source, special_tokens=special_tokens)
    chat = [user("When?"), assistant("At six."), user("Where?"), assistant("Brest.")]
    text = wb.render({"messages": chat, "add_generation_prompt": False}, template).text
    answers = [text[start:end] for start, end in recover(text, template).prompt.assistant_spans]
    assert len(answers) == 2
    assert ["At six." in answers[0], "Brest." in answers[1]] == [True, True]
    assert "Where?" not in "".join(answers)
