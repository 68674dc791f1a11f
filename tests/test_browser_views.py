"""The views that the app, the widgets and exported pages share, in a page without a server."""

import json
from dataclasses import replace

import pytest
from playwright.sync_api import expect

import workbench as wb
from tests.browsing import open_record, press
from tests.pictures import circle
from tests.support import ROOT, SMOL, assistant, only, tool, user
from tests.tokens.support import with_swapped_ids
from tests.viewing import copied, downloaded, is_scrolled_to, low_contrasts, mount_view, show
from workbench import examples
from workbench.core.finding import Report
from workbench.media.images import data_url
from workbench.media.load import Media, MediaItem
from workbench.views.payloads import payload

pytestmark = [pytest.mark.browser, pytest.mark.model]

CASES = ROOT / "tests/cases"
LONG_CHAT = [user("Tide\tnow?\n" * 300), assistant("At six in 東京."), user("Thanks <|im_end|>")]
THINKING = """{% for m in messages %}
{{- m.role + ': ' + m.content + '<|im_end|>' }}
{%- endfor %}
{%- if add_generation_prompt %}assistant: <think>{% endif %}"""


@pytest.fixture(scope="module")
def long_trace():
    return wb.trace({"messages": LONG_CHAT, "tools": [tool("tide")]}, SMOL, generate=False)


@pytest.fixture(scope="module")
def cut_audit():
    rows = [{"messages": [user("Tide?"), assistant("At six. " * count)]} for count in (1, 20)]
    return wb.audit(rows, SMOL, max_length=50, workers=1)


def test_every_view_has_enough_contrast_in_both_themes(page, long_trace, cut_audit):
    weather = wb.Trace.load(ROOT / "workbench/examples/weather.trace.json")
    records = [
        weather,
        long_trace,
        long_trace.tokens,
        wb.diff(LONG_CHAT, SMOL, THINKING),
        wb.compare_prefix(LONG_CHAT, SMOL, template=THINKING),
        wb.parse(examples.KIMI_CHUNKS),
        cut_audit,
        cut_audit.trace(2),
        wb.Trace.load(CASES / "trace-v1-media.json"),
        wb.Profile.load(CASES / "profile-v1.json"),
        wb.Profile.load(CASES / "sweep-v1.json"),
    ]
    mount_view(page, "")
    for theme in ("light", "dark"):
        page.emulate_media(color_scheme=theme)
        expect(page.locator(".wb-dark")).to_have_count(int(theme == "dark"))
        for record in records:
            show(page, payload(record))
            for pane in page.locator(".wb-pane").all():
                pane.locator(".wb-row").first.wait_for()
            page.evaluate("document.querySelector('.wb-finding, .wb-piece')?.click()")
            assert low_contrasts(page) == [], (theme, record.view)
    page.add_style_tag(content=".wb-root .wb-note { color: #444 }")
    assert low_contrasts(page) != []


def test_findings_are_a_compact_list(page):
    message = "A long sentence about the cause. " * 12
    findings = [wb.Finding("dropped-field", "warning", message, line=line) for line in range(1, 41)]
    mount_view(page, payload(Report(findings)))
    assert page.locator(".wb-root").bounding_box()["height"] < 100
    expect(page.get_by_text("40 in all")).to_be_visible()
    second = page.locator(".wb-finding").nth(1)
    assert second.bounding_box()["height"] < 30
    second.click()
    assert second.bounding_box()["height"] > 60
    assert page.locator(".wb-root").bounding_box()["height"] < 160
    assert copied(page, "this list").count(message) == 40


def test_a_view_that_fills_a_pane_has_its_main_panes_on_the_first_screen(page, long_trace):
    mount_view(page, "", fill=True)
    for record in (long_trace, long_trace.tokens, wb.diff(LONG_CHAT, SMOL, THINKING)):
        show(page, payload(record))
        panes = [pane.bounding_box() for pane in page.locator(".wb-screen .wb-pane").all()]
        bottoms = [pane["y"] + pane["height"] for pane in panes]
        assert 450 < max(bottoms) <= 590
        assert min(pane["height"] for pane in panes) >= 60


def test_an_exported_page_copies_and_downloads_what_it_shows(page, long_trace, cut_audit, tmp_path):
    open_record(page, long_trace, tmp_path / "a.html")
    prompt = long_trace.prompt
    name = "SmolLM2-135M-Instruct"
    assert copied(page, "the prompt") == prompt.text
    assert downloaded(page, "the prompt") == (f"{name}-prompt.txt", prompt.text)
    assert downloaded(page, "the template") == (f"{name}-template.jinja", prompt.template_source)
    assert downloaded(page, "the ids") == (f"{name}-ids.json", str(long_trace.tokens.ids))
    assert json.loads(downloaded(page, "traced-request.json")[1])["messages"] == LONG_CHAT

    open_record(page, cut_audit, tmp_path / "a.html")
    file_name, text = downloaded(page, "the report")
    assert file_name.endswith("audit.json")
    assert json.loads(text) == cut_audit.to_dict()


def test_tokens_come_with_their_text_a_table_and_a_legend(page):
    tokens = wb.tokenize(wb.render([user("High tide"), assistant("Six")], SMOL), SMOL)
    index = tokens.pieces.index(" tide")
    mount_view(page, payload(tokens))
    legend = page.locator(".wb-legend .wb-swatch")
    expect(legend).to_have_text(["template", "user", "assistant", "special", "trained"])
    page.get_by_label("Decoded").get_by_text("tide").click()
    expect(page.locator(".wb-token.wb-chosen")).to_have_text("·tide")
    row = page.get_by_role("table").locator(".wb-chosen")
    cells = [str(index), str(tokens.ids[index]), "·tide", "20 74 69 64 65", "user", "–"]
    expect(row.get_by_role("cell")).to_have_text(cells)
    row.click()
    page.keyboard.press("ArrowDown")
    expect(page.get_by_label("Decoded").locator(".wb-chosen")).to_have_text("<|im_end|>")
    assert copied(page, "the text") == tokens.text

    show(page, payload(wb.tokenize("High tide. " * 10_000, SMOL)))
    expect(page.get_by_role("row").nth(1)).to_contain_text("High")
    assert page.locator("*").count() < 2500


def test_a_split_character_is_drawn_across_its_tokens(page):
    tokens = wb.tokenize("in 東京🌊", SMOL)
    assert len(tokens.partial) > 4
    mount_view(page, payload(tokens))
    pane = page.get_by_role("group", name="Tokens")
    expect(pane).to_have_text("in·東京🌊")
    expect(pane.locator(".wb-token")).to_have_count(len(tokens))
    glyphs = {round(glyph.bounding_box()["x"]) for glyph in pane.locator(".wb-slice > *").all()}
    assert len(glyphs) == 3  # The slices of one character all show the same glyph's box.
    expect(page.get_by_role("table")).to_contain_text("京 (part)")

    show(page, payload(wb.tokenize(tokens.ids[:-1], SMOL)))
    expect(pane).to_contain_text("東京\\xf0\\x9f")
    show(page, payload(wb.diff([user("東京")], SMOL, THINKING)))
    expect(page.get_by_label("right side")).to_contain_text("東京")
    show(page, payload(wb.compare_prefix(LONG_CHAT, SMOL, completion="At six in 東北.")))
    expect(page.locator(".wb-finding")).to_contain_text("The cache has '北.'")
    expect(page.get_by_label("Prefix cache")).to_contain_text("東京")
    expect(page.locator("main")).not_to_contain_text("\\x")


def test_a_click_on_a_word_selects_its_own_token(page):
    trace = wb.trace([user("🌊 high tide turns")], SMOL, generate=False)
    mount_view(page, payload(trace))
    piece = page.get_by_label("Prompt text").get_by_text("high tide turns")
    width = piece.bounding_box()["width"]
    for from_the_right, word in ((10, "·turns"), (60, "·tide")):
        piece.click(position={"x": width - from_the_right, "y": 8})
        expect(page.locator(".wb-token.wb-chosen")).to_have_text(word)


def test_a_one_line_template_that_is_only_shown_marks_the_expression(page):
    source = "{# " + "padding " * 600 + "#}{{ messages[0].content.upper() }}{{ 'END' }}"
    mount_view(page, payload(wb.render([user("tide")], source)))
    page.get_by_label("Prompt text").get_by_text("TIDE").click()
    expression = page.get_by_label("Template source").locator(".wb-expression")
    assert "".join(expression.all_text_contents()) == "messages[0].content.upper()"
    assert is_scrolled_to(expression.first)
    expect(page.locator(".wb-line.wb-chosen")).to_have_count(0)
    page.get_by_label("Template source").get_by_text("'END'").click()
    expect(page.get_by_label("Prompt text").locator(".wb-chosen")).to_have_text("END")


def test_a_diff_shows_each_sides_findings_and_other_ids(page, tokenizer):
    mount_view(page, payload(wb.diff(LONG_CHAT, SMOL, THINKING)))
    left, right = page.locator(".wb-grid > .wb-card").all()
    expect(left).not_to_contain_text("prefix-break")
    expect(right).to_contain_text("prefix-break")
    left.locator(".wb-finding", has_text="control-token-in-input").click()
    expect(left.locator(".wb-chosen")).to_have_text("<|im_end|>")
    assert is_scrolled_to(left.locator(".wb-chosen"))

    swapped = with_swapped_ids(tokenizer, "Ġtide", "Ġturns")
    show(page, payload(wb.diff("The tide is high", tokenizer, swapped)))
    (tide,), (turns,) = tokenizer([" tide", " turns"]).input_ids
    expect(page.locator("main")).to_contain_text("1 difference, though the text is the same")
    expect(page.locator("main")).to_contain_text(f"ids [{tide}] against [{turns}]")
    expect(page.locator(".wb-token.wb-added")).to_have_text("·tide")


def test_a_finding_goes_to_its_own_line_and_to_its_tokens(page, long_trace):
    trace = wb.trace(LONG_CHAT, SMOL, template=THINKING, generate=False)
    finding = only(trace, "prefix-break")
    assert (finding.line, trace.prompt.span_at(finding.offset).line) == (4, 2)
    mount_view(page, payload(trace))
    page.locator(".wb-finding", has_text="prefix-break").click()
    template = page.get_by_label("Template source")
    expect(template.locator(".wb-chosen").first).to_contain_text("add_generation_prompt")
    assert is_scrolled_to(page.get_by_label("Prompt text").locator(".wb-chosen").first)

    content = json.loads(payload(long_trace.tokens))
    about_a_field = wb.Finding("dropped-field", "warning", "Here.", path="messages[1]")
    content["data"]["findings"] = [about_a_field.to_dict()]
    show(page, json.dumps(content))
    page.locator(".wb-finding").click()
    assert is_scrolled_to(page.locator(".wb-token.wb-related", has_text="six"))


def test_an_audit_draws_its_cut_and_trains_nothing_past_it(page, cut_audit):
    mount_view(page, payload(cut_audit))
    card = page.get_by_label("Tokens in a row")
    expect(card).to_contain_text("max length 50")
    chart = card.locator(".wb-chart").bounding_box()
    cut_x = card.locator(".wb-cut-line").bounding_box()["x"]
    axis_end = len(cut_audit.lengths.counts) * cut_audit.lengths.width
    assert (cut_x - chart["x"]) / chart["width"] == pytest.approx(50 / axis_end, abs=0.01)

    row = cut_audit.trace(2)
    show(page, payload(row))
    expect(page.locator(".wb-token.wb-cut")).to_have_count(len(row.tokens) - 50)
    expect(page.locator(".wb-token.wb-cut.wb-masked")).to_have_count(0)
    trained_tokens = "".join(page.locator(".wb-token.wb-masked").all_text_contents())
    trained_text = "".join(page.locator(".wb-piece .wb-masked").all_text_contents())
    assert trained_text == trained_tokens.replace("·", " ") != ""
    page.locator(".wb-cut-start").click()
    expect(page.get_by_text("Token 50 ·")).to_contain_text("cut off")


def test_the_stepper_shows_call_ids_and_takes_keys_at_once(page, tmp_path):
    parse = wb.parse(examples.KIMI_CHUNKS)
    open_record(page, parse, tmp_path / "a.html")
    ids = [call.id for call in parse.message.tool_calls]
    expect(page.locator(".wb-call-id")).to_have_text(ids)
    last = len(parse.steps) - 1
    page.keyboard.press("ArrowLeft")
    expect(page.get_by_text(f"Step {last - 1} of")).to_be_visible()
    press(page, "Start")
    for step in parse.steps:
        if any(delta.tool_calls for delta in step.deltas):
            break
        page.keyboard.press("ArrowRight")
    expect(page.locator(".wb-step")).to_contain_text(f"id {ids[0]}")

    position = page.get_by_text(f"of {last}").text_content()
    page.evaluate("document.body.appendChild(document.createElement('input')).focus()")
    page.keyboard.press("ArrowLeft")
    expect(page.get_by_text(position)).to_be_visible()


def test_tiles_lie_in_their_grid_and_are_linked_to_their_tokens(page):
    item = MediaItem("messages[0].content[0]", "image", "image_url", None, "PNG", tokens=15)
    tiled = replace(
        item,
        fed_size=(8, 8),
        fed_tiles=5,
        fed_previews=[data_url(circle("red"), longest=32)] * 5,
        fed_cells=[None, (0, 0), (0, 1), (1, 0), (1, 1)],
        fed_token_ranges=[(start, start + 2) for start in range(1, 16, 3)],
    )
    trace = wb.trace([user("Tide?")], SMOL, generate=False)
    mount_view(page, payload(replace(trace, media=Media([tiled], []))))
    boxes = [page.get_by_label(f"Tile {number}:").bounding_box() for number in range(1, 6)]
    whole, top_left, top_right, bottom_left, bottom_right = boxes
    assert top_left["x"] == bottom_left["x"] < top_right["x"] == bottom_right["x"] < whole["x"]
    assert top_left["y"] == top_right["y"] < bottom_left["y"] == bottom_right["y"]

    page.get_by_label("Tile 3: row 1, column 2: tokens 7–8").click()
    marked = page.locator(".wb-token:is(.wb-chosen, .wb-related)")
    assert [token.get_attribute("data-pick") for token in marked.all()] == ["7", "8"]
    page.get_by_title("token 2 ·").click()
    pressed = page.locator(".wb-tile[aria-pressed=true]")
    expect(pressed).to_have_accessible_name("Tile 1: the whole image: tokens 1–2")


def test_a_sweep_has_axes_error_marks_and_throughput(page):
    sweep = wb.Profile.load(CASES / "sweep-v1.json")
    mount_view(page, payload(sweep))
    card = page.get_by_label("Time per output token")
    expect(card.locator(".wb-tick")).to_have_text(list("012345"))
    expect(card).to_contain_text("batch_size")
    axis = card.locator(".wb-ticks").bounding_box()
    for row, mark in zip(sweep.rows, card.locator(".wb-error-mark").all(), strict=True):
        box = mark.bounding_box()
        ends = [5 * (x - axis["x"]) / axis["width"] for x in (box["x"], box["x"] + box["width"])]
        mean, margin = row["tpot_ms"], row["tpot_ms_margin"]
        assert ends == pytest.approx([mean - margin, mean + margin], abs=0.02)
    throughput = page.get_by_label("Throughput")
    expect(throughput).to_contain_text("400 ±")
    expect(throughput).to_contain_text("tokens/s")
    expect(throughput.locator(".wb-error-mark")).to_have_count(2)
