"""`--set` on a saved trace, and `diff` between traces and servers, with its exit codes."""

import json

import pytest

import workbench as wb
from tests.remote.stand_ins import CHAT, answering, completion, plain, rendering
from tests.support import ROOT, SMOL, codes, user
from workbench.widgets import TraceWidget

TEMPLATE = (
    "{% for message in messages %}\n{{ message.role }}: {{ message.content }}\n{% endfor %}\nBot:"
)
OTHER_TEMPLATE = TEMPLATE.replace("Bot:", "Robot:")
QUESTION = {"messages": [user("When is high tide?")], "temperature": 1, "seed": 7}


@pytest.fixture
def asked():
    return []


@pytest.fixture
def url(asked):
    with answering(rendering(TEMPLATE), asked) as url:
        yield url


@pytest.fixture
def saved(url, tmp_path):
    wb.trace(QUESTION, url=url).save(tmp_path / "first.json")
    return tmp_path / "first.json"


def chat_bodies(asked):
    return [body for path, body, _ in asked if path == CHAT]


def test_a_saved_trace_is_replayed_with_changes(run, url, saved, asked):
    changes = ["temperature=0", "seed=null", "messages[0].content=Low tide = when?", 'stop=["!"]']
    result = run("trace", saved, "--url", url, "--json", *(f"--set={one}" for one in changes))
    expected = {"messages": [user("Low tide = when?")], "temperature": 0, "stop": ["!"]}
    assert (result.code, result.json["request"]) == (0, expected)
    assert (
        chat_bodies(asked)[-1]
        == expected | {"model": "served"} | result.json["server"]["added_fields"]
    )
    assert "Low tide = when?" in result.json["server"]["prompt_text"]


def test_the_server_that_a_file_names_is_not_asked_unbidden(run, url, saved, asked):
    asked.clear()
    result = run("trace", saved, "--set", "temperature=0")
    assert (result.code, asked) == (2, [])
    assert url in result.err


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("temperature", "KEY=VALUE"),
        ("messages[3].content=Hi", "the list has 1 item"),
        ("messages.content=Hi", "takes an index"),
        ("seed.low=1", "is no object"),
        ("=1", "is no path"),
        ('tools=[{"type": ', "begins as JSON"),
    ],
)
def test_a_change_that_leads_nowhere_is_refused(run, url, saved, asked, setting, words):
    asked.clear()
    result = run("trace", saved, "--url", url, "--set", setting)
    assert (result.code, asked) == (2, [])
    assert words in result.err


@pytest.mark.model
def test_a_local_trace_is_replayed_on_its_model_and_template(run, tmp_path):
    first = wb.trace(QUESTION, SMOL, template=TEMPLATE, generate=False)
    first.save(tmp_path / "local.json")
    setting = "messages[-1].content=Wind?"
    result = run("trace", tmp_path / "local.json", "--set", setting, "--no-generate", "--json")
    again = wb.trace(first, set={"messages[-1].content": "Wind?"}, generate=False)
    assert result.json["prompt"]["text"] == again.prompt.text == "user: Wind?\nBot:"
    assert (again.model, first.request.messages) == (SMOL, QUESTION["messages"])


def test_two_traces_differ_by_their_requests(run, url, saved, tmp_path):
    second = wb.trace(wb.Trace.load(saved), url=url, set={"messages[0].content": "When is noon?"})
    second.save(tmp_path / "second.json")
    result = run("diff", saved, tmp_path / "second.json", "--json")
    (finding,) = result.json["findings"]
    assert (finding["code"], finding["path"]) == ("changed-request", "messages[0].content")
    assert result.code == 0
    assert run("diff", saved, tmp_path / "second.json", "--exit-code").code == 1
    assert run("diff", saved, saved, "--exit-code").code == 0


def test_a_trace_that_another_tool_wrote_again_is_still_a_side(run, url, saved, tmp_path):
    text = json.dumps(json.loads(saved.read_text()), sort_keys=True, indent=2)
    (tmp_path / "FIRST.JSON").write_text(text, "utf-16")
    assert run("diff", saved, tmp_path / "FIRST.JSON", url, "--exit-code").code == 0


def test_two_servers_or_their_traces_differ_by_a_templates_line(url, saved):
    with answering(rendering(OTHER_TEMPLATE)) as other:
        live = wb.diff(QUESTION, url, other)
        mixed = wb.diff(QUESTION, wb.Trace.load(saved), other)
        traces = wb.diff(wb.Trace.load(saved), wb.trace(QUESTION, url=other))
    for result in (live, mixed, traces):
        assert codes(result) == ["other-template"]
        assert "in place of 'Bot:' (line 4)" in result.findings[0].message
        assert len(result.changes) == 1


@pytest.mark.parametrize(("source", "code"), [(TEMPLATE, 0), (OTHER_TEMPLATE, 1)])
def test_the_exit_code_says_whether_the_sides_differ(run, url, asked, tmp_path, source, code):
    (tmp_path / "ours.jinja").write_text(source)
    (tmp_path / "theirs.jinja").write_text(TEMPLATE)
    for right in (url, tmp_path / "theirs.jinja"):
        words = ["diff", "-", tmp_path / "ours.jinja", right]
        assert run(*words, stdin=QUESTION).code == 0
        assert run(*words, "--exit-code", stdin=QUESTION).code == code
    assert {body["max_tokens"] for body in chat_bodies(asked)} == {1}


def test_a_side_that_tells_nothing_is_no_agreement(run):
    with answering(plain(completion("Six."))) as url:
        template = ROOT / "workbench/examples/tool_calling.jinja"
        result = run("diff", "-", template, url, "--exit-code", stdin=QUESTION)
    assert result.code == 2
    assert "does not tell its prompt" in result.err


def test_a_system_message_that_the_server_joins_in_its_own_way_is_named():
    refusal = "{% if messages[0].role == 'system' %}{{ raise_exception('No system.') }}{% endif %}"
    template = refusal + TEMPLATE
    request = {"messages": [{"role": "system", "content": "Be brief."}, user("Tide?")]}

    def joining(path, body):  # As llama.cpp does for Gemma 2.
        return rendering(template)(path, body and body | {"messages": [user("Be brief.\nTide?")]})

    with answering(joining) as url:
        (finding,) = wb.diff(request, template, url).findings
    assert (finding.code, finding.path) == ("changed-request", "messages[0]")
    assert "with '\\n' between" in finding.message


def test_an_error_among_the_causes_exits_with_1(run, tmp_path):
    (tmp_path / "ours.jinja").write_text(TEMPLATE)
    request = {"messages": [user("The tide is high. " * 30)]}
    with answering(rendering(TEMPLATE, most_chars=100)) as url:
        result = run("diff", "-", tmp_path / "ours.jinja", url, "--json", stdin=request)
    assert (result.code, result.codes) == (1, ["truncated-prompt"])


def test_a_stored_trace_of_a_server_keeps_opening():
    path = ROOT / "tests/cases/trace-v1-server.json"
    trace = wb.Trace.load(path)
    assert (trace.server.engine, trace.server.raw_output) == ("llama.cpp", "Six.")
    assert trace.server.diff.right.text == trace.server.prompt_text
    assert trace.to_dict()["server"] == json.loads(path.read_text("utf-8"))["server"]


def test_a_notebook_shows_what_the_server_told(url):
    trace = wb.trace(QUESTION, url)
    server = json.loads(TraceWidget(trace).payload)["data"]["server"]
    assert server["prompt_text"] == "user: When is high tide?\nBot:"
    assert "POST /apply-template" in trace.server._repr_html_()
