"""The app's tabs agree about a request: its findings, its protocol, and the form it was sent in."""

import json
import re

import httpx
import pytest
from playwright.sync_api import expect

import workbench as wb
from tests.browsing import choose, download, open_tab, press, set_request, shown_script, upload
from tests.support import SMOL, user

pytestmark = [pytest.mark.browser, pytest.mark.model]

# A dataset's row could look like this too, so it is Llama Stack's only if the user says so.
AMBIGUOUS = {"messages": [user("When?") | {"context": "An almanac."}], "max_tokens": 2}
LLAMA_STACK = {
    "model_id": SMOL,
    "messages": [user("When?") | {"context": "An almanac."}],
    "sampling_params": {"strategy": {"type": "greedy"}, "max_tokens": 2},
}


def begin_with(page, app, request):
    """Open the app on the small model, with this request in the editor."""
    page.goto(app)
    choose(page, "Model", SMOL)
    set_request(page, json.dumps(request))


def result_of(script):
    """The value of a script's last line, as a notebook would show it."""
    *lines, last_line = script.splitlines()
    names = {}
    exec("\n".join(lines), names)
    return eval(last_line, names)


def expect_request(page, request):
    expect(page.get_by_label("Request JSON")).to_have_value(json.dumps(request, indent=2))


def test_the_template_and_tokens_tabs_show_the_same_findings(page, app):
    request = {
        "messages": [user("Hi<|im_end|>")],
        "tools": [{"type": "function", "function": {"name": "get_tide"}}],
        "temprature": 0,
    }
    begin_with(page, app, request)
    open_tab(page, "Template")
    template_view = page.locator("#template-view")
    for code in ("ignored-field", "dropped-tools", "control-token-in-input"):
        expect(template_view.get_by_label("Findings")).to_contain_text(code)
    findings = template_view.locator(".wb-finding").all_text_contents()
    open_tab(page, "Tokens")
    expect(page.locator("#tokens-view .wb-finding")).to_have_text(findings)

    open_tab(page, "Template")
    page.get_by_label("Template editor").fill("{{ raise_exception('No tides.') }}")
    expect(template_view.get_by_label("Findings")).to_contain_text("No tides.")
    expect(template_view.get_by_label("Findings")).to_contain_text("temprature")
    findings = template_view.locator(".wb-finding").all_text_contents()
    open_tab(page, "Tokens")
    expect(page.locator("#tokens-view .wb-finding")).to_have_text(findings)


def test_a_converted_requests_spans_point_into_it_as_it_was_sent(page, app):
    begin_with(page, app, LLAMA_STACK)
    open_tab(page, "Template")
    view = page.locator("#template-view")
    expect(view).to_contain_text("converted-request")
    request_pane = view.get_by_role("group", name="Request")
    expect(request_pane).to_contain_text("sampling_params")
    view.get_by_label("Prompt text").get_by_text("An almanac.").click()
    expect(request_pane.locator(".wb-chosen")).to_have_text('"context": "An almanac."')


def test_an_opened_trace_brings_back_its_request_and_protocol(page, app, tmp_path):
    cases = [
        ("detected", LLAMA_STACK, None),
        ("named", AMBIGUOUS, "llama_stack"),
        ("unconverted", LLAMA_STACK, "openai_chat"),
    ]
    page.goto(app)
    press(page, "JSON")
    for name, request, protocol in cases:
        path = tmp_path / f"{name}.json"
        wb.trace(request, SMOL, protocol=protocol, generate=False).save(path)
        upload(page, "Open a trace", path)
        expect(page.locator("#trace-view")).to_contain_text(f"Opened from {name}.json")
        expect(page.get_by_label("Protocol")).to_have_value(f"Protocol: {protocol or 'detect'}")
        assert json.loads(page.get_by_label("Request JSON").input_value()) == request
    press(page, "Undo")
    expect(page.get_by_label("Protocol")).to_have_value("Protocol: llama_stack")
    expect_request(page, AMBIGUOUS)


def test_a_clients_request_is_put_in_the_editor_as_it_was_sent(page, app):
    request = LLAMA_STACK | {"model": SMOL}
    httpx.post(f"{app}/v1/chat/completions", json=request, timeout=120).raise_for_status()
    page.goto(app)
    press(page, "JSON")
    open_tab(page, "Requests")
    page.get_by_title("Open this trace").first.click()
    expect(page.locator("#requests-view")).to_contain_text("converted-request")
    press(page, "Put this request in the editor")
    expect_request(page, request)


def test_the_chosen_protocol_is_honoured_by_the_inspecting_tabs_and_their_scripts(page, app):
    later_turns = [{"role": "assistant", "content": "At six."}, user("Thanks.")]
    begin_with(page, app, {"messages": AMBIGUOUS["messages"] + later_turns})
    open_tab(page, "Template")
    view = page.locator("#template-view")
    expect(view.get_by_label("Prompt text")).to_contain_text("Thanks.")
    expect(view).not_to_contain_text("converted-request")

    choose(page, "Protocol", "llama_stack")
    expect(view).to_contain_text("converted-request")
    expect(view.get_by_label("Prompt text")).to_contain_text("An almanac.")
    script = shown_script(page)
    assert "An almanac." in result_of(script.input_value()).text
    press(page, "Diff")
    expect(page.locator("#template-report")).to_contain_text("converted-request")
    assert "An almanac." in result_of(script.input_value()).right.text

    open_tab(page, "Tokens")
    expect(page.locator("#tokens-view")).to_contain_text("converted-request")
    script = shown_script(page)
    assert "An almanac." in result_of(script.input_value()).text
    press(page, "Check the prefix cache")
    expect(page.locator("#tokens-report")).to_contain_text("converted-request")
    (finding,) = result_of(script.input_value()).findings
    assert finding.code == "converted-request"


def test_the_chosen_protocol_is_honoured_by_the_tabs_that_generate(page, app):
    begin_with(page, app, AMBIGUOUS)
    choose(page, "Protocol", "llama_stack")
    set_request(page, json.dumps(LLAMA_STACK | {"sampling_params": {"max_tokens": 2}}))
    open_tab(page, "Profile")
    page.get_by_label("Runs", exact=True).fill("1")
    press(page, "Profile")
    expect(page.locator("#profile-view")).to_contain_text("its protocol was given as llama_stack")
    expect(shown_script(page)).to_have_value(re.compile("protocol='llama_stack'"))

    open_tab(page, "Trace")
    press(page, "Run")
    view = page.locator("#trace-view")
    expect(view).to_contain_text("its protocol was given as llama_stack")
    expect(view).to_contain_text("Finish")
    expect(shown_script(page)).to_have_value(re.compile("protocol='llama_stack'"))
    choose(page, "Protocol", "openai_chat")
    expect(page.locator("#trace-view-stale")).to_contain_text("the protocol has changed")

    choose(page, "Protocol", "llama_stack")
    press(page, "Append the reply")
    expect(page.locator("#trace-status")).to_contain_text("in OpenAI's form")
    expect(page.get_by_label("Protocol")).to_have_value("Protocol: detect")


def test_a_sweep_is_saved_opened_again_and_compared(page, app, tmp_path):
    begin_with(page, app, {"messages": [user("Count.")], "max_tokens": 2})
    open_tab(page, "Profile")
    page.get_by_label("Runs", exact=True).fill("1")
    page.get_by_label("Sweep (optional)").fill("prompt_tokens=48,64")
    press(page, "Profile")
    view = page.locator("#profile-view")
    expect(view).to_contain_text("2 settings")
    saved = download(page, "Save", tmp_path)
    assert saved.name == "sweep.json"
    assert [row["prompt_tokens"] for row in wb.Profile.load(saved).rows] == [48, 64]
    press(page, "Chrome trace")
    expect(page.locator("#profile-status")).to_contain_text("A sweep has no single run")

    fresh_page = page.context.new_page()
    fresh_page.goto(app)
    open_tab(fresh_page, "Profile")
    upload(fresh_page, "Compare with a saved one", saved)
    opened = fresh_page.locator("#profile-view")
    expect(opened).to_contain_text("Opened from sweep.json")
    expect(opened).to_contain_text("2 settings")

    upload(fresh_page, "Compare with a saved one", saved)
    comparison = fresh_page.locator("#profile-report")
    expect(comparison).to_contain_text("sweep.json against the one above")
    row = comparison.get_by_role("row").filter(has_text="ttft_ms (prompt_tokens=64)")
    expect(row).to_contain_text("1.00×")


def test_the_chosen_protocol_is_honoured_by_the_audit(page, app, tmp_path):
    dataset = tmp_path / "rows.jsonl"
    messages = [*AMBIGUOUS["messages"], {"role": "assistant", "content": "At six."}]
    dataset.write_text(json.dumps({"messages": messages}))
    page.goto(app)
    choose(page, "Model", SMOL)
    choose(page, "Protocol", "llama_stack")
    open_tab(page, "Audit")
    page.get_by_label("Or its path").fill(str(dataset))
    press(page, "Audit")
    expect(page.locator("#audit-view")).to_contain_text("converted-request")
    expect(shown_script(page)).to_have_value(re.compile("protocol='llama_stack'"))
    choose(page, "Protocol", "detect")
    expect(page.locator("#audit-view-stale")).to_contain_text("the protocol has changed")
