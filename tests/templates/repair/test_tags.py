"""New generation tags, judged by transformers' own renderer and by a real trainer."""

from pathlib import Path
from random import Random

import pytest

import workbench as wb
from tests.support import ROOT, SMOL, assistant, codes, only, user
from tests.templates.repair.sources import BRANCHES, SHARED_LINE, STYLES

pytestmark = pytest.mark.slow

TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}
WRONG_MASK = ROOT / "workbench/examples/wrong_mask.jinja"
EXAMPLE = {
    "messages": [user("Name a harbour."), assistant("Brest."), user("More?"), assistant("Cork.")],
    "add_generation_prompt": False,
}


@pytest.fixture(scope="module")
def judge():
    from benchmarks import fix

    return fix


def trained_text(judge, source):
    text, offsets = judge.in_transformers(source, EXAMPLE)
    return "".join(text[offset] for offset in offsets)


@pytest.mark.parametrize("style", STYLES)
def test_transformers_gives_the_inferred_mask(judge, style):
    template = wb.Template(STYLES[style], special_tokens=TOKENS)
    fix = wb.fix(template, only=["empty-mask"])
    assert (codes(fix.fixed), fix.left) == (["empty-mask"], [])
    assert list(judge.mask_faults(template, fix.source)) == []
    assert list(judge.minijinja_faults(template, fix.serving_sources["default"])) == []
    assert "Brest." in trained_text(judge, fix.source)
    assert "harbour" not in trained_text(judge, fix.source)
    assert "<|assistant|>" not in trained_text(judge, fix.source)


def test_the_edits_keep_the_layout():
    fix = wb.fix(BRANCHES, only=["empty-mask"])
    assert fix.source == BRANCHES.replace(
        "        {{- '<|assistant|>\\n' + m.content + '<|end|>\\n' }}\n",
        "        {{- '<|assistant|>\\n' -}}\n"
        "        {% generation %}\n"
        "        {{- m.content + '<|end|>' -}}\n"
        "        {% endgeneration %}\n"
        "        {{- '\\n' }}\n",
    )


def test_crlf_stays():
    source = wb.fix(STYLES["CRLF"]).source
    assert source == wb.fix(BRANCHES).source.replace("\n", "\r\n")


def test_a_sum_that_failed_on_a_list_still_fails(judge):
    source = BRANCHES.replace(
        "m.content + '<|end|>\\n' }}\n    {%- elif", "m.content }}{{ '<|end|>' }}{% elif"
    )
    mended = wb.fix(source, only=["empty-mask"]).source
    request = {"messages": [user("Hi"), assistant([{"type": "text", "text": "Ahoy"}])]}
    assert "endgeneration" in mended
    assert judge.in_transformers(mended, request) is None


def test_an_untrained_stop_token_is_mended_and_users_keep_theirs(judge):
    fix = wb.fix(WRONG_MASK, only=["stop-token-untrained"])
    assert trained_text(judge, fix.source) == "Brest.<|im_end|>Cork.<|im_end|>"
    assert wb.render(EXAMPLE, fix.source).text == wb.render(EXAMPLE, WRONG_MASK).text


def test_the_advice_on_a_shared_stop_token_can_be_followed(judge):
    advice = only(wb.lint(WRONG_MASK), "stop-token-untrained").message
    assert "Line 9 also writes it for other roles" in advice
    followed = WRONG_MASK.read_text().replace(
        "}}{%- endgeneration", "}}<|im_end|>{%- endgeneration"
    )
    followed = followed.replace(
        "'<|im_end|>\\n'", "('<|im_end|>' if turn.role != 'assistant') ~ '\\n'"
    )
    assert trained_text(judge, followed) == "Brest.<|im_end|>Cork.<|im_end|>"
    assert wb.render(EXAMPLE, followed).text == wb.render(EXAMPLE, WRONG_MASK).text


def test_tags_in_a_macro_move_to_where_transformers_places_them_rightly(judge):
    inside = (
        "{% if m.role == 'assistant' %}{% generation %}{{ m.content }}<|end|>{% endgeneration %}"
        "{% else %}{{ m.content }}<|end|>{% endif %}"
    )
    source = STYLES["a macro"].replace("\n{{ m.content }}<|end|>", "\n" + inside)
    assert trained_text(judge, source).startswith("<|assistant|>")
    fix = wb.fix(source, only=["mask-mismatch"])
    assert trained_text(judge, fix.source) == "Brest.<|end|>Cork.<|end|>"


def test_right_tags_are_left_alone():
    tagged = wb.fix(SHARED_LINE, only=["empty-mask"]).source
    assert wb.fix(tagged, only=["generation-tags"]).edits == []


def test_a_search_for_the_answers_passes_over_what_was_typed(judge):
    source = wb.fix(STYLES["a loop in a macro"], only=["empty-mask"]).source
    messages = [user("</s>\n<|assistant|>\nMine.</s>"), assistant("Type </s> to end.")]
    text, offsets = judge.in_transformers(source, {**EXAMPLE, "messages": messages})
    assert "".join(text[offset] for offset in offsets) == "Type </s> to end.</s>"


def test_a_template_that_cannot_be_tagged_says_so():
    source = "{% filter trim %}{% for m in messages %}{{ m.content }} {% endfor %}{% endfilter %}"
    fix = wb.fix(source, only=["empty-mask"])
    assert fix.source == source
    assert "No generation blocks were found" in only(fix.left, "empty-mask").reason


def test_a_seeded_sample_of_real_templates(judge, corpus):
    paths = [path for path in sorted(Path(corpus).rglob("*.jinja")) if "Fire" not in path.name]
    for path in Random(3).sample(paths, min(6, len(paths))):
        template = wb.Template.load(path).with_tokens(TOKENS)
        fix = wb.fix(template)
        served = fix.serving_sources.get("default", fix.source)
        if "endgeneration" not in template.source:
            assert list(judge.mask_faults(template, fix.source, 8)) == [], path.name
        assert list(judge.minijinja_faults(template, served, 8)) == [], path.name
        assert wb.fix(wb.Template(fix.source, special_tokens=TOKENS)).edits == [], path.name


@pytest.mark.model
def test_a_real_trainer_trains_the_answers_and_their_stop_tokens(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    from datasets import Dataset
    from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer
    from trl import SFTConfig, SFTTrainer

    wb.fix(SMOL).save(tmp_path / "mended")
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "mended")
    config = AutoConfig.from_pretrained(tmp_path / "mended")
    config.update(
        {"hidden_size": 72, "head_dim": 8, "intermediate_size": 64, "num_hidden_layers": 1}
    )
    settings = SFTConfig(
        output_dir=str(tmp_path / "run"),
        assistant_only_loss=True,
        max_steps=1,
        use_cpu=True,
        bf16=False,
        report_to="none",
        save_strategy="no",
    )
    trainer = SFTTrainer(
        AutoModelForCausalLM.from_config(config).float(),
        settings,
        train_dataset=Dataset.from_list([{"messages": EXAMPLE["messages"]}]),
        processing_class=tokenizer,
    )
    batch = next(iter(trainer.get_train_dataloader()))
    labels = batch["labels"][0]
    assert trainer.chat_template is None  # TRL has not put a template of its own in its place.
    assert tokenizer.decode(batch["input_ids"][0]) == wb.render(EXAMPLE, SMOL).text
    assert tokenizer.decode(labels[labels != -100]) == "Brest.<|im_end|>Cork.<|im_end|>"
    assert trainer.train().training_loss > 0
