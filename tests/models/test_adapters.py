"""An adapter's name, and which files are its own and which its base's."""

import json
import shutil

import pytest
import transformers

import workbench as wb
from tests.generation.tiny import byte_tokenizer
from tests.models.folders import adapter_folder, edit_json, model_folder, write_json
from tests.support import VLM, user
from workbench.cli import main
from workbench.generation.model_cache import load_assets

pytestmark = pytest.mark.model

CHAT = [user("High <tide>?")]


@pytest.fixture
def base(tmp_path):
    return model_folder(tmp_path / "base")


@pytest.fixture
def adapter(tmp_path, base):
    return adapter_folder(tmp_path / "lora", base)


def ids_of(model):
    return wb.trace(CHAT, model, generate=False).tokens.ids


def expected_ids(folder):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    return tokenizer.apply_chat_template(CHAT, add_generation_prompt=True)["input_ids"]


def test_a_bare_adapter_has_its_bases_files(base, adapter):
    assert ids_of(adapter) == expected_ids(base)
    assert wb.diff(CHAT, base, adapter).changes == []
    assert wb.lint(adapter) == wb.lint(base)
    assert wb.audit([{"prompt": "High?", "completion": "Six."}], adapter).clean_rows == 1
    assets = load_assets(adapter)
    assert (assets.config.model_type, assets.files.adapter.location) == ("llama", str(adapter))
    assert load_assets(base).files.adapter is None


def test_an_adapters_own_tokenizer_and_template_win(base, adapter):
    write_json(base / "special_tokens_map.json", {"eos_token": "<|start|>"})
    byte_tokenizer(["<tide>"]).save_pretrained(adapter)
    (adapter / "chat_template.jinja").unlink()
    template = "{{ messages[0].content }}{{ eos_token }}"
    edit_json(adapter / "tokenizer_config.json", chat_template=template)
    assert wb.render(CHAT, adapter).text == "High <tide>?<|end|>"
    assert ids_of(adapter) == expected_ids(adapter)


def test_an_adapter_with_only_the_tokenizers_settings(base, adapter):
    shutil.copy(base / "tokenizer_config.json", adapter)
    edit_json(adapter / "tokenizer_config.json", eos_token="<|start|>")
    assert ids_of(adapter) == expected_ids(base)
    assert wb.Pipeline(adapter, lazy=True).tokenizer.eos_token == "<|start|>"


def test_an_adapters_processor_settings_win(tmp_path):
    adapter = adapter_folder(tmp_path / "lora", VLM)
    settings = load_assets(VLM).files.json("preprocessor_config.json")
    write_json(adapter / "preprocessor_config.json", settings | {"do_image_splitting": False})
    assert settings["do_image_splitting"]
    assert not load_assets(adapter).processor.image_processor.do_image_splitting


def test_an_edit_of_the_base_is_noticed(base, adapter):
    ids_of(adapter)
    (base / "chat_template.jinja").write_text("{{ messages[0].content }}")
    assert ids_of(adapter) == expected_ids(base)


@pytest.mark.parametrize("configured", ["/gone/base", None])
def test_a_lost_base_is_named_in_any_of_three_ways(tmp_path, base, configured, capsys):
    adapter = adapter_folder(tmp_path / "c++ lora", configured)
    with pytest.raises(wb.WorkbenchError, match="Name another base with --base, base=, or BASE"):
        wb.render(CHAT, adapter)
    assert ids_of(f"{base}+{adapter}") == expected_ids(base)
    assert ids_of(wb.Pipeline(adapter, base=base, lazy=True)) == expected_ids(base)
    write_json(tmp_path / "chat.json", CHAT)
    flags = ["--model", str(adapter), "--base", str(base), "--json"]
    assert main(["tokens", str(tmp_path / "chat.json"), *flags]) == 0
    assert json.loads(capsys.readouterr().out)["ids"] == expected_ids(base)


def test_an_existing_path_wins(tmp_path, base, adapter, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("base+lora", "base@v1"):
        model_folder(tmp_path / name, "{{ messages[0].content }}")
        assert wb.render(CHAT, name).text == "High <tide>?"


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("{base}+{base}", "so it is no adapter"),
        ("{adapter}+{adapter}", "It is an adapter too"),
        ("/gone+{adapter}", "'/gone' is neither a folder"),
        ("{base}@v1", "is a folder, which has no revisions"),
    ],
)
def test_bad_names(base, adapter, name, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.render(CHAT, name.format(base=base, adapter=adapter))


def test_no_output_replaces_a_file_of_the_base(tmp_path, base, adapter, capsys):
    assert main(["lint", str(adapter), "--html", str(base / "config.json")]) == 2
    assert "would overwrite an input" in capsys.readouterr().err
