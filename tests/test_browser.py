"""The three hosts in Chromium."""

import json
import os
import subprocess
import sys

import httpx
import pytest
from playwright.sync_api import expect

import workbench as wb
from tests.browsing import choose, open_tab, press, set_request
from tests.pictures import circle, encoded
from tests.servers import free_port, is_up, process, wait_until, workbench_process
from tests.support import ROOT, SMOL, user
from workbench import examples
from workbench.auditing.report import Tally
from workbench.auditing.rows import Checked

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


@pytest.mark.model
def test_the_weather_run(page, app, tmp_path):
    page.goto(app)
    view = page.locator("#trace-view")
    expect(view).to_contain_text("A recorded trace")
    press(page, "Run")
    expect(page.locator("#trace-status")).to_contain_text("get_weather")
    expect(view.get_by_label("Answer")).to_contain_text('{"city": "Paris"}')
    expect(view).not_to_contain_text("A recorded trace")
    view.get_by_label("Request", exact=True).last.get_by_text("What is the weather").click()
    expect(view.get_by_label("Prompt", exact=True)).to_contain_text(
        "messages[0].content · written at line"
    )
    page.screenshot(path=os.environ.get("WORKBENCH_SCREENSHOT", tmp_path / "run.png"))
    with page.expect_download() as download:
        press(page, "Save")
    assert wb.Trace.load(download.value.path()).response.choices[0].finish_reason == "tool_calls"
    press(page, "Append the reply")
    expect(page.get_by_label("Message 3 role")).to_have_value("tool")


@pytest.mark.model
def test_each_example_shows_its_fault(page, app):
    page.goto(app)
    shown = [
        "dropped-tools",
        "double-bos",
        "stop-token-untrained",
        "prefix-break",
        "discarded-text",
        "13 tiles",
    ]
    for name, fault in zip(list(examples.EXAMPLES)[1:], shown, strict=True):
        expect(page.get_by_label("Load an example")).to_have_value("")
        choose(page, "Load an example", name)
        expect(
            page.locator("#parser-view" if "Kimi" in name else "#trace-view").locator(
                "visible=true"
            )
        ).to_contain_text(fault)


@pytest.mark.model
def test_editing_tokens_errors_and_separate_sessions(page, app):
    page.goto(app)
    choose(page, "Model", SMOL)
    set_request(page, '{"messages": [')
    press(page, "Run")
    expect(page.locator("#trace-status")).to_contain_text("line 1, column 15")
    expect(page.get_by_label("Request JSON")).to_have_value('{"messages": [')
    set_request(page, f"curl http://x/v1 -d '{json.dumps({'messages': [user(HOSTILE)]})}'")
    press(page, "Chat")
    expect(page.get_by_label("Message 0 text")).to_have_value(HOSTILE)
    open_tab(page, "Template")
    editor, prompt = (
        page.get_by_label("Template editor"),
        page.locator("#template-view").get_by_label("Prompt text"),
    )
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
    page.locator("#request input[type=file]").set_input_files(
        {"name": "a.png", "mimeType": "image/png", "buffer": encoded(circle("red"))}
    )
    expect(page.locator("#request img")).to_be_visible()
    other = page.context.new_page()
    other.goto(app)
    open_tab(other, "Template")
    expect(other.locator("#template-view").get_by_label("Prompt text")).to_contain_text(
        "start_of_role"
    )


@pytest.mark.model
def test_profile_requests_and_audit(page, app):
    page.goto(app)
    choose(page, "Model", SMOL)
    set_request(page, json.dumps({"messages": [user("Count.")], "max_tokens": 3}))
    open_tab(page, "Profile")
    press(page, "Profile")
    expect(page.locator("#profile-view")).to_contain_text("bandwidth floor")
    open_tab(page, "Requests")
    expect(page.locator("#requests-list")).to_contain_text("None yet")
    httpx.post(
        f"{app}/v1/chat/completions",
        json={"model": SMOL, "messages": [user(HOSTILE)], "max_tokens": 2},
        timeout=120,
    )
    page.get_by_title("Open this trace").click()
    expect(page.locator("#requests-view")).to_contain_text("window.pwned")
    open_tab(page, "Audit")
    press(page, "Audit")
    press(page, "Open row 7")
    expect(page.locator("#audit-row")).to_contain_text("control-token-in-input")


def test_a_histograms_bars_stand_where_its_axis_says(page, tmp_path):
    tally = Tally(None)
    tally.add(Checked(1, "chat", 100, 32, []))
    tally.report("rows", "model", complete=True).to_html(tmp_path / "a.html")
    page.goto((tmp_path / "a.html").as_uri())
    card = page.get_by_label("Share of a row")
    chart, bar = (card.locator(each).bounding_box() for each in (".wb-chart", "[title$=': 1 row']"))
    expect(card.locator(".wb-axis")).to_have_text("0100%")
    assert (bar["x"] - chart["x"]) / chart["width"] == pytest.approx(0.3, abs=0.01)


def test_the_parser_app_alone_needs_no_torch(page, tmp_path):
    (tmp_path / "torch.py").write_text("raise ImportError('no torch here')")
    with workbench_process(
        command=[sys.executable, ROOT / "apps/parser_app.py"], PYTHONPATH=str(tmp_path)
    ) as url:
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
        page.get_by_label("Your format (TOML)").fill(OWN_FORMAT)
        expect(page.locator("#parser-view .wb-message")).to_have_text('tide{"port": "Brest"}')
        page.goto("about:blank")


def test_the_html_file_counts_code_points_and_keeps_a_large_output_light(page, tmp_path):
    wb.render(
        [user(HOSTILE), user("second")], "{% for m in messages %}🌊{{ m.content }}\n{% endfor %}"
    ).to_html(tmp_path / "a.html")
    page.goto((tmp_path / "a.html").as_uri())
    expect(page.locator(".wb-piece[title^='messages[1].content']")).to_have_text("second")
    expect(page.get_by_label("Prompt text")).to_contain_text(HOSTILE)
    wb.parse(["tide "] * 50_000, "hermes").to_html(tmp_path / "b.html")
    page.goto((tmp_path / "b.html").as_uri())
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
        wb.trace(request, SMOL, generate=False).to_html(tmp_path / "a.html")
        page.goto((tmp_path / "a.html").as_uri())
        expect(page.get_by_label(label, exact=True).first).to_contain_text(
            '"b": 1.0, "2": 12345678901234567890'
        )


def test_widgets_in_jupyterlab(page, tmp_path):
    import nbformat

    code = f"""import workbench as wb
from ipywidgets import HBox
from workbench.widgets import ParserWidget, TemplateWidget
prompt = wb.render([{user(HOSTILE)!r}], "first\\n{{{{ messages[0].content }}}}")
widget = TemplateWidget(prompt, selection={{"line": 1}})
widget.observe(lambda change: open("chosen.txt", "w").write(str(change.new["path"])), "selection")
display(HBox([widget, ParserWidget(wb.parse("a", "hermes"))]), prompt)"""
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    nbformat.write(
        nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code)], metadata=kernel),
        tmp_path / "a.ipynb",
    )
    port, folders = (
        free_port(),
        {name: str(tmp_path / name) for name in ("JUPYTER_CONFIG_DIR", "JUPYTER_RUNTIME_DIR")},
    )
    flags = [
        "--ip=127.0.0.1",
        f"--port={port}",
        "--no-browser",
        "--allow-root",
        "--IdentityProvider.token=t",
        "--LabApp.news_url=None",
        "--LabApp.extension_manager=readonly",
    ]
    flags += ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]

    with process(
        [sys.executable, "-m", "jupyterlab", *flags],
        cwd=tmp_path,
        env=os.environ | folders,
        stderr=subprocess.DEVNULL,
    ):
        wait_until(lambda: is_up(f"http://127.0.0.1:{port}/api"))
        page.goto(f"http://127.0.0.1:{port}/lab/tree/a.ipynb?token=t")
        expect(page.get_by_text("| Idle")).to_be_visible()
        page.locator(".jp-Cell .cm-content").click()
        page.keyboard.press("Control+Enter")
        expect(page.locator(".wb-line.wb-chosen")).to_contain_text("first")
        left, right = (each.bounding_box() for each in page.locator(".wb-root").all())
        assert left["x"] + left["width"] <= right["x"] and abs(left["width"] - right["width"]) < 2
        label, value = (
            page.locator(f".wb-step {tag}").first.bounding_box() for tag in ("dt", "dd")
        )
        assert label["y"] == value["y"]
        page.locator(".wb-piece.wb-user").first.click()
        wait_until(
            lambda: (
                (tmp_path / "chosen.txt").exists()
                and (tmp_path / "chosen.txt").read_text() == "messages[0].content"
            )
        )
        expect(
            page.frame_locator("iframe[title=chat-workbench]").get_by_label("Prompt text")
        ).to_contain_text("window.pwned")
        page.goto("about:blank")
