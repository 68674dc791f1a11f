"""The workspace: it outlasts a reload and a restart, and actions work on what is on screen."""

import json
import re
from contextlib import contextmanager

import httpx
import pytest
from playwright.sync_api import expect

import workbench as wb
from tests.browsing import OpenRequests, choose, download, open_tab, press, set_request, upload
from tests.servers import free_port, wait_until, workbench_process
from tests.support import GRANITE, ROOT, SMOL, user
from workbench.ui.workspace import Workspace

pytestmark = [pytest.mark.browser, pytest.mark.model]

KEY = "sk-tide0123456789abcdefTIDE"
SHARED_KEY = "harbour-0123456789"
OWN_TEMPLATE = "MINE {{ messages[0].content }}"


@pytest.fixture(scope="module")
def data_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("data")


@pytest.fixture(scope="module")
def app(data_folder):
    with workbench_process("--model", SMOL, WORKBENCH_DATA_DIR=str(data_folder)) as url:
        yield url


@contextmanager
def another_browser(browser, **options):
    """A page that shares no storage with any other."""
    context = browser.new_context(viewport={"width": 1280, "height": 720}, **options)
    context.set_default_timeout(120_000)
    yield context.new_page()
    context.close()


def ask(page, text, **fields):
    set_request(page, json.dumps({"messages": [user(text)], "max_tokens": 2, **fields}))


def expect_saved(page):
    expect(page.locator("#saving")).to_have_text("Saved")


def edit_template(page, source):
    open_tab(page, "Template")
    editor = page.get_by_label("Template editor")
    expect(editor).not_to_have_value("")
    editor.fill(source)
    expect(page.locator("#template-view")).to_contain_text("an edited template")
    return editor


def test_work_outlasts_a_reload_and_travels_as_an_address_and_a_file(
    page, browser, app, data_folder, tmp_path
):
    page.goto(app)
    ask(page, "My own question.", api_key=KEY)
    press(page, "Run")
    expect(page.locator("#trace-view")).to_contain_text("Finishlength")
    open_tab(page, "Parser")
    choose(page, "Format", "hermes")
    editor = edit_template(page, OWN_TEMPLATE)
    press(page, "Lint")
    expect(page.locator("#template-report")).to_contain_text("dropped-tools")

    def expect_the_work(shown):
        open_tab(shown, "Template")
        expect(shown.get_by_label("Template editor")).to_have_value(OWN_TEMPLATE)
        expect(shown.locator("#template-report")).to_contain_text("dropped-tools")
        expect(shown.get_by_label("Message 0 text")).to_have_value("My own question.")
        expect(shown.get_by_label("Format", exact=True)).to_have_value("hermes")
        open_tab(shown, "Trace")
        expect(shown.locator("#trace-view")).to_contain_text("Finishlength")
        expect(shown.locator("#trace-view-stale")).to_contain_text(": the template has changed")

    page.reload()
    expect(editor).to_be_visible()
    expect_the_work(page)
    expect_saved(page)
    press(page, "Workspace")
    saved = download(page, "Save as a file", tmp_path)
    assert saved.name == "workspace.json"
    files = [saved, *(path for path in data_folder.rglob("*") if path.is_file())]
    assert [path.name for path in files if KEY.encode() in path.read_bytes()] == []

    press(page, "Workspace")
    press(page, "Copy its address")
    address = page.get_by_label("Address", exact=True).input_value()
    assert re.search(r"w=[0-9a-f]{32}", address)
    with another_browser(browser) as other:
        other.goto(address)
        expect_the_work(other)
        other.get_by_label("Message 0 text").fill("A visitor's change.")
        expect(other).not_to_have_url(re.compile(re.search(r"w=\w+", address)[0]))
        other.goto(address)
        expect(other.get_by_label("Message 0 text")).to_have_value("My own question.")

        other.goto(f"{app}/?w={'0' * 32}")
        expect(other.locator("#frame-status")).to_contain_text("no workspace at that address")
        press(other, "Workspace")
        expect(other.locator("#menu a")).to_contain_text([SMOL])  # The visitor's copy.
        upload(other, "Open a file", saved)
        expect(other.locator("#template-chip")).to_contain_text("your template")
        expect_the_work(other)
        press(other, "Undo")
        expect(other.locator("#trace-view")).to_contain_text("A recorded trace")

        press(other, "Workspace")
        upload(other, "Open a file", ROOT / "tests/cases/workspace-v1.json")
        expect(other.get_by_label("Message 0 text")).to_have_value("My own question.")
        expect_the_work(other)


def test_an_open_page_outlasts_a_restart_of_the_server(browser, tmp_path):
    wb.trace([user("From a file.")], SMOL, generate=False).save(tmp_path / "mine.json")
    flags = ("--port", str(free_port()))
    folder = {"WORKBENCH_DATA_DIR": str(tmp_path / "data")}
    with another_browser(browser) as page:
        requests = OpenRequests(page)
        with workbench_process(*flags, **folder) as url:
            page.goto(url)
            upload(page, "Open a trace", tmp_path / "mine.json")
            expect(page.locator("#trace-view")).to_contain_text("Opened from mine.json")
            expect_saved(page)
            open_tab(page, "Parser")
            expect(page.locator("#parser-view")).not_to_be_empty()
            requests.wait_for_none()  # If one breaks off, Gradio reloads the page later.
            page.evaluate("window.isFirstLoad = true")
        with workbench_process(*flags, **folder):
            open_tab(page, "Trace")
            saved = wb.Trace.load(download(page, "Save", tmp_path))
            assert saved.request.messages == [user("From a file.")]
            assert "From a file." in download(page, "Export HTML", tmp_path).read_text("utf-8")
            assert page.evaluate("window.isFirstLoad")
            requests.wait_for_none()
        page.get_by_label("Message 0 text").fill("Typed while it was down.")
        expect(page.locator("#saving")).to_contain_text("Not saved")
        address = page.url
        with workbench_process(*flags, **folder), another_browser(browser) as other:
            expect_saved(page)
            other.goto(address)
            expect(other.get_by_label("Message 0 text")).to_have_value("Typed while it was down.")
            expect(other.locator("#trace-view")).to_contain_text("Opened from mine.json")


def test_an_example_is_undone_whole_and_its_template_goes_with_its_model(page, app):
    page.goto(app)
    view = page.locator("#trace-view")
    chip = page.locator("#template-chip")
    model = page.get_by_label("Model", exact=True)
    choose(page, "Load an example", "A double BOS")
    expect(view).to_contain_text("double-bos")
    expect(chip).to_contain_text("the example's double_bos.jinja")
    expect(view).not_to_contain_text("your template")
    press(page, "Undo")
    expect(view).to_contain_text("A recorded trace")
    expect(chip).to_be_hidden()
    press(page, "Redo")
    expect(view).to_contain_text("double-bos")

    ask(page, "Another question.")
    choose(page, "Model", SMOL)
    model.fill(GRANITE)
    model.press("Enter")
    expect(chip).to_be_hidden()
    open_tab(page, "Template")
    expect(page.get_by_label("Template editor")).to_have_value(re.compile("start_of_role"))

    base_model = SMOL.removesuffix("-Instruct")
    model.fill(base_model)
    expect(page.get_by_role("option", name=SMOL)).to_be_visible()
    open_tab(page, "Parser")  # Where no model is loaded. Leaving the box takes its name.
    model.press("Enter")
    expect_saved(page)
    page.reload()
    expect(model).to_have_value(base_model)


def test_the_shown_choice_is_appended_and_save_waits_for_the_answer(page, app, tmp_path):
    page.goto(app)
    view = page.locator("#trace-view")
    ask(page, "Name any word.", n=2, temperature=2, seed=1, max_tokens=24, ignore_eos=True)
    press(page, "Run")
    expect(page.locator("#trace-status")).to_contain_text("Streaming")
    trace = wb.Trace.load(download(page, "Save", tmp_path))
    first, second = (choice.message.content for choice in trace.response.choices)
    assert first != second
    assert trace.finish_reason == "length"

    expect(view).to_contain_text("Finishlength")
    press(page, "Choice 1")
    press(page, "Append the reply")
    request = page.get_by_label("Request JSON")
    expect(request).to_have_value(re.compile("assistant"))
    assert json.loads(request.input_value())["messages"][1]["content"] == second
    open_tab(page, "Parser")
    press(page, "Take the trace's output")
    output = page.get_by_label("Model output: text")
    expect(output).not_to_have_value(re.compile("tide table"))
    assert "".join(json.loads(output.input_value())) == trace.choices[1].parse.text

    body = {"messages": [user("Count from one.")], "max_tokens": 3, "temperature": 0}
    answer = httpx.post(f"{app}/v1/chat/completions", json=body, timeout=120).json()
    open_tab(page, "Requests")
    page.locator("#requests-list").get_by_text("Count from one.").click()
    expect(page.locator("#requests-view")).to_contain_text("Count from one.")
    open_tab(page, "Parser")
    press(page, "Take the trace's output")
    content = answer["choices"][0]["message"]["content"]
    wait_until(lambda: "".join(json.loads(output.input_value())) == content)


def test_adapt_and_an_uploaded_config_hold_in_every_tab(page, app, tmp_path):
    page.goto(app)
    set_request(page, json.dumps([user([{"type": "text", "text": "In parts."}])]))
    open_tab(page, "Tokens")
    tokens = page.locator("#tokens-view")
    expect(tokens).to_contain_text("In parts.")
    page.get_by_label("Adapt the request").uncheck()
    expect(tokens).to_contain_text("render-error")
    open_tab(page, "Trace")
    press(page, "Run")
    expect(page.locator("#trace-view")).to_contain_text("render-error")
    page.get_by_label("Adapt the request").check()

    config = {
        "bos_token": "<BEGIN>",
        "eos_token": {"content": "<END>"},
        "chat_template": [
            {"name": "default", "template": "{{ bos_token }}plain{{ eos_token }}"},
            {"name": "tool_use", "template": "{{ bos_token }}tooled{{ eos_token }}"},
        ],
    }
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    open_tab(page, "Template")
    upload(page, "Open a template", tmp_path / "tokenizer_config.json")
    prompt = page.locator("#template-view").get_by_label("Prompt text")
    expect(prompt).to_have_text("<BEGIN>plain<END>")
    ask(page, "Hi", tools=[{"type": "function", "function": {"name": "get_tide"}}])
    expect(prompt).to_have_text("<BEGIN>tooled<END>")
    page.get_by_label("Template editor").fill("{{ bos_token }}edited")
    expect(prompt).to_have_text("<BEGIN>edited")
    ask(page, "Hi")
    expect(prompt).to_have_text("<BEGIN>plain<END>")
    expect(page.get_by_label("Template editor")).to_have_value(re.compile("plain"))

    press(page, "Workspace")
    saved = Workspace.load(download(page, "Save as a file", tmp_path))
    assert json.loads(saved.inputs["template"])["sources"]["tool_use"] == "{{ bos_token }}edited"


def test_on_a_shared_app_a_visitor_sees_only_their_own_work(browser):
    login = {"http_credentials": {"username": "anyone", "password": SHARED_KEY}}
    with (
        workbench_process("--model", SMOL, WORKBENCH_API_KEY=SHARED_KEY) as url,
        another_browser(browser, **login) as first,
        another_browser(browser, **login) as second,
    ):
        first.goto(url)
        ask(first, "A private question.")
        edit_template(first, "{{ raise_exception('No weights are needed.') }}")
        open_tab(first, "Trace")
        press(first, "Run")
        expect(first.locator("#trace-view")).to_contain_text("No weights are needed.")
        open_tab(first, "Requests")
        first.locator("#requests-list").get_by_text("A private question.").click()
        expect(first.locator("#requests-view")).to_contain_text("A private question.")
        expect_saved(first)

        second.goto(url)
        open_tab(second, "Requests")
        expect(second.locator("#requests-list")).to_contain_text("None yet")
        press(second, "Workspace")
        expect(second.locator("#menu a")).to_have_count(0)
        expect(second.locator("#frame")).not_to_contain_text("A private question.")

        second.goto(first.url)
        expect(second.locator("#requests-status")).to_contain_text("no longer in the history")
        open_tab(second, "Trace")
        expect(second.locator("#trace-view")).to_contain_text("A private question.")


def test_the_redact_switch_masks_every_file_that_is_saved(page, app, tmp_path):
    page.goto(app)
    body = {"messages": [user(f"Send {KEY} to ann@sea.org for Falcon")], "max_tokens": 2}
    set_request(page, f"DEBUG Request options: {{'json_data': {body!r}}}")
    press(page, "Run")
    expect(page.locator("#trace-view")).to_contain_text("Finishlength")
    assert KEY in download(page, "Save", tmp_path).read_text("utf-8")

    page.get_by_label("Redact", exact=True).check()
    expect(page.get_by_label("Download the request").first).to_be_hidden()
    expect(page.locator(".problem:visible")).to_have_count(0)
    press(page, "Workspace")
    page.get_by_label("Also redact").fill("Falcon")
    files = [download(page, "Save as a file", tmp_path)]
    files += [download(page, button, tmp_path) for button in ("Export HTML", "Save")]
    expect(page.locator("#trace-status")).to_contain_text("1 value as e-mail address")
    for path in files:
        assert "-redacted." in path.name
        assert not re.search(f"{KEY}|ann@sea|Falcon", path.read_text("utf-8"))
    assert wb.Trace.load(files[-1]).masked
    assert Workspace.load(files[0]).results["trace_view"].opened().masked

    upload(page, "Open a trace", files[-1])
    expect(page.locator("#trace-view")).to_contain_text("Masked as pattern 1")
