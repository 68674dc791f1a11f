"""Real servers' answers raise no false alarm, and their prompts can be kept in a snapshot."""

import json

import httpx
import pytest

import workbench as wb
from tests.support import GRANITE, calls_of, problems, tool, user
from workbench.cli import main

pytestmark = pytest.mark.peers

TOOLS = [tool("get_tide", port="string")]
REQUEST = {"messages": [user("When is high tide in Brest?")], "tools": TOOLS, "temperature": 0}


def test_llama_cpps_logprobs_and_its_stream_agree_with_its_call(llama_cpp):
    def ask(**fields):
        body = REQUEST | {"max_tokens": 60} | fields
        return httpx.post(f"{llama_cpp}/chat/completions", json=body, timeout=300).text

    whole = wb.parse(ask(logprobs=True, top_logprobs=1), tools=TOOLS)
    assert calls_of(whole.message) == [("get_tide", {"port": "Brest"})]
    assert (whole.served.raw[:11], whole.served.changes, whole.findings) == ("<tool_call>", [], [])

    streamed = wb.parse(whole.served.raw, "hermes", tools=TOOLS, served=ask(stream=True))
    assert (streamed.served.changes, streamed.findings) == ([], [])
    assert problems(wb.parse(ask(stream=True, max_tokens=16), tools=TOOLS)) == ["truncated-call"]


@pytest.mark.parametrize("server", ["llama_cpp", "vllm_render"])
def test_a_servers_snapshot_passes_and_equals_the_models(server, request, tmp_path, capsys):
    cases = tmp_path / "cases.json"
    cases.write_text(json.dumps({"messages": [user("Où est le port ?")]}))
    check = ["check", str(cases), "--snapshot", str(tmp_path / "snapshot.json")]
    from_server = [*check, "--url", request.getfixturevalue(server)]
    assert [main([*from_server, "--update"]), main(from_server), main(from_server)] == [0, 0, 0]
    assert main([*check, "--model", GRANITE]) == 0
    cases.write_text(cases.read_text().replace("}]}", '}], "add_generation_prompt": false}'))
    assert main(from_server) == 1
    assert "@ ids" in capsys.readouterr().out
