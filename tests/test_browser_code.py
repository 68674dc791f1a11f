"""The editors of Jinja, JSON and TOML, and the request form, in a page without a server."""

import json
import random

import pytest
from playwright.sync_api import expect

import workbench as wb
from tests.browsing import press
from tests.support import ROOT, assistant, call, tool, user
from tests.viewing import (
    clipboard,
    copied,
    downloaded,
    is_scrolled_to,
    load_views,
    low_contrasts,
    mount_view,
    show,
)
from workbench.core.errors import FormatError
from workbench.parsing.formats.load import parse_format, shipped
from workbench.views.payloads import custom_payload, view_data

pytestmark = pytest.mark.browser

TURNS = [user(f"Question {number}?") for number in range(60)]
LOOP = "{% for m in messages %}<{{ m.role }}>{{ m.content | trim }}\n{% endfor %}"
ONE_LINE = (
    "{# 🌊 " + "padding " * 600 + "#}{% for m in messages %}{{ '<' ~ m.content | trim ~ '>' }}"
)
ONE_LINE += "{{ m.role }}{% endfor %}"


def mount_editor(page, language, text):
    load_views(page)
    page.evaluate(
        """([language, text]) => {
          const options = { language, label: "Code", fileName: "mine.txt", send() {} };
          window.update = views.mountCodeEditor(document.querySelector("main"), options);
          update(text);
        }""",
        [language, text],
    )
    return page.get_by_label("Code", exact=True)


def mount_request(page, request):
    load_views(page)
    page.evaluate(
        """(text) => {
          const host = { send: (sent) => (window.text = sent), remember() {} };
          views.mountRequestEditor(document.querySelector("main"), host)(text);
        }""",
        json.dumps(request),
    )


def editing(source, revision=None, messages=TURNS):
    """The payload that the Template tab sends for a source."""
    data = {"request": json.dumps(messages), "findings": [], "prompt": None, "tokens": None}
    try:
        data["prompt"] = view_data(wb.render(messages, wb.Template(source)))
    except wb.WorkbenchError as error:
        data["findings"] = [wb.Finding.from_error(error, "template")]
    return custom_payload("Editing", data, source=source, revision=revision)


def edit(page, source):
    page.get_by_label("Template editor").fill(source)
    page.wait_for_function("source => sent.at(-1)?.value === source", arg=source)
    show(page, editing(source))


def coloured(page, kind):
    return page.locator(f".wb-mirror .wb-syntax-{kind}")


def test_each_language_has_colours_and_line_numbers(page):
    jinja = "{# why #}{% if a is none %}\nif {{ '}}' ~ {'k': {'n': 1}} }}{% raw %}{{ x{% endraw %}"
    mount_editor(page, "jinja", jinja)
    expect(coloured(page, "comment")).to_have_text("{# why #}")
    expect(coloured(page, "keyword")).to_have_text(["if", "is", "raw", "endraw"])
    expect(coloured(page, "string")).to_have_text(["'}}'", "'k'", "'n'"])
    expect(page.locator(".wb-mirror > div")).to_have_text(jinja.split("\n"))
    number = "row => getComputedStyle(row, '::before').content"
    assert page.locator(".wb-mirror > div").last.evaluate(number) == "counter(line)"

    mount_editor(page, "json", '{"a": ["b", 1.5, null]}')
    expect(coloured(page, "key")).to_have_text('"a"')
    expect(coloured(page, "number")).to_have_text(["1.5", "null"])

    mount_editor(page, "toml", '[states.a] # first\non = { x = "#y", z = true }')
    expect(coloured(page, "header")).to_have_text("[states.a]")
    expect(coloured(page, "key")).to_have_text(["on", "x", "z"])
    expect(coloured(page, "comment")).to_have_text("# first")


def test_tab_indents_and_lets_the_keyboard_out(page):
    area = mount_editor(page, "json", "a\nb")
    area.press("ControlOrMeta+Home")
    area.press("Tab")
    expect(area).to_have_value("  a\nb")
    area.press("ControlOrMeta+a")
    area.press("Tab")
    expect(area).to_have_value("    a\n  b")
    area.press("Shift+Tab")
    expect(area).to_have_value("  a\nb")
    area.press("ControlOrMeta+z")
    expect(area).to_have_value("    a\n  b")
    for key in ("Escape", "Shift+Tab", "Tab", "Tab"):  # Out, in again, and on through it.
        page.keyboard.press(key)
    expect(area).not_to_be_focused()
    expect(area).to_have_value("    a\n  b")
    assert downloaded(page, "mine.txt") == ("mine.txt", "    a\n  b")


@pytest.mark.parametrize("filler_lines", [200, 30_000])
def test_search_goes_from_match_to_match(page, filler_lines):
    text = "Tide(1)\n" + "filler\n" * filler_lines + "tide(2)"
    area = mount_editor(page, "text", text)
    area.press("ControlOrMeta+Home")
    area.press("ControlOrMeta+f")
    page.keyboard.type("tide(")
    expect(page.locator(".wb-search")).to_contain_text("1 of 2")
    page.keyboard.press("Enter")
    expect(page.locator(".wb-search")).to_contain_text("2 of 2")
    scrolled = "area => area.scrollTop + area.closest('.wb-editor').scrollTop"
    assert area.evaluate(scrolled) > 20 * filler_lines - 1000
    page.keyboard.press("Escape")
    page.keyboard.type("ebb(")
    expect(area).to_have_value(text.replace("tide(", "ebb("))
    assert page.locator("*").count() < 500


def test_a_json_error_is_marked_at_its_place(page):
    area = mount_editor(page, "json", "")
    faults = {
        '{"🌊": 1,\n "b": 2,\n}': ("Line 2, column 8: JSON allows no comma", ","),
        '{"🌊": 1 "b": 2}': ("Line 1, column 9: Expected a comma or }", '"b"'),
        "{'a': 1}": ("Expected a key in double quotes", "'"),
        "[True]": ("Expected a value", "True"),
        '{"a": "b\n}': ("not closed on its line", '"b'),
        '{"a": [1, {}': ("Line 1, column 7: This is not closed", "["),
    }
    for text, (message, marked) in faults.items():
        area.fill(text)
        expect(page.locator("button.wb-problem")).to_contain_text(message)
        expect(page.locator(".wb-fault")).to_have_text(marked)
    page.locator("button.wb-problem").click()
    assert area.evaluate("area => area.selectionStart") == 6
    area.fill("[1]")
    expect(page.locator("button.wb-problem")).to_be_hidden()


def test_the_lexer_finds_a_problem_in_any_text_that_is_no_json(page):
    rng = random.Random(0)
    words = ["{", "}", "[", "]", ",", ":", '"a"', '"', "1", "-", "null", " ", "\n", "\\", "\xa0"]
    texts = ["".join(rng.choices(words, k=rng.randint(1, 7))) for _ in range(5000)]
    texts = [text for text in texts if text.strip(" \n")]
    load_views(page)
    verdicts = page.evaluate("texts => texts.map((text) => !views.lexJson(text).problem)", texts)
    for text, is_clean in zip(texts, verdicts, strict=True):
        try:
            json.loads(text)
        except ValueError:
            assert not is_clean, text
        else:
            assert is_clean, text


def test_a_formats_error_is_marked_at_its_place(page):
    states = (ROOT / "tests/cases/format-v1.toml").read_text()
    syntax = shipped()["hermes"].source
    faults = [
        (states, 'start = "content"', "start = content", "content"),
        (states, 'text = "json"', 'text = "calls"', "text"),
        (states, '{ end = "content" }', '{ end = "nowhere" }', '"nowhere"'),
        (states, '{ end = "content" }', '{ nothing = "content" }', "nothing"),
        (syntax, "in_reasoning = false", "in_thought = false", "in_thought"),
    ]
    mount_editor(page, "toml", states)
    for source, old, new, marked in faults:
        broken = source.replace(old, new)
        with pytest.raises(FormatError) as raised:
            parse_format(broken, "Your format")
        page.evaluate("([text, message]) => update(text, { message })", [broken, str(raised.value)])
        expect(page.locator(".wb-faulty")).to_contain_text(new)
        expect(page.locator(".wb-fault")).to_have_text(marked)


def test_a_one_line_template_marks_and_scrolls_to_the_expression(page):
    mount_view(page, editing(ONE_LINE, "first", [user("Tide?")]), fill=True)
    prompt = page.get_by_label("Prompt text")
    expression = page.locator(".wb-mirror .wb-expression")
    prompt.get_by_text("Tide?").click()
    assert "".join(expression.all_text_contents()) == "'<' ~ m.content | trim ~ '>'"
    expect(page.locator(".wb-mirror .wb-chosen")).to_have_count(0)
    assert is_scrolled_to(expression.first)
    prompt.get_by_text("user").click()
    expect(expression).to_have_text("m.role")

    box = page.locator(".wb-mirror .wb-syntax-string").first.bounding_box()
    page.mouse.click(box["x"] + 8, box["y"] + 6)
    expect(prompt.locator(".wb-chosen")).to_have_text(["<", "Tide?", ">"])

    edit(page, ONE_LINE.replace("m.role", "m.role oops"))
    expect(page.locator(".wb-fault")).to_have_text("oops")
    refusals = "{{ raise_exception('No tools.') if tools }}{{ raise_exception('No users.') }}"
    edit(page, refusals)
    page.locator("button.wb-problem").click()
    caret = page.get_by_label("Template editor").evaluate("area => area.selectionStart")
    assert caret == refusals.rindex("raise_exception")


def test_an_edit_keeps_the_scroll_marks_its_changes_and_leaves_the_last_good_prompt(page):
    mount_view(page, editing(LOOP, "first"), fill=True)
    prompt = page.get_by_label("Prompt text")
    expect(prompt.locator(".wb-changed")).to_have_count(0)
    prompt.evaluate("pane => pane.scrollTop = 400")
    edited = LOOP.replace("\n", " over\n")
    edit(page, edited)
    assert prompt.evaluate("pane => pane.scrollTop") == 400
    expect(page.get_by_role("button", name="60 changes")).to_be_visible()
    assert set(prompt.locator(".wb-changed").all_text_contents()) == {" over"}

    edit(page, edited.replace("{{ m.role }}", "{{ m.ro"))
    expect(page.get_by_text("The last prompt that rendered")).to_be_visible()
    expect(prompt).to_contain_text("Question 25? over")
    assert prompt.evaluate("pane => pane.scrollTop") == 400
    expect(page.locator(".wb-fault")).to_have_text("{{")
    expect(page.locator("button.wb-problem")).to_contain_text("column 25: This tag is not closed")
    for theme in ("light", "dark"):
        page.emulate_media(color_scheme=theme)
        expect(page.locator(".wb-dark")).to_have_count(int(theme == "dark"))
        assert low_contrasts(page) == []

    edit(page, LOOP)
    expect(page.locator(".wb-fault")).to_have_count(0)
    expect(prompt.locator(".wb-removal").first).to_be_attached()
    assert downloaded(page, "the template") == ("template.jinja", LOOP)
    show(page, editing("{{ broken", "another"))
    expect(prompt).to_have_count(0)


def test_what_is_not_marked_as_changed_was_in_the_old_prompt(page):
    rng = random.Random(0)
    pairs = [
        ["".join(rng.choices("🌊,;. ", k=rng.randint(0, 12))) for _ in "ab"] for _ in range(500)
    ]
    pairs.append(["x " * 2000, "y," * 2000])  # Too many changes to search for.
    load_views(page)
    results = page.evaluate("pairs => pairs.map((pair) => views.changedRanges(...pair))", pairs)
    for (old, new), ranges in zip(pairs, results, strict=True):
        marked = {index for found in ranges for index in range(found["start"], found["end"])}
        old_chars = iter(old)
        assert all(char in old_chars for index, char in enumerate(new) if index not in marked)
        assert bool(ranges) == (old != new)


def test_the_form_writes_reasoning_calls_and_linked_results(page):
    mount_request(page, {"messages": [user("Tide?")], "tools": [tool("tide"), tool("wind")]})
    for name in ("+ Message", "+ Reasoning", "+ Call", "+ Call"):
        press(page, name)
    page.get_by_label("Message 1 reasoning").fill("Ask twice.")
    page.get_by_label("Message 1 call 0 arguments").fill('{"port":  "Brest"}')
    page.get_by_label("Message 1 call 1 name").fill("wind")
    press(page, "+ Result")
    page.get_by_label("Message 2 text").fill("Six.")
    page.get_by_label("Message 1 call 0 id").fill("first")
    expect(page.get_by_label("Message 2 answers")).to_contain_text('"Brest"} (first)')
    press(page, "+ Message")
    page.get_by_label("Message 3 role").select_option("tool")
    expect(page.get_by_label("Message 3 answers")).to_contain_text("Linked to no call")
    page.get_by_label("Message 3 answers").select_option(label="Result of wind {} (call00002)")

    calls = [call("tide", '{"port":  "Brest"}', "first"), call("wind", "{}", "call00002")]
    assert json.loads(copied(page, "the request"))["messages"][1:] == [
        assistant("", reasoning="Ask twice.", tool_calls=calls),
        {"role": "tool", "tool_call_id": "first", "content": "Six."},
        {"role": "tool", "tool_call_id": "call00002", "content": ""},
    ]
    expect(page.get_by_role("button", name="+ Result")).to_have_count(0)
    assert low_contrasts(page) == []
    press(page, "Remove the reasoning of message 1")
    for _ in calls:
        press(page, "Remove call 0 of message 1")
    assert json.loads(page.evaluate("text"))["messages"][1] == assistant("")


def test_a_broken_field_never_leaves_a_request_that_can_run(page):
    mount_request(page, {"messages": [user("Tide?")], "tools": [tool("tide")]})
    page.get_by_text("Tool: tide").click()
    for broken in ('{"mine": $&', "", "{}, {}"):
        page.get_by_label("Tool 0").fill(broken)
        sent = page.evaluate("text")
        assert broken in sent
        assert "tide" not in sent
        with pytest.raises(json.JSONDecodeError):
            json.loads(sent)
    page.get_by_label("Message 0 role").select_option("system")
    expect(page.get_by_label("Message 0 role")).to_have_value("user")
    expect(page.get_by_label("Tool 0")).to_have_value("{}, {}")


def test_ctrl_enter_sends_a_pending_edit_first(page):
    mount_view(page, editing(LOOP, "first"))
    page.evaluate("addEventListener('keydown', (event) => (window.heard = sent.at(-1)?.value))")
    page.clock.install()
    page.clock.pause_at(10**10)
    page.get_by_label("Template editor").fill("new")
    page.keyboard.press("Control+Enter")
    assert page.evaluate("heard") == "new"


def test_a_dragged_selection_copies_real_characters(page):
    mount_view(page, editing(LOOP, "first"))
    prompt = page.get_by_label("Prompt text")
    first, second = (prompt.get_by_text(f"Question {index}?").bounding_box() for index in (0, 1))
    page.mouse.move(first["x"] + 1, first["y"] + 8)
    page.mouse.down()
    page.mouse.move(second["x"] + second["width"] - 1, second["y"] + 8)
    page.mouse.up()
    page.keyboard.press("ControlOrMeta+c")
    assert clipboard(page) == "Question 0?\n<user>Question 1?"
    prompt.press("ControlOrMeta+a")
    page.keyboard.press("ControlOrMeta+c")
    assert clipboard(page) == wb.render(TURNS, LOOP).text
