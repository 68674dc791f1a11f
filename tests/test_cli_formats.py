"""`workbench format`, and the ways in which `workbench parse` gets its format."""

import json

import pytest

from tests.parsing.test_find_format import NAME, RUN, THINK, template
from tests.support import GRANITE, tool

OUTPUT = 'So.<run>tide {"days": 2}</run>'


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(**texts):
        for name, text in texts.items():
            (tmp_path / name.replace("_", ".")).write_text(text)

    write(new_jinja=template(RUN), out_txt=OUTPUT)
    return write


def names(outcome):
    return [call["function"]["name"] for call in outcome.json["message"]["tool_calls"]]


def test_the_written_file_the_template_and_a_saved_parse_all_give_the_format(run, files):
    shown = run("format", "new.jinja", "--toml", "new.toml")
    assert shown.code == 0
    assert "<run>get_tide" in shown.out
    assert "never written by the template: reasoning" in shown.out
    assert names(run("parse", "out.txt", "--format", "new.toml", "--json")) == ["tide"]
    parsed = run("parse", "out.txt", "--template", "new.jinja", "--json")
    assert names(parsed) == ["tide"]
    files(saved_json=parsed.out)
    replayed = run("parse", "saved.json", "--json")
    assert names(replayed) == ["tide"]
    assert len(replayed.json["steps"]) == len(parsed.json["steps"])
    assert run("parse", "saved.json", "--check").code == 0


def test_a_saved_parse_is_replayed_with_its_tools(run, files):
    call = "<tool_call><function=tide><parameter=port>12</parameter></function></tool_call>"
    files(call_txt=call, tools_json=json.dumps([tool("tide", port="string")]))
    parsed = run("parse", "call.txt", "--format", "qwen3_coder", "--tools", "tools.json", "--json")
    files(saved_json=parsed.out)
    (replayed,) = run("parse", "saved.json", "--json").json["message"]["tool_calls"]
    assert replayed["function"]["arguments"] == '{"port": "12"}'


def test_a_template_that_needs_no_format_or_has_none_says_so(run, files, tmp_path):
    files(plain_jinja="{% for m in messages %}{{ m.content }}{% endfor %}")
    plain = run("format", "plain.jinja", "--toml", "plain.toml", "--json")
    assert (plain.code, json.loads(plain.out)) == (0, None)
    assert "neither calls nor reasoning" in plain.err
    assert not (tmp_path / "plain.toml").exists()
    files(bad_jinja=template(NAME), broken_jinja="{{ messages.x.y }}")
    assert run("format", "bad.jinja").code == 1
    assert run("parse", "out.txt", "--template", "bad.jinja").code == 2
    assert run("format", "broken.jinja").code == 2


def test_an_output_starts_in_reasoning_if_the_templates_prompt_opens_it(run, files):
    files(new_jinja=template(RUN, THINK, prompt="<plan>"), out_txt="Hm.</plan>Six.")
    message = run("parse", "out.txt", "--template", "new.jinja", "--json").json["message"]
    assert (message["reasoning"], message["content"]) == ("Hm.", "Six.")


@pytest.mark.model
def test_a_models_format_is_tried_first_and_detection_is_the_fallback(run, files):
    files(plain_txt="Six.", other_txt='[TOOL_CALLS]tide[ARGS]{"days": 2}')
    plain = run("parse", "plain.txt", "--model", GRANITE, "--json")
    assert (plain.json["format"], plain.codes) == ("hermes", [])
    assert run("parse", "other.txt", "--model", GRANITE, "--json").json["format"] == "mistral"
