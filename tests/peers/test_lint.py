"""Lint beside real servers: llama.cpp's Jinja, and what each server converts first."""

import json

import httpx
import pytest

import workbench as wb
from tests.peers.servers import SMOL_GGUF, llama_server
from tests.support import GRANITE, codes, only
from tests.templates.samples import CHATML
from workbench.cli import main
from workbench.templates.conversations import conversations
from workbench.templates.portability.conversions import as_vllm_converts

pytestmark = pytest.mark.peers

# llama.cpp prints none as nothing, and its strings have no `zfill`.
PLANTED = """\
{%- for m in messages %}<|im_start|>{{ m.role }}
{% generation %}{{ m.content }}{% endgeneration %}
{%- if loop.index == 2 and m.role == 'user' %}{{ none }}{% endif %}
{%- if '</think>' in m.content %}{{ m.content.zfill(3) }}{% endif %}<|im_end|>
{% endfor %}{{ '<|im_start|>assistant\\n' if add_generation_prompt }}
"""
# Each shows all that it is given. They differ in what vLLM takes for a loop over content.
SHOWS_ALL = (
    "{% for m in MESSAGES %}{{ m.role }} {{ m.content | tojson }}"
    "{% for c in m.tool_calls %}{{ c.function.name }}{{ c.function.arguments | tojson }}{% endfor %}"
    "LOOP{% endfor %}"
)
MACRO = "{% macro text(x) %}{% for p in x %}{% endfor %}{% endmacro %}"
VARIANTS = {
    "no loop": ("", "messages", "{# 'developer' #}"),
    "a loop": ("{% set rest = messages[0:] %}", "rest", "{% for p in m['content'] %}{% endfor %}"),
    "a macro": (MACRO, "messages", "{{ text(m.content) }}"),
    "a loop that it misses": ("", "messages", "{% for p in (m.content or []) %}{% endfor %}"),
}


def test_the_lines_that_fail_and_differ_in_llama_cpp_are_named(tmp_path, capsys):
    path = tmp_path / "planted.jinja"
    path.write_text(PLANTED)
    with llama_server("--chat-template-file", path, "--no-warmup", gguf=SMOL_GGUF) as url:
        findings = wb.lint(path, url=url)
        exit_code = main(["lint", "--url", url, "--strict"])
    on_server = [each for each in findings if each.message.endswith("in llama.cpp.")]
    assert only(on_server, "engine-differs").line == 3
    assert only(on_server, "engine-error").line == 4
    assert (findings.engines[-1].status, findings.engines[-1].line) == ("fails", 4)
    assert [row.llama_cpp for row in findings.shapes if row.shape == "system message"] == [
        "differs"
    ]
    assert exit_code == 1
    assert "llama.cpp fails at line 4" in capsys.readouterr().out


def test_llama_cpp_renders_granite_as_lint_says_that_it_does(llama_cpp):
    findings = wb.lint(GRANITE, url=llama_cpp)
    assert findings.engines[-1].status == "same"
    assert "unchecked-engine" not in codes(findings)


def test_a_template_that_the_server_does_not_run_is_not_checked(llama_cpp):
    findings = wb.lint(CHATML, url=llama_cpp)
    assert findings.engines[-1].status == "not checked"
    assert "--chat-template-file" in only(findings, "unchecked-engine").message


def test_another_engine_is_refused(vllm_render):
    with pytest.raises(wb.WorkbenchError, match="runs vllm"):
        wb.lint(CHATML, url=vllm_render)


@pytest.mark.parametrize("name", VARIANTS)
def test_vllm_converts_each_conversation_as_lint_says(vllm_render, name):
    preamble, messages, loop = VARIANTS[name]
    source = preamble + SHOWS_ALL.replace("MESSAGES", messages).replace("LOOP", loop)
    program = wb.Template(source).program(tools=False)
    served = [each for each in conversations(program, with_tools=True) if each.kind != "unserved"]
    assert len(served) > 12
    for conversation in served:
        body = {**conversation.request, "model": GRANITE, "chat_template": source}
        answer = httpx.post(f"{vllm_render}/chat/completions/render", json=with_json_text(body))
        converted = as_vllm_converts(conversation.request, program)
        expected = wb.tokenize(wb.render(converted, source, adapt=False), GRANITE)
        assert answer.json()["token_ids"] == expected.ids, conversation.title


def with_json_text(body):
    """The request with each call's arguments as OpenAI's clients send them."""
    copy = json.loads(json.dumps(body))
    for message in copy["messages"]:
        for call in message.get("tool_calls", ()):
            if not isinstance(call["function"]["arguments"], str):
                call["function"]["arguments"] = json.dumps(call["function"]["arguments"])
    return copy
