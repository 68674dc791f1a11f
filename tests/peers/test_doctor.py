"""The doctor on real servers: healthy ones, and ones with a planted fault."""

import json
import subprocess

import httpx
import pytest

import workbench as wb
from tests.peers.servers import SMOL_GGUF, llama_server
from tests.probing.deployment import CHATML, granite, statuses
from tests.remote.stand_ins import answering, forward
from tests.support import GRANITE, SMOL, codes, only
from workbench.probing.catalogue import PROBES

pytestmark = pytest.mark.peers

ADD_BOS = "tokenizer.ggml.add_bos_token=bool:"


def template_flags(folder, source):
    file = folder / "template.jinja"
    file.write_text(source)
    return ["--chat-template-file", file]


def own_template():
    return granite().template().sources["default"]


def shortening_relay(upstream, most_chars):
    """A gateway that keeps only the end of each message."""

    def answer(path, body):
        for message in (body or {}).get("messages", []):
            message["content"] = message["content"][-most_chars:]
        return forward(upstream, path, body)

    return answering(answer)


def test_a_healthy_llama_cpp_fails_no_probe(llama_cpp):
    # A long prompt takes a third of the time, so the smaller model below gets that probe.
    chosen = [probe.name for probe in PROBES if probe.name != "long-prompt"]
    checkup = wb.doctor(llama_cpp, GRANITE, only=chosen)
    assert checkup.engine == "llama.cpp"
    assert codes(checkup, "error") == checkup.changes == []
    not_passed = {name for name, status in statuses(checkup).items() if status != "passed"}
    needs_reasoning = {"stream-reasoning", "reasoning-separated", "thinking-switch"}
    unenforced = {"tool-choice-named", "json-object"}
    # What a small model writes depends on what the server has cached, and may be all ASCII.
    assert statuses(checkup)["stream-non-ascii"] != "failed"
    assert not_passed <= {*needs_reasoning, *unenforced, "tool-choice-required", "stream-non-ascii"}

    (call,) = [check for check in checkup.checks if check.name == "call"]
    assert call.raw_output.startswith("<tool_call>")
    answer = json.loads(subprocess.check_output(call.curl, shell=True))
    assert answer["choices"][0]["message"]["tool_calls"][0]["function"]["name"] == "get_weather"


def test_the_advice_for_json_object_works(llama_cpp):
    checkup = wb.doctor(llama_cpp, only="json-object")
    assert '"schema": {"type": "object"}' in only(checkup, "ignored-field").message
    request = checkup.checks[0].request | {"max_tokens": 2}
    request["response_format"]["schema"] = {"type": "object"}
    answer = httpx.post(f"{llama_cpp}/chat/completions", json=request, timeout=120).json()
    assert answer["choices"][0]["message"]["content"].lstrip("`json\n").startswith("{")


def test_another_models_template(tmp_path):
    with llama_server(*template_flags(tmp_path, CHATML)) as url:
        compared = wb.doctor(url, GRANITE, only="prompt-user")
        alone = wb.doctor(url, only="prompt-markers")
    assert codes(compared, "error") == codes(alone, "error") == ["other-template"]
    assert "--chat-template-file" in compared.changes[0]


def test_a_doubled_bos_and_its_advice(tmp_path):
    # llama.cpp takes one BOS off the template's text if it adds one itself.
    doubling = template_flags(tmp_path, "{{ bos_token * 2 }}" + own_template())
    with llama_server(*doubling, "--override-kv", f"{ADD_BOS}true") as url:
        checkups = [wb.doctor(url, model, only="prompt-bos") for model in (GRANITE, None)]
    assert [codes(checkup, "error") for checkup in checkups] == [["double-bos"]] * 2
    assert f"{ADD_BOS}false" in checkups[0].changes[0]
    own = template_flags(tmp_path, own_template())
    with llama_server(*own, "--override-kv", f"{ADD_BOS}false") as url:
        assert wb.doctor(url, GRANITE, only="prompt-bos").summary.startswith("1 passed")


@pytest.mark.parametrize(
    ("flag", "probe", "code"),
    [
        ("--skip-chat-parsing", "call-without-arguments", "marker-leak"),
        ("--ignore-eos", "stop-token", "missing-stop-token"),
        ("--no-cache-prompt", "prefix-cache", "no-prefix-cache"),
    ],
)
def test_the_advice_names_the_flag_that_is_at_fault(flag, probe, code):
    with llama_server(flag) as url:
        checkup = wb.doctor(url, only=probe)
    assert statuses(checkup) == {probe: "failed"}
    assert codes(checkup, "error") == [code]
    assert only(checkup, code).blame == "server"
    (change,) = checkup.changes
    assert flag in change


def test_a_prompt_that_a_gateway_cuts(llama_cpp):
    with shortening_relay(llama_cpp, 600) as url:
        checkup = wb.doctor(url, only="long-prompt")
    assert codes(checkup, "error") == ["truncated-prompt"]
    assert "gateway" in checkup.changes[0]


def test_a_weak_model_is_no_fault_of_its_server():
    with llama_server("--ctx-size", "1024", gguf=SMOL_GGUF) as url:
        checkup = wb.doctor(url, SMOL, only="prompt-user,stop-token,call,json-schema,long-prompt")
    assert checkup.summary == "4 passed, 0 failed, 1 skipped"


def test_vllms_prompts_are_the_references(vllm_render):
    checkup = wb.doctor(vllm_render, GRANITE, only="prompt")
    assert checkup.engine == "vllm"
    assert set(statuses(checkup).values()) == {"passed"}


def test_transformers_serve_leaves_granites_calls_in_content(transformers_serve):
    checkup = wb.doctor(transformers_serve, served_name=GRANITE, only="call-without-arguments")
    assert "tool parser is off" in only(checkup, "marker-leak").message
