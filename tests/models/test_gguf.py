"""A GGUF file as the model."""

import json

import pytest
from gguf import GGUFWriter, TokenType

import workbench as wb
from tests.support import GRANITE, SMOL, assistant, user
from workbench.cli import main
from workbench.generation.model_cache import load_assets

pytestmark = pytest.mark.model

TEXT = "High tide's at  1234567, on the 3rd.\n\n  Été 潮 🌊 <tool_call>"
CHAT = [user(TEXT), assistant("Yes."), user("When?")]


def finish(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()


def header_of(model, path, rule, *, eos=None, control_tokens=(), shards=0):
    """A GGUF file with a byte-level model's tokenizer and template, and no tensors."""
    assets = load_assets(model)
    tokenizer = assets.files.json("tokenizer.json")
    types = dict.fromkeys(tokenizer["model"]["vocab"], TokenType.NORMAL)
    for token in tokenizer["added_tokens"]:
        types[token["content"]] = TokenType.CONTROL if token["special"] else TokenType.USER_DEFINED
    types |= dict.fromkeys(control_tokens, TokenType.CONTROL)
    merges = tokenizer["model"]["merges"]
    writer = GGUFWriter(path, "harbor")
    writer.add_context_length(4096)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(rule)
    writer.add_token_list(list(types))
    writer.add_token_types(list(types.values()))
    writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in merges])
    writer.add_eos_token_id(min(assets.vocabulary.eos_ids) if eos is None else eos)
    writer.add_chat_template(assets.template().source)
    writer.add_uint16("split.count", shards)
    finish(writer)
    return path


@pytest.fixture(scope="module")
def smol_gguf(tmp_path_factory):
    path = tmp_path_factory.mktemp("gguf") / "smol-00001-of-00002.gguf"
    return header_of(SMOL, path, "smollm", control_tokens=["<｜User｜>"], shards=2)


def test_ids_are_those_of_the_original_tokenizer(smol_gguf, tmp_path):
    from tokenizers import Tokenizer

    granite_gguf = header_of(GRANITE, tmp_path / "granite.gguf", "dbrx")
    for path, model in ((smol_gguf, SMOL), (granite_gguf, GRANITE)):
        original = Tokenizer.from_file(str(load_assets(model).files.find("tokenizer.json")))
        trace = wb.trace(CHAT, path, generate=False)
        assert trace.prompt.text == wb.render(CHAT, model).text
        assert trace.tokens.ids == original.encode(trace.prompt.text).ids
        assert trace.tokens.context_length == 4096


def test_a_control_token_that_is_not_ascii_stays_whole(smol_gguf):
    assert wb.tokenize("a<｜User｜>", smol_gguf).pieces == ["a", "<｜User｜>"]


def test_diff_audit_and_a_pipeline_take_its_own_tokenizer(smol_gguf):
    assert (
        wb.diff(CHAT, smol_gguf, GRANITE).left.ids
        == wb.trace(CHAT, smol_gguf, generate=False).tokens.ids
    )
    assert wb.audit([{"prompt": "High?", "completion": "Six."}], smol_gguf).clean_rows == 1
    tokenizer = wb.Pipeline(smol_gguf, lazy=True).tokenizer
    ids = tokenizer.apply_chat_template(CHAT, add_generation_prompt=True)["input_ids"]
    assert ids == wb.tokenize(wb.render(CHAT, smol_gguf), smol_gguf).ids


def test_sentencepiece_merges_by_score_and_adds_its_bos_and_spaces(tmp_path):
    scores = {"<unk>": 0, "<s>": 0, "</s>": 0, "<0x21>": 0, "bc": -1, "ab": -2, "▁a": -3}
    scores |= dict.fromkeys("▁abc", -9)
    kinds = [TokenType.UNKNOWN, TokenType.CONTROL, TokenType.CONTROL, TokenType.BYTE]
    writer = GGUFWriter(tmp_path / "model.gguf", "llama")
    writer.add_tokenizer_model("llama")
    writer.add_token_list(list(scores))
    writer.add_token_scores(list(map(float, scores.values())))
    writer.add_token_types(kinds + [TokenType.NORMAL] * 7)
    writer.add_bos_token_id(1)
    finish(writer)
    tokens = wb.tokenize("abc!</s>ab", tmp_path / "model.gguf", add_special_tokens=True)
    assert tokens.pieces == ["<s>", " a", "bc", "!", "</s>", " ", "ab"]


def test_an_unknown_rule_and_a_wrong_eos_are_findings(tmp_path):
    path = header_of(SMOL, tmp_path / "model.gguf", "tides-2", eos=0)
    findings = {found.code: found for found in wb.trace(CHAT, path, generate=False).findings}
    assert "'tides-2'" in findings["approximate-tokenizer"].message
    stop = findings["missing-stop-token"]
    assert stop.message.endswith(f"Set tokenizer.ggml.eos_token_id to 2 in {path}.")
    assert stop.message in [finding.message for finding in wb.lint(path)]


def test_a_later_shard_leads_to_the_first(smol_gguf, tmp_path):
    for folder in (smol_gguf.parent, tmp_path):
        writer = GGUFWriter(folder / "smol-00002-of-00002.gguf", "harbor")
        writer.add_uint16("split.no", 1)
        finish(writer)
    later = smol_gguf.with_name("smol-00002-of-00002.gguf")
    assert wb.diff(CHAT, later, smol_gguf).changes == []
    with pytest.raises(wb.WorkbenchError, match=r"later shard.*Give smol-00001-of-00002\.gguf"):
        wb.Template.load(tmp_path / later.name)


def test_what_cannot_generate_says_why(smol_gguf, tmp_path):
    assert "split into shards" in wb.trace(CHAT, smol_gguf).failure.message
    path = header_of(SMOL, tmp_path / "model.gguf", "smollm")
    message = wb.trace(CHAT, path).failure.message
    assert "architecture harbor is not supported" in message and "--no-generate" in message


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("gone.gguf", "There is no file gone.gguf"),
        ("page.gguf", "so it is no GGUF file"),
        ("chat.json", "a model in one file must be GGUF"),
        (".", "has GGUF files, and no tokenizer_config.json. Give one of them"),
    ],
)
def test_bad_files(tmp_path, monkeypatch, capsys, name, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "page.gguf").write_text("<html>")
    (tmp_path / "chat.json").write_text(json.dumps(CHAT))
    assert main(["tokens", "chat.json", "--model", name]) == 2
    assert message in capsys.readouterr().err
