"""The app keeps what the user typed, and marks a result whose input has since changed."""

import base64
import json
import random
import re

import pytest
from PIL import Image
from playwright.sync_api import expect

import workbench as wb
from tests.browsing import choose, open_tab, press, set_request
from tests.pictures import circle, encoded
from tests.servers import workbench_process
from tests.support import GRANITE, SMOL, user
from tests.viewing import downloaded, watch_traffic
from workbench import examples

pytestmark = pytest.mark.browser

DROP_FILE = """(node, [name, type, bytes]) => {
  const dataTransfer = new DataTransfer();
  dataTransfer.items.add(new File([new Uint8Array(bytes)], name, { type }));
  node.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true }));
}"""


@pytest.mark.model
def test_old_results_say_so_and_replaced_work_comes_back(page, app):
    page.goto(app)
    stale = page.locator("#trace-view-stale")
    question = page.get_by_label("Message 0 text")
    question.fill("My own question.")
    expect(stale).to_contain_text("the request has changed")
    press(page, "Append the reply")
    expect(page.locator("#trace-status")).to_contain_text("an earlier version of the request")
    choose(page, "Load an example", "A double BOS")
    expect(page.locator("#trace-view")).to_contain_text("at line 2 and again at line 4")
    expect(stale).not_to_contain_text("Out of date")
    open_tab(page, "Template")
    editor = page.get_by_label("Template editor")
    expect(editor).to_have_value(examples.template("double_bos"))
    press(page, "Lint")
    page.locator("#template-report .wb-finding", has_text="dropped-tools").click()
    expect(page.locator(".wb-mirror .wb-chosen")).to_contain_text("for turn in messages")
    editor.fill("{{ messages[0].content }} MINE")
    report_stale = page.locator("#template-report-stale")
    expect(report_stale).to_contain_text("the template has changed. Press Lint")
    page.get_by_label("Close Lint").click()
    expect(page.locator("#template-report")).not_to_contain_text("dropped-tools")
    press(page, "Use the model's")
    expect(editor).to_have_value(re.compile("SmolLM"))
    press(page, "Undo")
    expect(editor).to_have_value("{{ messages[0].content }} MINE")
    open_tab(page, "Trace")
    expect(stale).to_contain_text("the template has changed")
    press(page, "Undo")
    expect(question).to_have_value("My own question.")
    press(page, "Redo")
    expect(question).not_to_have_value("My own question.")
    open_tab(page, "Template")
    expect(editor).to_have_value("{{ messages[0].content }} MINE")


@pytest.mark.model
def test_a_run_is_stopped_or_replaced(page, app):
    page.goto(app)
    choose(page, "Model", SMOL)
    request = {"messages": [user("Tell a story.")], "max_tokens": 2000, "ignore_eos": True}
    set_request(page, json.dumps(request))
    view = page.locator("#trace-view")
    status = page.locator("#trace-status")
    press(page, "Run")
    expect(status).to_contain_text("Streaming")
    press(page, "Stop")
    expect(view).to_contain_text("Finishabort")
    press(page, "Run")
    expect(status).to_contain_text("Streaming")
    choose(page, "Load an example", "A double BOS")
    expect(view).to_contain_text("double-bos")
    expect(status).not_to_contain_text("Streaming")
    open_tab(page, "Tokens")  # Time enough for the old run to end.
    page.get_by_role("radio", name="Plain text").check()
    page.get_by_label("Text or ids").fill("high tide at")
    expect(page.locator("#tokens-view .wb-token")).to_have_count(3)
    for _ in " at":
        page.keyboard.press("Backspace")
    expect(page.locator("#tokens-view .wb-token")).to_have_count(2)
    open_tab(page, "Trace")
    expect(view).to_contain_text("double-bos")


@pytest.mark.model
def test_ids_are_parsed_with_the_tokenizer_of_the_chosen_model(page, app):
    ids = wb.tokenize("high tide", SMOL).ids
    page.goto(app)
    open_tab(page, "Parser")
    page.get_by_label("Model output: text").fill(json.dumps(list(ids)))
    message = page.locator("#parser-view .wb-message")
    expect(message).to_contain_text(wb.tokenize(ids, GRANITE).text.strip())
    choose(page, "Model", SMOL)
    expect(message).to_contain_text("high tide")


def test_the_keyboard_keeps_its_place_in_the_request_editor(page, app):
    page.goto(app)
    page.get_by_role("button", name="+ Message").focus()
    for _ in range(2):
        page.keyboard.press("Enter")
    expect(page.get_by_label("Message 2 role")).to_have_value("user")


def test_undo_brings_back_a_removed_message_and_the_parsers_input(page, app):
    page.goto(app)
    question = page.get_by_label("Message 0 text")
    output = page.get_by_label("Model output: text")
    question.fill("Mine.")
    press(page, "Remove message 0")
    expect(question).to_have_count(0)
    press(page, "Undo")
    expect(question).to_have_value("Mine.")
    open_tab(page, "Parser")
    output.fill("My output.")
    press(page, "Take the trace's output")
    expect(output).to_have_value(re.compile("<tool_call>"))
    open_tab(page, "Trace")
    question.fill("Typed since.")
    press(page, "Undo")
    expect(output).to_have_value("My output.")
    expect(question).to_have_value("Typed since.")


def test_a_chat_edit_changes_only_its_own_field(page, app):
    schema = {
        "properties": {
            "b": {"minimum": 0.0, "maximum": 1e-07},
            "2": {"const": '"3": 1.0 \\'},
            "1": {},
        }
    }
    request = {
        "messages": [user("a")],
        "tools": [{"function": {"name": "f", "parameters": schema}}],
        "seed": 12345678901234567890,
        "temperature": 1.0,
        "logit_bias": {"9": -0.0, "5": -1},
    }
    page.goto(app)
    set_request(page, json.dumps(request))
    press(page, "Chat")
    expect(page.get_by_label("temperature")).to_have_value("1.0")
    page.get_by_label("Message 0 text").fill("b")
    page.get_by_text("Tool: f").click()
    page.get_by_label("Tool 0").press_sequentially(" ")
    press(page, "JSON")
    edited = request | {"messages": [user("b")]}
    expect(page.get_by_label("Request JSON")).to_have_value(json.dumps(edited, indent=2))


def test_the_chat_form_names_a_llama_stack_requests_tools_and_calls(page, app):
    call = {"call_id": "a", "tool_name": "get_tide", "arguments": {}}
    messages = [user("a"), {"role": "assistant", "content": "", "tool_calls": [call]}]
    page.goto(app)
    set_request(page, json.dumps({"messages": messages, "tools": [{"tool_name": "get_tide"}]}))
    press(page, "Chat")
    expect(page.locator("#request summary")).to_have_text(["Calls: get_tide", "Tool: get_tide"])


def test_broken_tool_json_is_kept_until_it_is_discarded(page, app):
    page.goto(app)
    page.get_by_text("Tool: get_weather").click()
    tool = page.get_by_label("Tool 0")
    tool.fill('{"mine": 1,}')
    expect(page.get_by_text("Broken JSON: nothing can run")).to_be_visible()
    press(page, "+ Message")
    expect(tool).to_have_value('{"mine": 1,}')
    expect(page.get_by_label("Message 1 role")).to_have_count(0)
    press(page, "Discard")
    expect(tool).to_have_value(re.compile("get_weather"))
    press(page, "+ Message")
    expect(page.get_by_label("Message 1 role")).to_have_count(1)


def test_a_file_can_be_dropped_anywhere_on_the_request(page, app):
    page.goto(app)
    editor = page.locator("#request")
    image = ["a.png", "image/png", list(encoded(circle("red")))]
    editor.get_by_role("heading").evaluate(DROP_FILE, ["notes.txt", "text/plain", [97]])
    expect(editor).to_contain_text("notes.txt is not an image")
    press(page, "+ Message")
    editor.get_by_role("heading").evaluate(DROP_FILE, image)
    expect(editor.locator(".wb-turn").first.locator("img")).to_have_count(1)
    page.get_by_label("Message 1 text").evaluate(DROP_FILE, image)
    expect(editor.locator(".wb-turn").last.locator("img")).to_have_count(1)
    expect(editor.locator("img")).to_have_count(2)


@pytest.mark.model
def test_an_opened_trace_brings_its_template(page, app, tmp_path):
    source = "MINE {{ messages[0].content }}"
    template = wb.Template(source, name="mine.jinja")
    wb.trace([user("a")], SMOL, template=template, generate=False).save(tmp_path / "mine.json")
    wb.trace([user("a")], SMOL, generate=False).save(tmp_path / "own.json")
    editor = page.get_by_label("Template editor")
    with workbench_process(str(tmp_path / "mine.json")) as url:
        page.goto(url)
        expect(page.locator("#trace-view .wb-facts").first).to_contain_text("Templatemine.jinja")
        open_tab(page, "Template")
        expect(editor).to_have_value(source)
        page.goto(app)
    sources_by_file = {"mine.json": source, "own.json": wb.Template.load(SMOL).source}
    for name, shown in sources_by_file.items():
        open_tab(page, "Trace")
        with page.expect_file_chooser() as chooser:
            press(page, "Open a trace")
        chooser.value.set_files(tmp_path / name)
        expect(page.locator("#trace-view")).to_contain_text(f"Opened from {name}")
        open_tab(page, "Template")
        expect(editor).to_have_value(shown)
    expect(page.locator("#template-view")).not_to_contain_text("an edited template")


@pytest.mark.model
def test_a_template_is_edited_only_while_it_differs(page, app):
    page.goto(app)
    choose(page, "Model", SMOL)
    open_tab(page, "Template")
    editor = page.get_by_label("Template editor")
    view = page.locator("#template-view")
    expect(editor).to_have_value(re.compile("SmolLM"))
    editor.press_sequentially("x")
    expect(view).to_contain_text("an edited template")
    editor.press("Backspace")
    expect(view).not_to_contain_text("an edited template")
    choose(page, "Model", GRANITE)
    expect(editor).to_have_value(re.compile("start_of_role"))
    editor.fill("{{ messages[0].content }}")
    expect(view).to_contain_text("an edited template")
    # Typing that the server has not heard of yet outlives a render of the text before it.
    editor.evaluate("area => area.value += ' unsent'")
    page.get_by_label("Message 0 text").fill("Another question.")
    expect(view.get_by_label("Prompt text")).to_contain_text("Another question.")
    expect(editor).to_have_value("{{ messages[0].content }} unsent")


@pytest.mark.model
def test_a_result_is_marked_after_an_error_or_a_change_of_the_tabs_own_input(page, app):
    page.goto(app)
    choose(page, "Model", SMOL)
    open_tab(page, "Audit")
    press(page, "Audit")
    expect(page.locator("#audit-view")).to_contain_text("Clean")
    audit_stale = page.locator("#audit-view-stale .wb-stale")
    page.get_by_label("Max length").fill("16")
    expect(audit_stale).to_have_count(1)
    page.get_by_label("Max length").fill("")
    expect(audit_stale).to_have_count(0)
    open_tab(page, "Template")
    press(page, "Diff")
    expect(page.get_by_label("Close Diff")).to_be_visible()
    page.get_by_label("Adapt the request").uncheck()
    report_stale = page.locator("#template-report-stale")
    expect(report_stale).to_contain_text("the input above has changed. Press Diff")
    open_tab(page, "Tokens")
    expect(page.locator("#tokens-view .wb-token").first).to_be_visible()
    set_request(page, "[")
    error_notice = page.get_by_text("this is from before the error").locator("visible=true")
    expect(error_notice).to_have_count(1)
    set_request(page, json.dumps([user("a")]))
    expect(page.locator("#tokens-view-stale .wb-stale")).to_have_count(0)
    open_tab(page, "Parser")
    choose(page, "Format", "your own")
    expect(page.locator("#parser-view-stale")).to_contain_text("from before the error")


@pytest.mark.model
def test_a_collapsed_tool_with_broken_json_does_not_run_as_it_was(page, app):
    page.goto(app)
    page.get_by_text("Tool: get_weather").click()
    page.get_by_label("Tool 0").fill('{"type": "function",}')
    page.get_by_text("Tool: get_weather").click()
    press(page, "Run")
    expect(page.locator("#trace-status")).to_contain_text(re.compile(r"line \d+, column.*JSON"))


@pytest.mark.model
def test_a_photo_is_sent_once_and_is_a_chip_in_the_form_and_in_json(page, app):
    noise = Image.frombytes("RGB", (600, 600), random.Random(0).randbytes(3 * 600 * 600))
    photo = encoded(noise)
    url = f"data:image/png;base64,{base64.b64encode(photo).decode()}"
    page.goto(app)
    choose(page, "Model", SMOL)
    open_tab(page, "Template")
    page.get_by_label("Template editor").fill(
        "{% for part in messages[0].content %}"
        "{{ part.text or part.image_url.url | length }} {% endfor %}"
    )
    sizes = watch_traffic(page)
    image = {"name": "my photo.png", "mimeType": "image/png", "buffer": photo}
    page.locator("#request .wb-turn input[type=file]").set_input_files(image)
    chip = page.locator("#request .wb-chip")
    expect(chip).to_have_text("my_photo.png600×600 · 1.1 MB")
    page.get_by_label("Message 0 text").fill("")
    page.keyboard.type("Ten keys..")
    prompt = page.locator("#template-view").get_by_label("Prompt text")
    expect(prompt).to_have_text(f"{len(url)} Ten keys..")
    assert len(url) <= sum(sizes) < 1.5 * len(url)

    press(page, "JSON")
    expect(page.locator("#request .wb-syntax-chip")).to_contain_text("my_photo.png")
    expect(chip.locator("img")).to_be_visible()
    _, text = downloaded(page, "the request")
    assert json.loads(text)["messages"][0]["content"][0]["image_url"]["url"] == url
    page.get_by_label("Request JSON").fill(text.replace("Ten keys", "Pasted"))
    expect(chip).to_contain_text("image.png")
    assert len(page.get_by_label("Request JSON").input_value()) < 2000
    expect(prompt).to_have_text(f"{len(url)} Pasted..")


def test_the_arrow_keys_step_as_soon_as_the_parser_tab_is_open(page, app):
    page.goto(app)
    open_tab(page, "Parser")
    position = page.locator("#parser-view").get_by_text(re.compile(r"Step \d+ of"))
    expect(position).to_be_visible()
    last = int(position.text_content().split()[-1])
    page.keyboard.press("ArrowLeft")
    expect(position).to_have_text(f"Step {last - 1} of {last}")
    expect(position).to_be_visible()


@pytest.mark.model
def test_the_apps_editors_mark_errors_and_keep_the_last_good_prompt(page, app):
    page.goto(app)
    choose(page, "Model", SMOL)
    open_tab(page, "Template")
    editor = page.get_by_label("Template editor")
    view = page.locator("#template-view")
    prompt = view.get_by_label("Prompt text")
    expect(editor).to_have_value(re.compile("SmolLM"))
    editor.press("ControlOrMeta+Home")
    page.keyboard.type("{{ ")
    expect(view).to_contain_text("The last prompt that rendered")
    expect(view.locator(".wb-fault")).to_have_text("{{")
    expect(prompt).to_contain_text("SmolLM")
    page.keyboard.insert_text("'Ahoy ' }}")
    expect(prompt.locator(".wb-changed")).to_have_text("Ahoy")
    expect(view.locator(".wb-fault")).to_have_count(0)

    open_tab(page, "Parser")
    press(page, "Edit the format")
    toml = page.get_by_label("Your format (TOML)")
    expect(toml).to_have_value(re.compile('text = "discard"'))
    toml.fill(toml.input_value().replace('text = "discard"', 'text = "thought"'))
    expect(page.locator(".wb-faulty")).to_contain_text('text = "thought"')


@pytest.mark.model
def test_a_request_in_another_protocol_stays_in_it(page, app):
    page.goto(app)
    choose(page, "Load an example", "An agent's results, crossed")
    expect(page.locator("#trace-view")).to_contain_text("results-out-of-order")
    editor = page.get_by_label("Request JSON")
    sent = json.loads(editor.input_value())
    page.get_by_role("button", name="Chat", exact=True).click()
    expect(page.get_by_role("alert").filter(has_text="edit this request as JSON")).to_be_visible()
    assert json.loads(editor.input_value()) == sent
