"""Folders with tekken.json, with and without mistral-common. Plain transformers is the oracle."""

import base64
import json
import subprocess
import sys

import pytest
import torch
import transformers

import workbench as wb
from tests.generation.tiny import SIZES
from tests.models.folders import write_json
from tests.support import assistant, user

pytestmark = pytest.mark.model

TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}{% if m.role == 'assistant' %}{{ m.content }}"
    "{{ eos_token }}{% else %}[INST] {{ m.content }}[/INST]{% endif %}{% endfor %}"
)
CHAT = [user("High tide? 🌊"), assistant("At six."), user("Is [INST] a token?")]
TOOLS = [{"type": "function", "function": {"name": "get_tide", "parameters": {"type": "object"}}}]
CALL = {
    "id": "a1b2c3d4e",
    "type": "function",
    "function": {"name": "get_tide", "arguments": '{"port": "Brest"}'},
}
TOOL_CHAT = [
    {"role": "system", "content": "Be brief."},
    user("High tide?"),
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "a1b2c3d4e", "content": "06:45"},
]
CONTROL_TOKENS = [
    *("<unk>", "<s>", "</s>", "[INST]", "[/INST]", "[AVAILABLE_TOOLS]", "[/AVAILABLE_TOOLS]"),
    *("[TOOL_RESULTS]", "[/TOOL_RESULTS]", "[TOOL_CALLS]", "[IMG]", "<pad>", "[IMG_BREAK]"),
    *("[IMG_END]", "[PREFIX]", "[MIDDLE]", "[SUFFIX]", "[SYSTEM_PROMPT]", "[/SYSTEM_PROMPT]"),
    *("[TOOL_CONTENT]", "[ARGS]", "[CALL_ID]"),
]
SIZE = 300


def tekken_folder(folder, version="v13"):
    pieces = [*(bytes([byte]) for byte in range(256)), b"ti", b"de", b"tide", b" tide"]
    tekken = {
        "config": {
            "pattern": r" ?\p{L}+|\p{N}|[^\s\p{L}\p{N}]+|\s+",
            "num_vocab_tokens": len(pieces),
            "default_vocab_size": SIZE,
            "default_num_special_tokens": SIZE - len(pieces),
            "version": version,
        },
        "vocab": [
            {"rank": rank, "token_bytes": base64.b64encode(piece).decode(), "token_str": None}
            for rank, piece in enumerate(pieces)
        ],
        "special_tokens": [
            {"rank": rank, "token_str": text, "is_control": True}
            for rank, text in enumerate(CONTROL_TOKENS)
        ],
    }
    write_json(folder / "tekken.json", tekken)
    return folder


@pytest.fixture
def beside_jinja(tmp_path):
    """A whole model with tekken.json, tokenizer.json and a template."""
    from transformers.integrations.mistral.tokenizer import convert_tekken_tokenizer

    tekken = tekken_folder(tmp_path) / "tekken.json"
    convert_tekken_tokenizer(str(tekken), chat_template=TEMPLATE).save_pretrained(tmp_path)
    torch.manual_seed(0)
    config = transformers.MistralConfig(**SIZES, vocab_size=SIZE, initializer_range=0.2)
    transformers.MistralForCausalLM(config).save_pretrained(tmp_path)
    return tmp_path


def assert_runs_as_in_transformers(folder):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    inputs = tokenizer.apply_chat_template(CHAT, add_generation_prompt=True, return_tensors="pt")
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    output = model.generate(**inputs, max_new_tokens=4, do_sample=False)[0].tolist()
    request = {"messages": CHAT, "max_tokens": 4, "temperature": 0}
    for given in (wb.Pipeline(model, "cpu", tokenizer=tokenizer), folder):
        trace = wb.trace(request, given)
        assert trace.tokens.ids + trace.generation.token_ids == output
    assert wb.audit([{"messages": CHAT[:2]}], folder).clean_rows == 1
    return trace


def test_without_the_package_the_template_counts(beside_jinja):
    trace = assert_runs_as_in_transformers(beside_jinja)
    assert "tokenizer-code" not in [finding.code for finding in trace.findings]


def test_without_the_package_tekken_alone_says_what_to_install(tmp_path):
    tekken_folder(tmp_path)
    with pytest.raises(wb.WorkbenchError, match=r"pip install 'transformers\[mistral-common\]'"):
        wb.trace(CHAT, tmp_path, generate=False)
    assert wb.tokenize("[INST] tide", tmp_path).pieces == ["[INST]", " tide"]


@pytest.mark.mistral
def test_with_the_package_its_prompt_counts(beside_jinja):
    trace = assert_runs_as_in_transformers(beside_jinja)
    (finding,) = [finding for finding in trace.findings if finding.stage == "template"]
    assert finding.code == "tokenizer-code" and "template alone gives ' High" in finding.message
    assert trace.prompt.span_at(trace.prompt.text.index("a token")).path == "messages[2].content"
    assert trace.tokens.pieces.count("[INST]") == 2  # The one that was typed stays text.


@pytest.mark.mistral
@pytest.mark.parametrize("version", ["v3", "v7", "v11", "v13"])
def test_with_the_package_tekken_alone_is_a_model(tmp_path, version):
    folder = tekken_folder(tmp_path, version)
    oracle = transformers.MistralCommonBackend.from_pretrained(folder)
    trace = wb.trace({"messages": TOOL_CHAT, "tools": TOOLS}, folder, generate=False)
    assert trace.tokens.ids == oracle.apply_chat_template(TOOL_CHAT, tools=TOOLS)["input_ids"]
    assert trace.prompt.span_at(trace.prompt.text.index("06:45")).path == "messages[3].content"
    assert [finding for finding in trace.findings if finding.severity != "info"] == []
    ((start, end),) = trace.prompt.assistant_spans
    assert trace.prompt.text[start:end].startswith("[TOOL_CALLS]")
    assert trace.prompt.text[start:end].endswith("</s>")
    assert (
        wb.tokenize(wb.render(CHAT, oracle), oracle).ids
        == (oracle.apply_chat_template(CHAT)["input_ids"])
    )


@pytest.mark.mistral
def test_with_the_package_media_are_not_fetched_and_another_template_is_taken(tmp_path):
    folder = tekken_folder(tmp_path)
    image = {"type": "image_url", "image_url": {"url": "file:///absent.png"}}
    template = wb.Template.load(folder)
    template.sources = {"default": "{{ messages[0].content | length }}"}
    findings = wb.render([{"role": "user", "content": [image]}], template).findings
    assert any("was not run" in finding.message for finding in findings)
    prompt = wb.trace(CHAT, folder, template=TEMPLATE, generate=False).prompt
    assert prompt.text.startswith("<s>[INST] High")


@pytest.mark.mistral
def test_with_the_package_an_audit_runs_in_processes(tmp_path):
    folder = tekken_folder(tmp_path)
    (tmp_path / "rows.jsonl").write_text(f"{json.dumps({'messages': CHAT[:2]})}\n" * 2001)
    command = ["audit", tmp_path / "rows.jsonl", "--model", folder, "--workers", "2", "--json"]
    output = subprocess.check_output([sys.executable, "-m", "workbench", *command])
    counts = {cause["code"]: cause["count"] for cause in json.loads(output)["findings"]}
    assert counts == {"duplicate-row": 2000, "tokenizer-code": 2001}
