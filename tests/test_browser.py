"""The three hosts of the views, in a browser: the app, the HTML file and JupyterLab."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager

import httpx
import nbformat
import pytest
from playwright.sync_api import expect

import workbench as wb
from tests.browsing import choose, open_record, open_tab, press, set_request
from tests.pictures import circle, encoded
from tests.servers import free_port, is_up, process, wait_until, workbench_process
from tests.support import ROOT, SMOL, user
from workbench import examples
from workbench.auditing.report import Tally
from workbench.auditing.rows import RowResult
from workbench.views.assets import script, stylesheet
from workbench.views.payloads import payload

pytestmark = pytest.mark.browser

HOSTILE = (
    "🌊<script>window.pwned=1</script><img src=x onerror=window.pwned=1>${window.pwned=1}{{7*7}}"
)
OWN_FORMAT = """start = "content"
markers = { begin = "<call>", end = "</call>" }
punctuation = { colon = ":" }
states.content = { text = "content", on = { begin = "name" } }
states.name = { text = "name", on = { colon = "arguments" } }
states.arguments = { text = "json", on = { end = "content" } }"""
NOTEBOOK_CODE = f"""import workbench as wb
from ipywidgets import HBox
from workbench.widgets import ParserWidget, TemplateWidget
prompt = wb.render([{user(HOSTILE)!r}], "first\\n{{{{ messages[0].content }}}}")
widget = TemplateWidget(prompt, selection={{"line": 1}})
widget.observe(lambda change: open("chosen.txt", "w").write(str(change.new["path"])), "selection")
display(HBox([widget, ParserWidget(wb.parse("a", "hermes"))]), prompt)"""


def mount_payload(page, content):
    """Show a decoded payload in a page that has nothing else."""
    page.set_content(f"<style>{stylesheet()}</style><main></main>")
    call = f"mount(document.querySelector('main'), {json.dumps(json.dumps(content))});"
    page.add_script_tag(type="module", content=f"{script()}\n{call}")


@contextmanager
def jupyterlab(folder):
    """A running JupyterLab that serves this folder, as its address. Its token is `t`."""
    port = free_port()
    command = [
        sys.executable,
        "-m",
        "jupyterlab",
        "--ip=127.0.0.1",
        f"--port={port}",
        "--no-browser",
        "--allow-root",
        "--IdentityProvider.token=t",
        "--LabApp.news_url=None",
        "--LabApp.extension_manager=readonly",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    ]
    environment = os.environ | {
        "JUPYTER_CONFIG_DIR": str(folder / "config"),
        "JUPYTER_RUNTIME_DIR": str(folder / "runtime"),
    }
    url = f"http://127.0.0.1:{port}"
    with process(command, cwd=folder, env=environment, stderr=subprocess.DEVNULL):
        wait_until(lambda: is_up(f"{url}/api"))
        yield url


@pytest.mark.model
def test_the_weather_run(page, app, tmp_path):
    page.set_viewport_size({"width": 1280, "height": 860})
    page.goto(app)
    open_tab(page, "Requests")
    expect(page.locator("#requests-list")).to_contain_text("None yet")
    open_tab(page, "Trace")
    view = page.locator("#trace-view")
    expect(view).to_contain_text("A recorded trace")
    press(page, "Run")
    expect(page.locator("#trace-status")).to_contain_text("get_weather")
    expect(view.get_by_label("Answer")).to_contain_text('{"city": "Paris"}')
    expect(view).not_to_contain_text("A recorded trace")
    view.get_by_label("Request", exact=True).last.get_by_text("What is the weather").click()
    prompt = view.get_by_label("Prompt", exact=True)
    expect(prompt).to_contain_text("messages[0].content · written at line")
    expect(page.locator("#saving")).to_have_text("Saved")
    page.screenshot(path=os.environ.get("WORKBENCH_SCREENSHOT", tmp_path / "run.png"))
    with page.expect_download() as download:
        press(page, "Save")
    saved = wb.Trace.load(download.value.path())
    assert saved.response.choices[0].finish_reason == "tool_calls"
    press(page, "Append the reply")
    expect(page.get_by_label("Message 3 role")).to_have_value("tool")


@pytest.mark.model
def test_each_example_shows_its_fault(page, app):
    page.goto(app)
    faults = [
        ("#trace-view", "dropped-tools"),
        ("#trace-view", "double-bos"),
        ("#trace-view", "stop-token-untrained"),
        ("#tokens-view", "User turns are trained"),
        ("#trace-view", "Press Score"),
        ("#trace-view", "prefix-break"),
        ("#trace-view", "results-out-of-order"),
        ("#parser-view", "discarded-text"),
        ("#trace-view", "13 tiles"),
    ]
    faulty_examples = list(examples.EXAMPLES)[1:]
    for name, (view, fault) in zip(faulty_examples, faults, strict=True):
        expect(page.get_by_label("Load an example")).to_have_value("")
        choose(page, "Load an example", name)
        expect(page.locator(view).locator("visible=true")).to_contain_text(fault)


@pytest.mark.model
def test_editing_tokens_errors_and_separate_sessions(page, app):
    page.goto(app)
    choose(page, "Model", SMOL)
    set_request(page, '{"messages": [')
    press(page, "Run")
    expect(page.locator("#trace-status")).to_contain_text("line 1, column 15")
    expect(page.get_by_label("Request JSON")).to_have_value('{"messages": [')
    body = json.dumps({"messages": [user(HOSTILE)]})
    set_request(page, f"curl http://x/v1 -d '{body}'")
    press(page, "Chat")
    expect(page.get_by_label("Message 0 text")).to_have_value(HOSTILE)

    open_tab(page, "Template")
    editor = page.get_by_label("Template editor")
    prompt = page.locator("#template-view").get_by_label("Prompt text")
    expect(prompt).to_contain_text(HOSTILE)
    editor.fill("{{ 'a' * 10**10 }}")
    expect(page.locator("#template-view")).to_contain_text("was stopped")
    editor.fill("{{ messages[0].content }}\nEDITED")
    prompt.get_by_text("EDITED").click()
    expect(page.locator(".wb-mirror .wb-chosen")).to_have_text("EDITED")
    press(page, "Lint")
    expect(page.locator("#template-report")).to_contain_text("dropped-tools")
    press(page, "Diff")
    expect(page.locator("#template-report")).to_contain_text("Difference 1 of")

    open_tab(page, "Tokens")
    page.locator("#tokens-view .wb-token").first.click()
    page.keyboard.press("ArrowRight")
    expect(page.locator("#tokens-view")).to_contain_text("Token 1 · id 230 · bytes 8c · user")
    image = {"name": "a.png", "mimeType": "image/png", "buffer": encoded(circle("red"))}
    page.locator("#request input[type=file]").set_input_files(image)
    expect(page.locator("#request img")).to_be_visible()

    other_page = page.context.new_page()
    other_page.goto(app)
    open_tab(other_page, "Template")
    other_prompt = other_page.locator("#template-view").get_by_label("Prompt text")
    expect(other_prompt).to_contain_text("start_of_role")


@pytest.mark.model
def test_profile_requests_and_audit(page, app):
    page.goto(app)
    choose(page, "Model", SMOL)
    set_request(page, json.dumps({"messages": [user("Count.")], "max_tokens": 3}))
    open_tab(page, "Profile")
    press(page, "Profile")
    expect(page.locator("#profile-view")).to_contain_text("bandwidth floor")

    open_tab(page, "Requests")
    choose(page, "Sender", "Sent by clients")
    expect(page.locator("#requests-list")).to_contain_text("None matches")
    request = {"model": SMOL, "messages": [user(HOSTILE)], "max_tokens": 2}
    httpx.post(f"{app}/v1/chat/completions", json=request, timeout=120)
    page.get_by_title("Open this trace").click()
    expect(page.locator("#requests-view")).to_contain_text("window.pwned")

    open_tab(page, "Audit")
    press(page, "Audit")
    press(page, "Open row 7")
    expect(page.locator("#audit-row")).to_contain_text("control-token-in-input")


def test_a_histograms_bars_stand_where_its_axis_says(page, tmp_path):
    tally = Tally(None)
    tally.add(RowResult(1, "chat", 100, 32, []))
    open_record(page, tally.report("rows", "model", complete=True), tmp_path / "a.html")
    card = page.get_by_label("Share of a row")
    chart = card.locator(".wb-chart").bounding_box()
    bar = card.locator("[title$=': 1 row']").bounding_box()
    expect(card.locator(".wb-axis")).to_have_text("0100%")
    assert (bar["x"] - chart["x"]) / chart["width"] == pytest.approx(0.3, abs=0.01)


def test_the_parser_app_alone_needs_no_torch(page, tmp_path):
    (tmp_path / "torch.py").write_text("raise ImportError('no torch here')")
    command = [sys.executable, ROOT / "apps/parser_app.py"]
    with workbench_process(command=command, PYTHONPATH=str(tmp_path)) as url:
        page.goto(url)
        press(page, "Next transition")
        expect(page.locator(".wb-lit")).to_contain_text("reasoning")
        for _ in range(3):
            page.keyboard.press("ArrowRight")
        expect(page.locator(".wb-step")).to_contain_text("Held back</th")
        press(page, "Check every chunking")
        expect(page.locator("#parser-report")).to_contain_text("The same message under all")
        page.get_by_text("Tools, your own format").click()
        page.get_by_label("Model output: text").fill('<call>tide:{"port": "Brest"}</call>')
        page.get_by_label("Your format (TOML)", exact=True).fill(OWN_FORMAT)
        call = page.locator("#parser-view .wb-field > :not(.wb-call-id)")
        expect(call).to_have_text(["tide", '{"port": "Brest"}'])
        page.goto("about:blank")


def test_the_html_file_counts_code_points(page, tmp_path):
    template = "{% for m in messages %}🌊{{ m.content }}\n{% endfor %}"
    open_record(page, wb.render([user(HOSTILE), user("second")], template), tmp_path / "a.html")
    expect(page.locator(".wb-piece[title^='messages[1].content']")).to_have_text("second")
    expect(page.get_by_label("Prompt text")).to_contain_text(HOSTILE)


def test_the_html_file_keeps_a_large_output_light(page, tmp_path):
    open_record(page, wb.parse(["tide "] * 50_000, "hermes"), tmp_path / "a.html")
    expect(page.get_by_text("Step 50,000 of 50,000")).to_be_visible()
    assert page.locator("*").count() < 3000


@pytest.mark.model
def test_a_request_is_shown_with_its_own_numbers_and_order(page, tmp_path):
    wanted = {"b": 1.0, "2": 12345678901234567890}
    requests = {
        "Request": {"messages": [user("a")], "chat_template_kwargs": wanted},
        "Llama Stack request": {
            "model_id": "m",
            "messages": [user("a")],
            "sampling_params": {},
            "more": wanted,
        },
    }
    for label, request in requests.items():
        open_record(page, wb.trace(request, SMOL, generate=False), tmp_path / "a.html")
        pane = page.get_by_label(label, exact=True).first
        expect(pane).to_contain_text('"b": 1.0, "2": 12345678901234567890')


def test_the_selection_is_linked_to_a_request_of_another_protocols_shape(page):
    request = {
        "messages": [{"role": "user", "content": "When?", "context": "An almanac."}],
        "tools": [{"tool_name": "get_tide"}],
        "sampling_params": {"max_tokens": 5},
    }
    rendered = wb.render([user("a")], "{{ messages[0].content }}")
    prompt = json.loads(payload(rendered))["data"]
    prompt["text"] = "get_tideAn almanac."
    prompt["spans"] = [
        [0, 8, 1, 1, "tools[0].tool_name", None, None],
        [8, 19, 1, 1, "messages[0].context", 0, None],
    ]
    trace = {"request": json.dumps(request), "prompt": prompt, "choices": [], "findings": []}
    mount_payload(page, {"kind": "Trace", "data": trace})
    request_pane = page.get_by_role("group", name="Request")
    prompt_card = page.get_by_label("Prompt", exact=True)

    prompt_card.get_by_text("get_tide").click()
    expect(request_pane.locator(".wb-chosen")).to_have_text('"tool_name": "get_tide"')
    request_pane.get_by_text('"context"').click()
    expect(prompt_card.locator(".wb-chosen.wb-user")).to_have_text("An almanac.")
    request_pane.get_by_text('"max_tokens"').click()
    expect(prompt_card).to_contain_text("sampling_params.max_tokens is not in the prompt.")


def test_a_finding_says_who_is_at_fault_only_if_that_is_known(page):
    finding = {"code": "a-code", "severity": "error", "message": "Wrong.", "line": 2}
    findings = [finding | {"blame": "template"}, finding | {"blame": None}, finding]
    mount_payload(page, {"kind": "Report", "data": {"findings": findings}})
    notes = page.locator(".wb-finding .wb-note")
    expect(notes).to_have_text(["line 2 · at fault: template", "line 2", "line 2"])


def test_an_audits_cause_says_who_is_at_fault_only_if_that_is_known(page):
    content = json.loads(payload(Tally(None).report("rows", "model", complete=True)))
    cause = {"code": "a-code", "severity": "error", "count": 1, "lines": [1], "examples": {}}
    content["data"]["findings"] = [cause | {"blame": "data"}, cause | {"blame": None}]
    mount_payload(page, content)
    first_cells = page.get_by_label("Causes").locator("td:first-child")
    expect(first_cells).to_have_text(["✕ a-codeat fault: data", "✕ a-code"])


def test_widgets_in_jupyterlab(page, tmp_path):
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    cell = nbformat.v4.new_code_cell(NOTEBOOK_CODE)
    nbformat.write(nbformat.v4.new_notebook(cells=[cell], metadata=kernel), tmp_path / "a.ipynb")

    with jupyterlab(tmp_path) as url:
        page.goto(f"{url}/lab/tree/a.ipynb?token=t")
        expect(page.get_by_text("| Idle")).to_be_visible()
        page.locator(".jp-Cell .cm-content").click()
        page.keyboard.press("Control+Enter")
        expect(page.locator(".wb-line.wb-chosen")).to_contain_text("first")

        left, right = [widget.bounding_box() for widget in page.locator(".wb-root").all()]
        assert left["x"] + left["width"] <= right["x"]
        assert abs(left["width"] - right["width"]) < 2
        label = page.locator(".wb-step dt").first.bounding_box()
        value = page.locator(".wb-step dd").first.bounding_box()
        assert label["y"] == value["y"]

        page.locator(".wb-piece.wb-user").first.click()
        chosen = tmp_path / "chosen.txt"
        wait_until(lambda: chosen.exists() and chosen.read_text() == "messages[0].content")
        frame = page.frame_locator("iframe[title=chat-workbench]")
        expect(frame.get_by_label("Prompt text")).to_contain_text("window.pwned")
        page.goto("about:blank")
