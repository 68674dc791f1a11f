"""Finding templates in folders, config files, GGUF files and Hub models."""

import json

import pytest

import workbench as wb
from tests.support import GRANITE, SMOL, VLM, tool, user

NAMED = [
    {"name": "default", "template": "{{ bos_token }}plain"},
    {"name": "tool_use", "template": "{{ tools | length }} tools"},
]


def texts(template):
    return [
        wb.render({"messages": [user("u")], "tools": tools}, template, adapt=False).text
        for tools in (None, [tool("f")])
    ]


def test_a_config_with_named_templates(tmp_path):
    (tmp_path / "tokenizer_config.json").write_text(
        json.dumps({"chat_template": NAMED, "bos_token": {"content": "<s>"}})
    )
    for location in (tmp_path, tmp_path / "tokenizer_config.json"):
        assert texts(wb.Template.load(location)) == ["<s>plain", "1 tools"]
    assert texts(wb.Template.load(tmp_path, name="default")) == ["<s>plain"] * 2


def test_jinja_files_come_before_the_config(tmp_path):
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"chat_template": "old"}))
    (tmp_path / "chat_template.jinja").write_text("new")
    (tmp_path / "additional_chat_templates").mkdir()
    (tmp_path / "additional_chat_templates/tool_use.jinja").write_text("tools")
    assert texts(wb.Template.load(tmp_path)) == ["new", "tools"]


def test_gguf(tmp_path):
    from gguf import GGUFWriter

    writer = GGUFWriter(tmp_path / "model.gguf", "llama")
    writer.add_token_list(["a", "<s>", "</s>"])
    writer.add_token_scores([0.0, 1.0, 2.0])
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(2)
    writer.add_chat_template(NAMED)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    template = wb.Template.load(tmp_path / "model.gguf")
    assert texts(template) == ["<s>plain", "1 tools"]
    assert template.stop_tokens == ("</s>",)
    (tmp_path / "cut.gguf").write_bytes((tmp_path / "model.gguf").read_bytes()[:-9])
    with pytest.raises(wb.WorkbenchError, match="damaged or cut"):
        wb.Template.load(tmp_path / "cut.gguf")


@pytest.mark.parametrize(
    ("content", "message"),
    [("{}", "no chat template"), ('{"chat_template": 3}', "should be text"), ("", "empty")],
)
def test_files_without_a_template(tmp_path, content, message):
    (tmp_path / "config.json").write_text(content)
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.Template.load(tmp_path / "config.json")


@pytest.mark.model
@pytest.mark.parametrize("model", [GRANITE, SMOL, VLM])
def test_hub_models_render_as_their_own_processor_does(model):
    from transformers import AutoProcessor

    expected = AutoProcessor.from_pretrained(model).apply_chat_template(
        [user("Hi")], add_generation_prompt=True, tokenize=False
    )
    assert wb.render([user("Hi")], wb.Template.load(model), adapt=False).text == expected


def test_a_processors_config_comes_before_jinja_files(tmp_path):
    (tmp_path / "processor_config.json").write_text(json.dumps({"chat_template": "in config"}))
    assert wb.Template.load(tmp_path).source == "in config"
    (tmp_path / "chat_template.jinja").write_text("in file")
    assert wb.Template.load(tmp_path).source == "in config"
