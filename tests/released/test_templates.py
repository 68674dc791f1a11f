"""The released functions of the template and token stages, with each of their arguments."""

import json

import pytest

import workbench as wb
from tests.released import samples
from tests.released.samples import CHAT, EXAMPLE, QUESTION, QUESTION_PROMPT, SHOUTING, TEMPLATE
from tests.support import codes, only, text, user

WITH_BOS = "{{ bos_token }}{{ messages[0].content }}{{ eos_token }}"


def test_a_prompt_says_where_each_character_came_from():
    prompt = wb.render(request=QUESTION, template=TEMPLATE)
    assert prompt.text == QUESTION_PROMPT
    span = prompt.span_at(offset=prompt.text.index("Tide?"))
    assert prompt.text[span.start : span.end] == "Tide?"
    assert span.path == "messages[0].content"
    assert span.line == 5
    assert span.message == 0
    assert prompt.roles == ["user"]
    assert prompt.template_source == TEMPLATE
    assert 2 not in prompt.lines_run
    with pytest.raises(IndexError):
        prompt.span_at(len(prompt.text))


def test_a_request_is_adapted_unless_told_otherwise():
    messages = [user([text("Tide?")])]
    assert wb.render(messages, TEMPLATE).text == QUESTION_PROMPT
    assert "{'type': 'text'" in wb.render(messages, TEMPLATE, adapt=False).text


def test_the_template_options_of_a_request():
    continued = wb.render({"messages": CHAT[:2], "continue_final_message": True}, TEMPLATE)
    assert continued.text.endswith("Six.")
    assert continued.continued
    request = {
        "messages": QUESTION,
        "chat_template_kwargs": {"sea": "Baltic"},
        "documents": [{"text": "Low."}],
        "reasoning_effort": "high",
        "add_special_tokens": True,
    }
    prompt = wb.render(request, "{{ sea }} {{ documents[0].text }} {{ reasoning_effort }}")
    assert prompt.text == "Baltic Low. high"
    assert prompt.add_special_tokens


def test_a_template_from_text():
    template = wb.Template(
        source=WITH_BOS, name="mine", special_tokens={"bos_token": "<s>"}, stop_tokens=["<stop>"]
    )
    assert template.name == "mine"
    assert template.source == WITH_BOS
    assert template.sources == {"default": WITH_BOS}
    completed = template.with_tokens(special_tokens={"eos_token": "</s>"}, stop_tokens=["</s>"])
    assert wb.render(QUESTION, completed).text == "<s>Tide?</s>"
    assert completed.stop_tokens == ("<stop>", "</s>")


def test_named_templates_from_a_file(tmp_path):
    named = [{"name": "default", "template": TEMPLATE}, {"name": "tool_use", "template": SHOUTING}]
    path = tmp_path / "tokenizer_config.json"
    path.write_text(json.dumps({"chat_template": named}))
    assert "Tide?" in wb.render(QUESTION, wb.Template.load(location=path)).text
    assert "TIDE?" in wb.render(samples.REQUEST, path).text
    assert wb.Template.load(path, name="tool_use").source == SHOUTING


def test_capabilities():
    capabilities = wb.Template(TEMPLATE).capabilities
    assert capabilities.tools
    assert capabilities.parallel_calls
    assert capabilities.arguments == ["object"]
    assert capabilities.content["user"] == ["string"]
    assert not capabilities.images
    assert wb.Template(samples.VISION_TEMPLATE).capabilities.images


def test_a_lint_finding_has_a_request_that_reproduces_it():
    source = "{% for turn in messages %}{{ turn.content }}{% endfor %}"
    findings = wb.lint(template=source)
    assert isinstance(findings, list)
    assert "dropped-tools" in findings._repr_html_()
    request = only(findings, "dropped-tools").request
    assert "dropped-tools" in codes(wb.render(request, source, adapt=False))


def test_a_finding_made_by_a_script():
    finding = wb.Finding(
        code="empty-mask",
        severity="warning",
        message="Nothing is trained.",
        stage="tokens",
        line=3,
        path="messages[0]",
        offset=5,
        token=4,
        request={"messages": QUESTION},
    )
    assert finding.location == "line 3, messages[0], token 4, character 5"
    assert "Nothing is trained." in str(finding)
    assert wb.Finding.from_dict(data=finding.to_dict()) == finding


def test_an_error_has_a_code_and_a_place():
    error = wb.WorkbenchError(message="No.", path="model", line=2)
    assert str(error) == "No."
    finding = wb.Finding.from_error(error=error, stage="request")
    assert finding.code == error.code == "unusable-input"
    assert finding.path == error.path == "model"
    assert finding.line == error.line == 2
    with pytest.raises(wb.WorkbenchError) as raised:
        wb.render(QUESTION, "a\n{{ 1 / 0 }}")
    assert raised.value.line == 2


def test_a_record_shows_itself(tmp_path):
    prompt = wb.render([user("Lighthouse")], TEMPLATE)
    page = prompt.to_html(path=tmp_path / "prompt.html")
    assert (tmp_path / "prompt.html").read_text("utf-8") == page
    assert "Lighthouse" in page
    assert "Lighthouse" in prompt._repr_html_()
    assert prompt.to_json(indent=2).startswith('{\n  "')


def test_a_diff_of_two_templates():
    result = wb.diff(source=QUESTION, left=TEMPLATE, right=SHOUTING)
    (change,) = result.changes
    assert result.left.pieces[slice(*change.left)] == ["Tide"]
    assert result.right.pieces[slice(*change.right)] == ["TIDE"]
    assert result.left.ids is None
    assert not result.same_text
    raw = wb.diff([user([text("Tide?")])], TEMPLATE, TEMPLATE, adapt=False)
    assert "{'type': 'text'" in raw.left.text


@pytest.mark.model
def test_a_diff_by_token(model):
    result = wb.diff(QUESTION, TEMPLATE, SHOUTING, model=model, trust_remote_code=True)
    assert result.left.ids == samples.text_tokenizer().encode(QUESTION_PROMPT)
    assert wb.diff("Tide?", model, model).changes == []


@pytest.mark.model
def test_a_template_from_a_model(model):
    assert wb.Template.load(model).source == TEMPLATE
    assert wb.Template.from_tokenizer(tokenizer=samples.text_tokenizer()).source == TEMPLATE
    assert wb.Template(WITH_BOS).on_model(model=model).special_tokens["eos_token"] == "<|end|>"


@pytest.mark.model
def test_tokens_and_their_mask(model):
    prompt = wb.render(EXAMPLE, model)
    tokens = wb.tokenize(source=prompt, tokenizer=model, trust_remote_code=True)
    assert tokens.ids == samples.text_tokenizer().encode(prompt.text)
    assert len(tokens) == 13
    assert "".join(tokens.pieces) == prompt.text
    assert tokens.token_bytes(index=0) == b"<|user|>"
    assert tokens.counts == {"messages[0]": 7, "messages[1]": 6}
    assert tokens.assistant_mask == [0] * 8 + [1] * 5
    assert tokens.mask_method == "inferred"
    assert tokens.context_length == 1024
    assert tokens.compare_mask(mask=tokens.assistant_mask) == []
    assert "mask-mismatch" in codes(tokens.compare_mask([1] * 13))


@pytest.mark.model
def test_text_and_ids_are_tokenized_too():
    tokenizer = samples.text_tokenizer()
    tokenizer.bos_token = "<|system|>"
    tokenizer.add_bos_token = True
    plain = wb.tokenize("Tide?", tokenizer, add_special_tokens=False)
    assert wb.tokenize(plain.ids, tokenizer).text == "Tide?"
    with_bos = wb.tokenize("Tide?", tokenizer, add_special_tokens=True)
    assert with_bos.ids == [tokenizer.bos_token_id, *plain.ids]


@pytest.mark.model
def test_a_typed_control_token_can_be_sanitized(model):
    prompt = wb.render([user("<|end|>")], model)
    assert wb.tokenize(prompt, model).pieces.count("<|end|>") == 2
    assert wb.tokenize(prompt, model, sanitize_control_tokens=True).pieces.count("<|end|>") == 1


@pytest.mark.model
def test_a_prefix_that_holds_and_one_that_breaks(model):
    assert wb.compare_prefix(request=CHAT, model=model).first_difference is None
    broken = wb.compare_prefix(
        CHAT, model, previous=QUESTION, completion="Six.", template=SHOUTING, block_size=4
    )
    assert broken.first_difference == 9
    assert broken.before[0] == "i"
    assert broken.after[0] == "I"
    assert broken.block_size == 4
    assert broken.line == 5
