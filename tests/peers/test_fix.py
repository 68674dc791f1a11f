"""Real llama.cpp serves a mended template, with the prompts that it gave before."""

import json
import shlex

import httpx
import pytest

from tests.peers.servers import GRANITE_GGUF, llama_server
from tests.support import assistant, call, text, tool, user
from workbench.cli import main

pytestmark = pytest.mark.peers

TOOLS = [tool("get_tide", port="string")]
CALLED = [
    user("When is high tide in Brest?"),
    assistant(None, tool_calls=[call("get_tide", '{"port":"Brest"}')]),
    {"role": "tool", "tool_call_id": "a1b2c3d4e", "content": "At six."},
]
REQUESTS = [
    {"messages": [user("Name a harbour.")]},
    {"messages": [user([text("Marée,"), text("潮")]), assistant("Oui."), user("Encore.")]},
    {"messages": [{"role": "developer", "content": "Be brief."}, user("Hi")]},
    {"messages": CALLED, "tools": TOOLS},
    {"messages": [*CALLED, assistant("At six."), user("Thanks.")], "tools": TOOLS},
]


def prompts(url):
    route = url.removesuffix("/v1") + "/apply-template"
    return [httpx.post(route, json=request, timeout=60).json()["prompt"] for request in REQUESTS]


def test_llama_cpp_serves_a_mended_granite(llama_cpp, tmp_path, capsys):
    output = tmp_path / "granite.jinja"
    assert main(["fix", str(GRANITE_GGUF), "--output", str(output), "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert {"generation-tags", "developer-role"} <= {fixed["mend"] for fixed in result["fixed"]}
    flags = shlex.split(result["server_command"])[-2:]
    with llama_server(*flags, "--ctx-size", "2048") as url:
        props = httpx.get(url.removesuffix("/v1") + "/props").json()
        assert "endgeneration" in props["chat_template"]
        assert prompts(url) == prompts(llama_cpp)
        request = {"messages": CALLED[:1], "tools": TOOLS, "temperature": 0, "max_tokens": 40}
        answer = httpx.post(f"{url}/chat/completions", json=request, timeout=300).json()
    (made,) = answer["choices"][0]["message"]["tool_calls"]
    assert made["function"]["name"] == "get_tide"
