"""`workbench fix`, and the files that it writes."""

import json

import pytest

import workbench as wb
from tests.templates.repair.sources import BRANCHES, SHARED_LINE, with_calls
from workbench.cli import main

pytestmark = pytest.mark.slow

NAMED = {"default": SHARED_LINE, "tool_use": with_calls("{{ call.function.arguments | tojson }}")}
CONFIG = {
    "eos_token": "<|end|>",
    "model_max_length": 512,
    "chat_template": [{"name": name, "template": source} for name, source in NAMED.items()],
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own.jinja").write_text(BRANCHES)
    (tmp_path / "model").mkdir()
    (tmp_path / "model/tokenizer_config.json").write_text(json.dumps(CONFIG))
    (tmp_path / "model/config.json").write_text("{}")
    (tmp_path / "model/model.safetensors").write_text("weights")
    (tmp_path / "model/model.safetensors.index.json").write_text("{}")
    return tmp_path


def fix(*words):
    return main(["fix", *words, "--only", "empty-mask"])


def test_it_shows_the_diff_and_writes_nothing_unasked(folder, capsys):
    before = set(folder.rglob("*"))
    assert fix("own.jinja") == 0
    printed = capsys.readouterr().out
    assert "+        {% generation %}" in printed
    assert "not a theorem" in printed
    assert set(folder.rglob("*")) == before


def test_a_jinja_file_gets_a_serving_copy(folder, capsys):
    assert fix("own.jinja", "--output", "new.jinja", "--json", "--html", "fix.html") == 0
    result = json.loads(capsys.readouterr().out)
    assert result["written"] == ["new.jinja", "new.serving.jinja"]
    assert (folder / "new.jinja").read_text() == result["source"]
    assert "generation %}" not in (folder / "new.serving.jinja").read_text()
    assert (folder / "fix.html").exists()


def test_a_config_is_copied_with_all_its_templates(folder):
    assert fix("model/tokenizer_config.json", "--output", "new.json") == 0
    config = json.loads((folder / "new.json").read_text())
    assert {**config, "chat_template": None} == {**CONFIG, "chat_template": None}
    assert [entry["name"] for entry in config["chat_template"]] == list(NAMED)
    assert all("endgeneration" in entry["template"] for entry in config["chat_template"])


def test_a_config_takes_along_the_templates_that_lie_beside_it(folder):
    (folder / "model/tokenizer_config.json").write_text("{}")
    (folder / "model/additional_chat_templates").mkdir()
    (folder / "model/additional_chat_templates/rag.jinja").write_text(BRANCHES)
    (folder / "model/chat_template.jinja").write_text(BRANCHES)
    assert list(wb.Template.load("model/tokenizer_config.json").sources) == ["default", "rag"]


def test_a_folder_is_copied_without_its_weights(folder, capsys):
    assert fix("model", "--output", "mended") == 0
    mended = wb.Template.load("mended").sources
    assert mended == wb.Template.load("mended/tokenizer_config.json").sources
    assert [name for name, source in mended.items() if "endgeneration" in source] == list(NAMED)
    assert (folder / "mended/config.json").exists()
    assert not list((folder / "mended").glob("model.*"))
    assert fix("model", "--output", "model") == 2
    assert "is not empty" in capsys.readouterr().err


def test_a_serving_copy_does_not_overwrite_the_input(folder, capsys):
    (folder / "own.jinja").rename("new.serving.jinja")
    assert fix("new.serving.jinja", "--output", "new.jinja") == 2
    assert "would overwrite an input" in capsys.readouterr().err
    assert not (folder / "new.jinja").exists()


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["--only", "empty-mast"], "Did you mean 'empty-mask'"),
        (["--output", "new.json"], "no config file"),
        (["--output", "new"], "names a folder"),
        (["--output", "new.gguf"], "not rewritten"),
        (["--requests", "model/config.json"], "Request 1"),
    ],
)
def test_unusable_input(words, complaint, capsys):
    assert fix("own.jinja", *words) == 2
    assert complaint in capsys.readouterr().err


def test_the_exit_code_is_that_of_what_is_left(folder):
    (folder / "broken.jinja").write_text("{% if %}")
    assert fix("broken.jinja") == 1
