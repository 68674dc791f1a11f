"""A model that does not stop where its template ends a turn."""

import json
import re
import shutil
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download

import workbench as wb
from tests.models.folders import CHATML, adapter_folder, edit_json, model_folder, write_json
from tests.support import GRANITE, SMOL, VLM, tool, user

pytestmark = pytest.mark.model

QUESTION = {"messages": [user("What is 2 + 2? Answer briefly.")], "max_tokens": 24}
WITH_TOOLS = {**QUESTION, "tools": [tool("f")]}
CALLS = (
    "{% for c in m.tool_calls or [] %}<call>{{ c.function | tojson }}</call>{% endfor %}"
    "{{ m.content }}"
)
MARKERS = ["<|user|>", "<|assistant|>", "<|tool|>", "<call>", "</call>", "<|go|>", "<|done|>"]


def turns(ending):
    return (
        "{{ tools | tojson if tools }}{% for m in messages %}<|{{ m.role }}|>"
        + CALLS
        + ending
        + "{% endfor %}{{ '<|assistant|>' if add_generation_prompt }}"
    )


NEXT_ROLE_ENDS = turns("")
CALL_HAS_OWN_END = turns("{{ '<|go|>' if m.tool_calls else '<|done|>' }}")
LAST_TURN_DIFFERS = turns("{{ '<|done|>' if loop.last and m.role == 'assistant' else '<|go|>' }}")


def stop_findings(findings):
    return [finding for finding in findings if finding.code == "missing-stop-token"]


def traced(request, model, **options):
    return stop_findings(wb.trace(request, model, generate=False, **options).findings)


def follow_advice(finding):
    key, ids, path = re.search(r"Set (\S+) to (\[.*\]) in (.*)\.$", finding.message).groups()
    edit_json(Path(path), **{key: json.loads(ids)})


def stopping_at(folder, template, *stops):
    model_folder(folder, template, MARKERS)
    ids = wb.tokenize("".join(stops), folder).ids
    write_json(folder / "generation_config.json", {"eos_token_id": ids})
    return folder


def test_the_advice_stops_a_model_that_ran_on(tmp_path, smol):
    weights = Path(hf_hub_download(SMOL, "model.safetensors"))
    (tmp_path / weights.name).symlink_to(weights)
    for path in weights.parent.glob("*.json"):
        shutil.copyfile(path, tmp_path / path.name)
    edit_json(tmp_path / "generation_config.json", eos_token_id=0)
    edit_json(tmp_path / "tokenizer_config.json", eos_token="<|endoftext|>")
    request = {**QUESTION, "temperature": 0}

    broken = wb.trace(request, wb.Pipeline(tmp_path))
    (finding,) = stop_findings(broken.findings)
    assert "<|im_start|>" in broken.generation.text
    assert (finding.severity, finding.blame) == ("warning", "model")
    assert "<|im_end|> (id 2)" in finding.message and "ran on with" in finding.message
    (linted,) = stop_findings(wb.lint(tmp_path))
    assert linted.message.endswith(f"to [0, 2] in {tmp_path / 'generation_config.json'}.")

    follow_advice(finding)
    mended = wb.trace(request, wb.Pipeline(tmp_path))
    assert mended.generation.finish_reason == "stop"
    assert mended.generation.text == broken.generation.text.partition("<|im_end|>")[0]
    assert stop_findings([*mended.findings, *wb.lint(tmp_path)]) == []


@pytest.mark.parametrize("model", [SMOL, GRANITE, VLM])
def test_healthy_models(model):
    assert stop_findings(wb.lint(model)) == traced(WITH_TOOLS, model) == []


@pytest.mark.parametrize(
    ("template", "stops", "missing"),
    [
        (NEXT_ROLE_ENDS, ["<|user|>", "<|tool|>"], []),
        (NEXT_ROLE_ENDS, ["<|user|>"], ["<|tool|>"]),
        (NEXT_ROLE_ENDS, ["<|end|>"], ["<|user|>", "<|tool|>"]),
        (CALL_HAS_OWN_END, ["<|done|>", "<|go|>"], []),
        (CALL_HAS_OWN_END, ["<|done|>"], ["<|go|>"]),
        (CALL_HAS_OWN_END, ["<|end|>"], ["<|done|>", "<|go|>"]),
        (LAST_TURN_DIFFERS, ["<|done|>"], []),
        (LAST_TURN_DIFFERS, ["<|go|>"], ["<|done|>"]),
    ],
    ids=range(8),
)
def test_each_way_to_end_a_turn(tmp_path, template, stops, missing):
    stopping_at(tmp_path, template, *stops)
    for findings in (stop_findings(wb.lint(tmp_path)), traced(WITH_TOOLS, tmp_path)):
        assert [finding.subject for finding in findings] == missing
    if missing:
        follow_advice(findings[0])
        assert stop_findings(wb.lint(tmp_path)) == []


def test_a_request_may_have_its_own_way_to_stop(tmp_path):
    stopping_at(tmp_path, CALL_HAS_OWN_END, "<|done|>")
    go_id = wb.tokenize("<|go|>", tmp_path).ids
    assert len(traced({**WITH_TOOLS, "stop": "other"}, tmp_path)) == 1
    for fields in (
        {"tools": None},
        {"tool_choice": "none"},
        {"stop": "<|go|>"},
        {"stop_token_ids": go_id},
        {"ignore_eos": True},
    ):
        assert traced({**WITH_TOOLS, **fields}, tmp_path) == [], fields


def test_config_json_counts_only_without_a_generation_config(tmp_path):
    model_folder(tmp_path)
    assert stop_findings(wb.lint(tmp_path)) == []
    edit_json(tmp_path / "config.json", eos_token_id=5)
    (finding,) = stop_findings(wb.lint(tmp_path))
    assert finding.message.endswith(f"to [5, 256] in {tmp_path / 'config.json'}.")
    assert "transformers' generate runs on" in finding.message
    assert [found.severity for found in (finding, *traced(QUESTION, tmp_path))] == [
        "warning",
        "info",
    ]
    write_json(tmp_path / "generation_config.json", {"eos_token_id": 256})
    assert stop_findings(wb.lint(tmp_path)) == []


def test_an_adapter_whose_template_ends_turns_otherwise(tmp_path):
    base = model_folder(tmp_path / "base", CHATML, MARKERS)
    adapter = adapter_folder(tmp_path / "lora", base)
    (adapter / "chat_template.jinja").write_text(turns("<|done|>"))
    (finding,) = traced(QUESTION, adapter)
    follow_advice(finding)
    assert traced(QUESTION, adapter) == []


def test_another_template_is_not_the_models_fault_and_alone_it_has_no_stops(tmp_path):
    model_folder(tmp_path, CHATML, MARKERS)
    (finding,) = traced(QUESTION, tmp_path, template=turns("<|done|>"))
    assert finding.blame is None
    assert stop_findings(wb.lint(turns("<|done|>"))) == []


def test_a_loaded_models_own_generation_config_counts():
    from tests.generation.tiny import tiny_pipeline

    pipeline = tiny_pipeline(MARKERS)
    pipeline.set_chat_template(turns("<|done|>"))
    (finding,) = traced(QUESTION, pipeline)
    assert finding.message.endswith("to [256, 263] in the model's generation_config.")
    pipeline.model.generation_config.eos_token_id = [256, 263]
    assert traced(QUESTION, pipeline) == stop_findings(wb.lint(pipeline.template)) == []


@pytest.mark.parametrize(
    ("name", "stops"),
    [
        ("gpt-oss", ["<|return|>", "<|call|>"]),
        ("GLM-4-MoE", ["<|user|>", "<|observation|>"]),
        ("Gemma-4", ["<turn|>", "<|tool_response>"]),
        ("Llama-3.1-and-3.3", ["<|eot_id|>"]),
        ("Command-R7B", ["<|END_OF_TURN_TOKEN|>"]),
    ],
)
def test_real_templates_need_exactly_their_models_stop_tokens(tmp_path, corpus, name, stops):
    source = (corpus / f"{name}.jinja").read_text()
    markers = {*re.findall(r"<[|/]?\w+\|?>", source), *stops}
    model_folder(tmp_path, source, sorted(markers))
    write_json(tmp_path / "generation_config.json", {"eos_token_id": 0})
    edit_json(tmp_path / "tokenizer_config.json", eos_token="!", bos_token="!")
    assert [finding.subject for finding in stop_findings(wb.lint(tmp_path))] == stops
    ids = wb.tokenize("".join(stops), tmp_path).ids
    write_json(tmp_path / "generation_config.json", {"eos_token_id": ids})
    assert stop_findings(wb.lint(tmp_path)) == []
