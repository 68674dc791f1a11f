"""`prepare` gives every caller the same results, as a value."""

import copy

import pytest

import workbench as wb
from tests.servers import Script, api_server, scripted_server, wait_until
from tests.support import SMOL, assistant, codes, only, text, tool, user
from tests.tracing.scripted import TEMPLATE, byte_assets
from workbench.core.isolation import Budget, Workers
from workbench.generation.model_cache import load_assets, load_model
from workbench.measuring.stopwatch import totals
from workbench.server.services import Services
from workbench.server.settings import Settings
from workbench.tracing import run
from workbench.tracing.pipeline import setup_of
from workbench.tracing.run import prepare

ASSETS = byte_assets()
PURPOSES = ["generation", "inspection", "audit"]


@pytest.mark.parametrize("purpose", PURPOSES)
@pytest.mark.parametrize(
    ("typo", "meant"),
    [("temprature", "temperature"), ("max_token", "max_tokens"), ("Stream", "stream")],
)
def test_a_misspelt_field_is_reported_for_every_purpose(purpose, typo, meant):
    request = {"messages": [user("a")], typo: 1}
    finding = only(prepare(request, ASSETS, purpose=purpose, template=TEMPLATE), "ignored-field")
    assert (finding.path, finding.blame) == (typo, "client")
    assert repr(meant) in finding.message


@pytest.mark.parametrize("name", ["store", "user", "skip_special_tokens", "prompt_logprobs"])
def test_another_servers_field_is_no_typo(name):
    request = {"messages": [user("a")], name: 1}
    assert prepare(request, ASSETS, purpose="inspection", template=TEMPLATE).findings == []
    here = only(prepare(request, ASSETS, template=TEMPLATE), "ignored-field")
    assert here.blame is None
    assert "Did you mean" not in here.message


@pytest.mark.parametrize("model", [None, pytest.param(SMOL, marks=pytest.mark.model)])
def test_the_proxy_reports_a_misspelt_field(model, tmp_path, monkeypatch):
    import httpx

    monkeypatch.setenv("WORKBENCH_DATA_DIR", str(tmp_path))
    body = {"messages": [user("a")], "stream": True, "temprature": 0, "store": True}
    with scripted_server(Script([(0, {"content": "b"})])) as upstream:
        services = Services(Settings(upstream=upstream, model=model))
        with api_server(services) as url:
            httpx.post(f"{url}/v1/chat/completions", json=body, timeout=120)
            trace = services.history.open(wait_until(lambda: services.history.latest))
    assert only(trace, "ignored-field").path == "temprature"


def test_a_trace_keeps_the_worse_of_two_findings_with_one_cause():
    request = {"messages": [user("a"), assistant("")], "add_generation_prompt": False}
    template = "{% for m in messages %}{{ m.content }}{% endfor %}"
    trace = prepare(request, ASSETS, template=template).to_trace()
    assert only(trace.prompt, "empty-mask").severity == "info"
    assert only(trace.tokens, "empty-mask").severity == "warning"
    assert only(trace, "empty-mask").severity == "warning"


def test_changing_the_request_afterwards_changes_nothing():
    request = {
        "messages": [user([text("a")])],
        "tools": [tool("tide")],
        "stop": ["x"],
        "chat_template_kwargs": {"names": ["b"]},
    }
    expected = prepare(copy.deepcopy(request), ASSETS, template=TEMPLATE).to_trace()
    prepared = prepare(request, ASSETS, template=TEMPLATE)
    request["messages"][0]["content"].append(text("late"))
    request["tools"][0]["function"]["name"] = "late"
    request["chat_template_kwargs"]["names"].append("late")
    request["stop"].append("late")
    assert prepared.to_trace() == expected


def test_a_converted_requests_trace_points_into_what_was_sent():
    request = {
        "messages": [{"role": "user", "content": "<|end|>", "context": "wiki"}],
        "sampling_params": {"strategy": {"type": "greedy"}},
    }
    trace = prepare(request, ASSETS, template=TEMPLATE).to_trace()
    assert codes(trace).count("converted-request") == 1
    assert only(trace, "control-token-in-input").path == "messages[0].content"
    assert trace.prompt.span_at(trace.prompt.text.index("wiki")).path == "messages[0].context"


@pytest.mark.model
def test_the_library_and_a_server_share_one_model():
    model = load_model(SMOL)
    assert setup_of(SMOL).backend.model is model
    assert Services(Settings(model=SMOL)).setup(None).backend.model is model
    assert load_assets(SMOL) is model.assets
    assert wb.Pipeline(SMOL, lazy=True)._model is not model


@pytest.mark.model
def test_an_edited_folder_is_read_again(tmp_path):
    from tests.generation.tiny import byte_tokenizer

    byte_tokenizer().save_pretrained(tmp_path)
    assert wb.trace([user("a")], tmp_path, generate=False).prompt.text.startswith("<user>")
    (tmp_path / "chat_template.jinja").write_text("Q: {{ messages[0].content }}")
    assert wb.trace([user("a")], tmp_path, generate=False).prompt.text == "Q: a"


def test_a_template_in_a_worker_gives_the_same_trace_or_is_stopped(monkeypatch):
    request = {"messages": [user([text("a")])], "tools": [tool("tide")], "temprature": 1}
    endless = "{{ ('a' * 3000000).strip('b' * 3000000 + 'a') }}"
    workers = Workers()
    isolated = prepare(request, ASSETS, template=TEMPLATE, runner=workers)
    monkeypatch.setattr(run, "_TEMPLATE_BUDGET", Budget(0.2, "The template"))
    stopped = prepare(request, ASSETS, template=endless, runner=workers).to_trace()
    workers.close()

    assert isolated.to_trace() == prepare(request, ASSETS, template=TEMPLATE).to_trace()
    assert totals(isolated.phases)["template"] > 0
    assert (stopped.failure.code, stopped.failure.stage) == ("work-limit", "template")
    assert stopped.request.messages == request["messages"]


def test_each_misspelt_key_of_a_message_is_reported_once():
    calls = [{"function": {"name": "tide", "arguments": {}}}]
    typed = {"role": "user", "contnet": "a"}
    messages = [typed, assistant("b", tool_call=calls), typed]
    findings = prepare(messages, ASSETS, template=TEMPLATE).findings
    paths = [finding.path for finding in findings if finding.code == "dropped-field"]
    assert paths == ["messages[0].contnet", "messages[1].tool_call"]
