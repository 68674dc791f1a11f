"""The frame: every tab fits the window, has one primary action, and can be read in both themes."""

import json
import re
import threading

import pytest
from playwright.sync_api import expect

import workbench as wb
from tests.browsing import choose, download, open_tab, press, set_request, shown_script, upload
from tests.servers import QuietHandler, http_server, workbench_process
from tests.support import SMOL, user

pytestmark = [pytest.mark.browser, pytest.mark.model]

# Each tab, and the part of its main result that must be on screen.
RESULTS = {
    "Trace": "#trace-view [aria-label='Answer']",
    "Template": "#template-view [aria-label='Prompt text']",
    "Tokens": "#tokens-view .wb-pane",
    "Diff": "#diff-view .wb-pane",
    "Parser": "#parser-view .wb-message",
    "Profile": "#profile-view .wb-facts",
    "Requests": "#requests-list tbody tr",
    "Audit": "#audit-view .wb-facts",
}
TABS_WITHOUT_THE_REQUEST = ("Parser", "Requests", "Audit")

THREE_FRAMES = """async () => {
  for (let frame = 0; frame < 3; frame++) await new Promise(requestAnimationFrame);
}"""
LAYOUT_FAULTS = """() => {
  const faults = [];
  const name = (node) => node.id || node.textContent.trim().slice(0, 30) || node.className;
  const shown = (selector) =>
    [...document.querySelectorAll(selector)].filter((node) => node.checkVisibility());
  const boxes = shown(`#top nav, #top .wb-tools, #frame .toolbar > *, #request, .block.fills,
    .block.status, .block.python`).filter((node) => !node.closest(".form-pane"));
  for (const [index, node] of boxes.entries()) {
    const box = node.getBoundingClientRect();
    if (box.left < 0 || box.right > innerWidth + 1 || box.bottom > innerHeight + 1) {
      faults.push(`${name(node)} is outside the window`);
    }
    for (const later of boxes.slice(index + 1)) {
      const other = later.getBoundingClientRect();
      const width = Math.min(box.right, other.right) - Math.max(box.left, other.left);
      const height = Math.min(box.bottom, other.bottom) - Math.max(box.top, other.top);
      if (width > 1 && height > 1) faults.push(`${name(node)} overlaps ${name(later)}`);
    }
  }
  const containers = "html, #top nav, #frame :is(.pane, .control, .wb-fill), .wb-requests > *";
  for (const node of shown(containers)) {
    if (node.scrollWidth > node.clientWidth + 1) faults.push(`${name(node)} scrolls sideways`);
  }
  if (document.documentElement.scrollHeight > innerHeight) faults.push("the page scrolls");
  return faults;
}"""
FAINT_TEXTS = """() => {
  const pen = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  function luminance(layers) {
    for (const colour of layers) {
      pen.fillStyle = colour;
      pen.fillRect(0, 0, 1, 1);
    }
    const [red, green, blue] = [...pen.getImageData(0, 0, 1, 1).data].map((byte) =>
      byte <= 10 ? byte / 255 / 12.92 : ((byte / 255 + 0.055) / 1.055) ** 2.4);
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue;
  }
  const faint = [];
  for (const node of document.querySelectorAll("#frame *:not(svg *, .wb-editor textarea)")) {
    const texts = [...node.childNodes].filter((child) => child.nodeType === Node.TEXT_NODE);
    const text = node.matches("input:not([type=checkbox], [type=radio], [type=range])")
      ? node.value : texts.map((child) => child.data).join("").trim();
    if (!text || !node.checkVisibility() || node.closest(":disabled")) continue;
    const layers = [];
    for (let outer = node; outer; outer = outer.parentElement) {
      layers.unshift(getComputedStyle(outer).backgroundColor);
    }
    const pair = [luminance(layers), luminance([...layers, getComputedStyle(node).color])];
    const ratio = (Math.max(...pair) + 0.05) / (Math.min(...pair) + 0.05);
    if (ratio < 4.5) faint.push(`${text.slice(0, 30)}: ${ratio.toFixed(1)}`);
  }
  return faint;
}"""


@pytest.fixture(scope="module")
def app():
    with workbench_process("--model", SMOL) as url:
        yield url


def fill_every_tab(page):
    """Make each tab's result, by the keyboard."""
    set_request(page, json.dumps({"messages": [user("Name a harbour.")], "max_tokens": 2}))
    page.keyboard.press("Control+Enter")
    expect(page.locator("#trace-view")).to_contain_text("Finishlength")
    open_tab(page, "Profile")
    page.get_by_label("Runs", exact=True).fill("1")
    for name in ("Profile", "Diff", "Audit"):
        open_tab(page, name)
        expect(page.get_by_role("tab", name=name)).to_have_attribute("aria-selected", "true")
        page.keyboard.press("Control+Enter")
        expect(page.locator(RESULTS[name]).first).to_be_visible()


def test_every_tab_fits_the_window_and_can_be_read(page, app):
    page.set_viewport_size({"width": 1280, "height": 720})
    page.goto(app)
    fill_every_tab(page)
    page.add_style_tag(content="* { transition: none !important; }")
    faults = {}
    for name, result in RESULTS.items():
        open_tab(page, name)
        page.set_viewport_size({"width": 1280, "height": 720})
        expect(page.locator(result).first).to_be_in_viewport(ratio=0.99)
        expect(page.locator(".wb-primary:visible")).to_have_count(1)
        expect(page.locator("#request")).to_be_visible(visible=name not in TABS_WITHOUT_THE_REQUEST)
        for is_dark in (True, False):
            page.evaluate("isDark => document.body.classList.toggle('dark', isDark)", is_dark)
            faults[name, is_dark] = page.evaluate(FAINT_TEXTS)
            for width in (700, 960, 1280):
                page.set_viewport_size({"width": width, "height": 720})
                page.evaluate(THREE_FRAMES)  # A pane wraps its rows a frame after it is resized.
                faults[name, is_dark, width] = page.evaluate(LAYOUT_FAULTS)
    assert {place: found for place, found in faults.items() if found} == {}

    open_tab(page, "Trace")
    request = page.locator("#request")
    view = page.locator("#trace-view")
    width = request.bounding_box()["width"]
    grip = page.get_by_label("Resize the left pane").locator("visible=true").bounding_box()
    page.mouse.move(grip["x"] + 2, 400)
    page.mouse.down()
    page.mouse.move(grip["x"] + 102, 400)
    page.mouse.up()
    assert request.bounding_box()["width"] == pytest.approx(width + 100, abs=2)
    press(page, "Request")
    expect(request).to_be_hidden()
    assert view.bounding_box()["width"] == 1280

    # The two checks do find what they look for.
    page.add_style_tag(content=".stopper { margin-left: -40px !important; }")
    assert "Run overlaps Stop" in page.evaluate(LAYOUT_FAULTS)
    page.add_style_tag(content="h1 { color: #999 !important; }")
    assert page.evaluate(FAINT_TEXTS) == ["chat-workbench: 2.8"]


def test_stop_ends_a_silent_servers_profile_and_errors_stay_in_view(page, app):
    arrived = threading.Event()

    class Silent(QuietHandler):
        def do_GET(self):
            self.reply(200, b'{"data": [{"id": "served"}]}')

        def do_POST(self):
            arrived.set()
            self.rfile.read()  # Until the client hangs up.

    page.set_viewport_size({"width": 1280, "height": 720})
    page.goto(app)
    open_tab(page, "Profile")
    stop = page.locator("#profile-tab").get_by_role("button", name="Stop")
    status = page.locator("#profile-status")
    expect(stop).to_be_disabled()
    with http_server(Silent) as url:
        page.get_by_label("A server's base URL").fill(url)
        press(page, "Profile")
        expect(stop).to_be_enabled()
        expect(status).to_be_in_viewport()
        assert arrived.wait(60)
        stop.click()
        expect(status).to_have_text("Stopped before the first run ended.")
    expect(stop).to_be_disabled()
    expect(page.locator("#profile-view .wb-finding")).to_have_count(0)

    open_tab(page, "Trace")
    page.get_by_label("Response", exact=True).first.scroll_into_view_if_needed()
    set_request(page, "{")
    press(page, "Run")
    expect(page.locator("#trace-status .wb-finding")).to_be_in_viewport(ratio=1)


def test_either_side_of_a_diff_is_picked_pasted_or_uploaded(page, app, tmp_path):
    config = {"bos_token": "<BEGIN>", "chat_template": "{{ bos_token }}{{ messages[0].content }}"}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    page.goto(app)
    open_tab(page, "Diff")
    view = page.locator("#diff-view")
    choose(page, "Left side", "A pasted template")
    page.get_by_label("Left template", exact=True).fill("Pasted: {{ messages[0].content }}")
    with page.expect_file_chooser() as chooser:
        page.locator("#diff_right").get_by_role("button", name="Upload").click()
    chooser.value.set_files(tmp_path / "tokenizer_config.json")
    expect(page.get_by_label("Right template", exact=True)).to_have_value(re.compile("<BEGIN>"))
    press(page, "Compare")
    expect(view.get_by_label("left side")).to_contain_text("Pasted:")
    expect(view.get_by_label("right side")).to_contain_text("<BEGIN>")
    expect(view).to_contain_text("dropped-tools")
    expect(shown_script(page)).to_have_value(re.compile("special_tokens={'bos_token': '<BEGIN>'}"))

    choose(page, "Left side", "Another model")
    expect(page.locator("#diff-view-stale")).to_contain_text("Press Compare")
    page.get_by_label("Left model or path").fill(SMOL)
    page.keyboard.press("Enter")
    expect(view.get_by_label("left side")).to_contain_text("<|im_start|>")


def test_text_and_ids_convert_and_a_shipped_format_opens_in_the_editor(page, app):
    page.goto(app)
    open_tab(page, "Tokens")
    box = page.get_by_label("Text or ids", exact=True)
    page.get_by_role("radio", name="Plain text").check()
    box.fill("high tide")
    page.get_by_role("radio", name="Token ids").check()
    expect(box).to_have_value(str(wb.tokenize("high tide", SMOL).ids))
    box.fill(str(wb.tokenize("low water", SMOL).ids))
    page.get_by_role("radio", name="Plain text").check()
    expect(box).to_have_value("low water")
    editor = box.bounding_box()
    assert page.locator("#tokens-view").bounding_box()["y"] - editor["y"] < 150  # No gap between.

    open_tab(page, "Parser")
    view = page.locator("#parser-view")
    expect(view).to_contain_text("Choose it in the Format box")
    choose(page, "Format", "hermes")
    press(page, "Edit the format")
    toml = page.get_by_label("Your format (TOML)", exact=True)
    expect(toml).to_have_value(re.compile("<tool_call>"))
    toml.fill(toml.input_value().replace("tool_call>", "call>"))
    page.get_by_label("Model output: text").fill('<call>{"name": "tide", "arguments": {}}</call>')
    expect(view.locator(".wb-message .wb-name")).to_have_text("tide")
    page.get_by_label("Use for Run").check()
    open_tab(page, "Trace")
    page.get_by_label("max_tokens").fill("1")
    press(page, "Run")
    expect(page.locator("#trace-view")).to_contain_text("Parsed with the Parser tab's format")


def test_any_row_of_an_audit_opens(page, app, tmp_path):
    clean = {"messages": [user("When?"), {"role": "assistant", "content": "At six."}]}
    (tmp_path / "rows.jsonl").write_text(json.dumps(clean) + '\n{"messages": [oops\n{"a": 1}\n')
    page.goto(app)
    open_tab(page, "Audit")
    upload(page, "Upload a dataset", tmp_path / "rows.jsonl")
    expect(page.locator("#dataset-chip")).to_contain_text("rows.jsonl")
    press(page, "Audit")
    expect(page.locator("#audit-view")).to_contain_text("Datasetrows.jsonl")
    page.reload()
    row = page.locator("#audit-row")
    press(page, "Open row 2")
    expect(row).to_contain_text("unreadable-row")
    expect(row).to_contain_text('{"messages": [oops')
    expect(page.get_by_label("Row", exact=True)).to_have_value("2")
    page.get_by_label("Row", exact=True).fill("1")
    press(page, "Open the row")
    expect(row.get_by_label("Prompt text")).to_contain_text("At six.")
    expect(row).to_be_in_viewport(ratio=0.99)
    page.get_by_label("Row", exact=True).fill("4")
    press(page, "Open the row")
    expect(page.locator("#audit-status")).to_contain_text("There is no row at line 4")
    assert len(download(page, "Rows as CSV", tmp_path).read_text().splitlines()) == 4

    press(page, "Workspace")
    saved = download(page, "Save as a file", tmp_path)
    press(page, "Workspace")
    upload(page, "Open a file", saved)
    expect(page.locator("#audit-status")).not_to_contain_text("There is no row")
    expect(page.locator("#dataset-chip")).not_to_contain_text("rows.jsonl")
    press(page, "Audit")
    expect(page.locator("#audit-status")).to_contain_text(
        "of rows.jsonl, which is no longer chosen"
    )
