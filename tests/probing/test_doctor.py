"""The doctor on scripted deployments: healthy ones, ones with a planted fault, and weak models."""

import doctest
import json
import subprocess
import threading

import pytest

import workbench as wb
from tests.probing.deployment import CHATML, THINKING, Deployment, granite, statuses, written_call
from tests.remote import stand_ins
from tests.servers import free_port
from tests.support import GRANITE, ROOT, SMOL, codes, only
from workbench.cli import main
from workbench.probing.catalogue import PROBES
from workbench.probing.report import Checkup

pytestmark = pytest.mark.model

KEY = "sk-0123456789abcdef"
TEAM_KEY = "tk-fedcba9876543210"
OPAQUE = {"owner": "someone", "shows_output": False}
REASONING = "reasoning,stream-reasoning"


def examined(model=GRANITE, only=None, budget=60_000, **faults):
    with Deployment(**faults).running() as url:
        return wb.doctor(url, model, only=only, budget=budget)


def named(checkup, status):
    return {check.name for check in checkup.checks if check.status == status}


def dropping(name):
    return {"gateway": lambda body: {key: body[key] for key in body if key != name}}


def altering(*keys, to):
    """A fault that sets one field of each answer."""

    def alter(answer):
        parent = answer
        for key in keys[:-1]:
            parent = parent[key]
        parent[keys[-1]] = to
        return answer

    return {"alter": alter}


def rewriting(change):
    """A fault that changes each answer's content."""

    def alter(answer):
        message = answer["choices"][0]["message"]
        message["content"] = change(message["content"])
        return answer

    return {"alter": alter}


def capping(tokens):
    return {"gateway": lambda body: body | {"max_tokens": min(body["max_tokens"], tokens)}}


def misread(text, encoding="latin-1"):
    return text.encode().decode(encoding, errors="replace")


def without_second_call(delta):
    return {} if delta.get("tool_calls", [{}])[0].get("index") else delta


@pytest.mark.parametrize("model", [GRANITE, None])
def test_a_healthy_deployment_passes_all_that_its_model_can_do(model):
    checkup = examined(model)
    assert (checkup.engine, checkup.model) == ("llama.cpp", "granite")
    assert named(checkup, "failed") == set()
    assert named(checkup, "skipped") == {
        "stream-reasoning",
        "reasoning-separated",
        "thinking-switch",
    }
    assert codes(checkup) == ([] if model else ["no-reference"])
    assert checkup.changes == []


def test_what_a_server_does_not_show_is_skipped_and_not_passed():
    checkup = examined(None, **OPAQUE)
    assert named(checkup, "failed") == set()
    assert {check.status for check in checkup.checks if check.group == "prompt"} == {"skipped"}
    assert {"call", "stop-token", "long-prompt"} <= named(checkup, "passed")


@pytest.mark.parametrize(
    ("faults", "model", "code", "change"),
    [
        ({"template": CHATML}, GRANITE, "other-template", "--chat-template-file"),
        ({"template": CHATML}, None, "other-template", "--chat-template-file"),
        ({"added_bos": 2}, GRANITE, "double-bos", "add_bos_token=bool:false"),
        ({"added_bos": 1, **OPAQUE}, GRANITE, "token-count-mismatch", "add_special_tokens"),
        ({"parses": False}, GRANITE, "marker-leak", "without --skip-chat-parsing"),
        ({"parses": False, "owner": "vllm"}, GRANITE, "marker-leak", "--tool-call-parser hermes"),
        ({"parses": False, "owner": "sglang"}, None, "marker-leak", "--tool-call-parser qwen"),
        ({"stopping": "runs on"}, GRANITE, "missing-stop-token", "eot_token_id"),
        ({"stopping": "suppressed"}, None, "missing-stop-token", "without --ignore-eos"),
        ({"stopping": "runs on", **OPAQUE}, None, "missing-stop-token", "eos_token_id"),
        ({"caches": False}, GRANITE, "no-prefix-cache", "--cache-prompt"),
        ({"cuts_at": 1024}, None, "truncated-prompt", "gateway"),
        ({"cuts_at": 4096}, None, "truncated-prompt", "--no-context-shift"),
        ({"template": THINKING, "parses": False}, None, "marker-leak", "--reasoning-format"),
    ],
)
def test_a_planted_fault_is_one_finding_and_one_change(faults, model, code, change):
    checkup = examined(model, **faults)
    assert codes(checkup, "error") == [code]
    assert "weak-model" not in codes(checkup)
    (advice,) = checkup.changes
    assert change in advice
    assert all(code in check.codes for check in checkup.checks if check.status == "failed")


@pytest.mark.parametrize(
    ("probes", "faults", "code"),
    [
        ("stop-string", dropping("stop"), "ignored-field"),
        ("json-object,json-schema", dropping("response_format") | OPAQUE, "ignored-field"),
        ("stream-text", dropping("stream"), "ignored-field"),
        (
            "tool-choice-none,tool-choice-required,tool-choice-named",
            dropping("tool_choice") | OPAQUE,
            "ignored-tool-choice",
        ),
        (
            "thinking-switch",
            dropping("chat_template_kwargs") | {"template": THINKING},
            "ignored-field",
        ),
        ("stream-calls", {"garble": without_second_call}, "stream-mismatch"),
        ("usage-whole,usage-streamed", altering("usage", to=None), "missing-usage"),
        ("usage-whole", altering("usage", "total_tokens", to=3), "wrong-usage"),
        (
            "finish-stop,finish-length,finish-tool-calls",
            altering("choices", 0, "finish_reason", to="eos"),
            "wrong-finish-reason",
        ),
        ("answer,json-schema", altering("choices", 0, "message", "content", to=""), "lost-output"),
    ],
)
def test_each_other_probe_can_fail(probes, faults, code):
    checkup = examined(None, probes, **faults)
    assert named(checkup, "failed") == set(probes.split(","))
    assert set(codes(checkup, "error")) == {code}


@pytest.mark.parametrize("shown", [{}, OPAQUE])
def test_a_reasoning_model_passes(shown):
    checkup = examined(None, f"{REASONING},stopping,structure", template=THINKING, **shown)
    assert named(checkup, "passed") == set(statuses(checkup))


@pytest.mark.parametrize(
    ("probe", "field", "code"),
    [
        ("tool-choice-named", "tool_choice", "ignored-tool-choice"),
        ("json-object", "response_format", "ignored-field"),
    ],
)
def test_what_no_setting_of_an_engine_can_mend_is_a_warning(probe, field, code):
    checkup = examined(only=probe, **dropping(field))
    assert statuses(checkup) == {probe: "skipped"}
    assert codes(checkup, "warning") == [code]


@pytest.mark.parametrize(
    ("probe", "field"),
    [("json-schema", "response_format"), ("tool-choice-required", "tool_choice")],
)
def test_a_symptom_is_put_down_to_its_cause(probe, field):
    # With --skip-chat-parsing, llama.cpp has no grammars either.
    checkup = examined(only=f"call,{probe}", parses=False, **dropping(field))
    assert named(checkup, "failed") == {"call", probe}
    assert codes(checkup) == ["marker-leak"]
    assert "Mend call first" in checkup.checks[-1].reason
    assert len(checkup.changes) == 1
    alone = examined(only=probe, parses=False, **dropping(field))
    assert "--skip-chat-parsing" in alone.changes[0]


@pytest.mark.parametrize(
    ("probes", "faults", "code", "change"),
    [
        ("call,finish-length", capping(5), "early-stop", "--n-predict"),
        ("call,finish-length", capping(5) | {"owner": "vllm"}, "early-stop", "max_new_tokens"),
        ("answer,stop-token", capping(1) | OPAQUE, "early-stop", "limit on output tokens"),
        # At 256 the prompts are refused. At 275 they fit, and the calls don't.
        ("call,parallel-calls,stream-calls", {"context": 256}, "context-length", "--ctx-size"),
        ("call,answer-after-call", {"context": 275}, "context-length", "--ctx-size"),
        ("stream-text,stop-string", {"stops_at": ","}, "early-stop", "--reverse-prompt"),
        ("call", {"stops_at": "Paris"}, "early-stop", "--reverse-prompt"),
        (
            "answer",
            altering("choices", 0, "stop_reason", to="User:") | {"owner": "vllm"},
            "early-stop",
            "add stop",
        ),
    ],
)
def test_an_end_that_the_server_forces_is_not_the_models(probes, faults, code, change):
    checkup = examined(GRANITE, probes, **faults)
    assert named(checkup, "failed") == set(probes.split(","))
    assert codes(checkup) == [code]
    (advice,) = checkup.changes
    assert change in advice


@pytest.mark.parametrize("model", [GRANITE, None])
def test_ordinary_text_as_the_eos_token(model):
    checkup = examined(model, "answer,stop-token", eos=".", sayings={"capital": "Paris. Yes."})
    assert named(checkup, "failed") == {"answer", "stop-token"}
    assert codes(checkup) == ["early-stop"]
    assert ("(id 100257)" in checkup.findings[0].message) == bool(model)
    assert "eos_token_id" in checkup.changes[0]


def test_a_wrong_eos_token_that_no_short_answer_has():
    assert codes(examined(None, "stop-token", eos=".")) == ["early-stop"]


@pytest.mark.parametrize("hidden", [1, 2])
def test_a_stop_string_whose_tokens_the_server_does_not_list(hidden):
    def hiding(answer):  # As llama.cpp does.
        tokens = answer["choices"][0]["logprobs"]["content"]
        if tokens[-1]["token"]:
            del tokens[-hidden:]
        return answer

    checkup = examined(only="call", stops_at="days", alter=hiding)
    assert codes(checkup) == ["early-stop"]
    assert "--reverse-prompt" in checkup.changes[0]


def test_a_full_context_that_the_server_does_not_state():
    deployment = Deployment(context=275)

    def answer(path, body):
        return deployment.chat(body) if body and path.endswith("completions") else (404, {})

    with stand_ins.answering(answer) as url:
        checkup = wb.doctor(url, only="call")
    assert "probably full" in only(checkup, "context-length").message


def test_length_as_every_finish_reason_is_no_limit():
    always_length = altering("choices", 0, "finish_reason", to="length")
    assert codes(examined(only="finish-stop", **always_length)) == ["wrong-finish-reason"]


def test_errors_that_differ_only_in_numbers_are_one_finding():
    def refusing_tools(body):
        return f"Refused, see log entry a{len(str(body))}." if "tools" in body else body

    checkup = examined(only="call,parallel-calls", gateway=refusing_tools)
    assert len({check.reason for check in checkup.checks}) == 2
    assert codes(checkup) == ["server-error"]


@pytest.mark.parametrize(
    ("faults", "words"),
    [
        (rewriting(misread), "happened to the answer"),
        (rewriting(misread) | OPAQUE, "to the request or to the answer"),
        (rewriting(lambda text: misread(text, "cp1252")), "'Ã†'"),
        ({"sayings": {"Repeat this": misread("Ærø")}}, "happened to the request"),
        (rewriting(lambda text: text.encode("ascii", "replace").decode()), "'?r? ?? ?'"),
        (rewriting(lambda text: text.encode("ascii", "xmlcharrefreplace").decode()), "&#198;"),
        (rewriting(lambda text: text.replace("🌊", "\ufffd")), "wrote 🌊"),
    ],
)
def test_characters_that_are_changed_alike_in_both_answers(faults, words):
    checkup = examined(only="stream-non-ascii", **faults)
    assert statuses(checkup) == {"stream-non-ascii": "failed"}
    assert words in only(checkup, "garbled-text").message
    assert "UTF-8" in checkup.changes[0]


def test_two_faults_are_both_named():
    chosen = "prompt-user,stop-token,json-schema,prefix-cache"
    checkup = examined(only=chosen, template=CHATML, caches=False, stopping="suppressed")
    assert set(codes(checkup)) == {"other-template", "missing-stop-token", "no-prefix-cache"}
    on_vllm = examined(
        only="call,json-schema", owner="vllm", parses=False, **dropping("response_format")
    )
    assert codes(on_vllm) == ["marker-leak", "ignored-field"]


def test_a_model_with_anothers_template_is_not_called_weak():
    checkup = examined(None, "prompt-markers,answer", template=CHATML, sayings={"capital": ""})
    assert statuses(checkup) == {"prompt-markers": "failed", "answer": "skipped"}
    assert "weak-model" not in codes(checkup)


def test_old_turns_that_a_gateway_drops_are_a_cut():
    def dropping_old_turns(body):
        return body | {"messages": body["messages"][-1:]} if len(str(body)) > 5000 else body

    checkup = examined(only="long-prompt", gateway=dropping_old_turns)
    assert codes(checkup) == ["truncated-prompt"]


@pytest.mark.parametrize("shown", [{}, OPAQUE])
def test_tools_that_a_gateway_drops_are_no_small_context(shown):
    checkup = examined(only="prompt-tools,call,tool-choice-required", **dropping("tools"), **shown)
    assert statuses(checkup)["prompt-tools"] == "failed"
    assert codes(checkup) == ["changed-request"]
    (advice,) = checkup.changes
    assert "gateway" in advice


def test_a_short_prompt_that_is_cut_is_no_small_context():
    checkup = examined(only="prompt-tools", cuts_at=100)
    assert codes(checkup) == ["truncated-prompt"]
    (advice,) = checkup.changes
    assert "has room for more" in advice


def test_another_model_is_not_mended_by_a_template():
    checkup = examined(SMOL, "prompt-user,prompt-history")
    assert codes(checkup) == ["other-tokenizer"]
    (advice,) = checkup.changes
    assert advice.startswith("Load the model")


def test_a_template_that_drops_the_system_message_is_one_cause():
    own = granite().template().sources["default"]
    without_system = "{% set messages = messages | rejectattr('role', 'eq', 'system') | list %}"
    checkup = examined(only="prompt-system", template=without_system + own, adapts=False)
    assert codes(checkup, "error") == ["other-template"]


def test_ollamas_silent_cut_fails_until_its_context_is_raised():
    def with_context(tokens):
        with stand_ins.answering(stand_ins.ollama(granite().vocabulary.tokenizer, tokens)) as url:
            return wb.doctor(url, GRANITE, only="prompt-user,long-prompt,overlong-prompt")

    small = with_context(2048)
    assert (small.engine, named(small, "failed")) == ("ollama", {"overlong-prompt"})
    assert "at least 8192" in small.changes[0]
    raised = with_context(8192)
    assert raised.summary == "2 passed, 0 failed, 1 skipped"
    assert codes(raised, "warning") == ["truncated-prompt"]


def test_sglangs_ids_show_its_prompt_and_an_unparsed_call():
    tokenizer = granite().vocabulary.tokenizer

    def ids_of(body):
        return stand_ins.encode(tokenizer, stand_ins.hf_prompt(tokenizer, body))

    with stand_ins.answering(stand_ins.sglang(tokenizer, ids_of, written_call("get_time"))) as url:
        checkup = wb.doctor(url, GRANITE, only="prompt-tools,call-without-arguments")
    assert [check.status for check in checkup.checks] == ["passed", "failed"]
    assert checkup.checks[1].raw_output == written_call("get_time")
    assert "--tool-call-parser qwen" in checkup.changes[0]


def test_todays_date_from_the_server_is_no_fault():
    # As in Llama 3.1's template, to which llama.cpp gives the date.
    dated = "{{ date_string | default('26 Jul 2024') }}" + THINKING
    today = {"chat_template_kwargs": {"date_string": "03 Mar 2031"}}
    checkup = examined(None, "prompt-user", template=dated, gateway=lambda body: body | today)
    assert statuses(checkup) == {"prompt-user": "passed"}
    assert "date_string" in only(checkup, "changed-request").message


@pytest.mark.parametrize("name", ["Kimi-K2.5", "Gemma-2", "Mistral-Nemo", "Qwen3"])
def test_the_probes_need_no_fitting_to_a_real_template(corpus, name):
    source = (corpus / f"{name}.jinja").read_text("utf-8")
    chosen = "prompt-system,prompt-reasoning"
    checkup = examined(None, chosen, template=source, adapts=False)
    assert named(checkup, "failed") == set()
    assert statuses(checkup)["prompt-reasoning"] == "passed"


def test_a_refusal_of_tools_is_a_parser_that_is_off():
    refusal = '"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser'
    checkup = examined(
        only="calls", owner="vllm", gateway=lambda body: refusal if "tools" in body else body
    )
    assert codes(checkup) == ["server-error"]
    assert checkup.changes == ["Start it with --enable-auto-tool-choice --tool-call-parser hermes."]


@pytest.mark.parametrize(
    "said",
    [
        "It is sunny.",
        "<tool_call>get_weather(</tool_call>",
        "<tool_call>{'name': get_weather}</tool_call>",
        written_call("get_rain"),
    ],
)
def test_the_raw_output_tells_a_weak_model_from_a_wrong_server(said):
    checkup = examined(only="call", sayings={"for 3 days": said})
    assert statuses(checkup) == {"call": "skipped"}
    assert codes(checkup) == ["weak-model"]
    assert checkup.checks[0].raw_output == said


def test_a_call_that_the_server_swallows_is_not_the_models_fault():
    swallowing = altering("choices", 0, "message", "tool_calls", to=[])
    checkup = examined(only="call", **swallowing)
    assert statuses(checkup) == {"call": "failed"}
    assert {finding.blame for finding in checkup.findings} == {"server"}
    unseen = examined(only="call", **swallowing, **OPAQUE)
    assert "weak-model" not in codes(unseen)
    assert "no raw output" in unseen.checks[0].reason


def test_a_model_that_writes_something_else_each_time_fails_no_stream():
    deployment = Deployment(**OPAQUE)

    def changing(body):
        deployment.sayings = {"Count from": f"1, 2, {len(deployment.bodies)}"}
        return body

    deployment.gateway = changing
    with deployment.running() as url:
        assert statuses(wb.doctor(url, only="stream-text")) == {"stream-text": "skipped"}


def test_the_budget_bounds_the_tokens():
    checkup = examined(budget=2000)
    assert 1000 < checkup.tokens <= 2000
    assert named(checkup, "failed") == set()
    assert "budget" in checkup.checks[-1].reason


def test_progress_is_counted_and_a_stopped_run_keeps_its_results():
    cancel = threading.Event()
    counts = []

    def follow(done, total):
        counts.append((done, total))
        if done == 2:
            cancel.set()

    with Deployment().running() as url:
        checkup = wb.doctor(url, only=["stopping"], progress=follow, cancel=cancel)
    assert counts == [(0, 3), (1, 3), (2, 3)]
    assert [check.status for check in checkup.checks] == ["passed", "passed", "skipped"]
    assert not checkup.complete


def test_each_curl_command_sends_its_request_and_holds_no_key(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("HEADER_X_API_KEY", TEAM_KEY)
    deployment = Deployment(key=KEY, headers={"X-Api-Key": TEAM_KEY, "X-Team": "o'tides"})
    with deployment.running() as url:
        checkup = wb.doctor(f"{url}?api-version=1", headers=deployment.headers)
        outputs = []
        for check in filter(lambda check: check.request, checkup.checks):
            deployment.bodies.clear()
            outputs.append(subprocess.check_output(check.curl, shell=True))
            assert deployment.bodies[-1] == check.request
    assert b"<|start_of_role|>" in outputs[0]
    assert len(outputs) > 30
    assert max(len(check.curl or "") for check in checkup.checks) < 5000
    saved = checkup.to_json() + checkup.to_html()
    assert KEY not in saved
    assert TEAM_KEY not in saved


def test_a_wrong_key_is_one_failure_and_is_not_quoted(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    checkup = examined(None, key="another")
    assert len(named(checkup, "failed")) == 1
    assert "OPENAI_API_KEY" in only(checkup, "server-error").message
    assert KEY not in checkup.to_json()


def test_a_web_page_at_the_url_is_one_failure():
    with stand_ins.answering(lambda *_: (200, "<html>Sign in</html>")) as url:
        checkup = wb.doctor(url)
    assert checkup.summary == f"0 passed, 1 failed, {len(PROBES) - 1} skipped"
    assert "Check the URL" in only(checkup, "broken-stream").message


def test_the_report_is_a_record():
    checkup = examined(only="calls", parses=False)
    assert Checkup.from_dict(json.loads(checkup.to_json())) == checkup
    assert dict(checkup.to_dataframe()[["name", "status"]].values) == statuses(checkup)
    assert "What to change" in checkup._repr_html_()


def test_the_command(capsys, tmp_path):
    with Deployment(caches=False).running() as url:
        command = ["doctor", "--url", url, "--model", GRANITE, "--only"]
        assert main([*command, "call", "--json", "--html", str(tmp_path / "doctor.html")]) == 0
        assert json.loads(capsys.readouterr().out)["checks"][0]["status"] == "passed"
        assert main([*command, "call,prefix-cache"]) == 1
        printed = capsys.readouterr().out
        assert "1 passed, 1 failed, 0 skipped" in printed
        assert "curl -sS" in printed
        assert "--cache-prompt" in printed.splitlines()[-1]
        assert main([*command, "prefix-cash"]) == 2
        assert "prefix-cache" in capsys.readouterr().err
    assert main(["doctor", "--url", f"http://127.0.0.1:{free_port()}/v1"]) == 2
    assert "Cannot reach" in capsys.readouterr().err


def test_the_docstrings_example_on_a_server_without_a_cache():
    with Deployment(caches=False).running() as url:
        text = wb.doctor.__doc__.replace("http://127.0.0.1:8080/v1", url).replace("+SKIP", "-SKIP")
        examples = doctest.DocTestParser().get_doctest(text, {}, "doctor", None, 0)
        assert doctest.DocTestRunner().run(examples) == (0, 4)


def test_the_manual_lists_every_probe():
    manual = (ROOT / "docs/doctor.md").read_text("utf-8")
    assert [probe.name for probe in PROBES if f"`{probe.name}`" not in manual] == []
