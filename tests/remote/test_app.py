"""A server in the app's Model box, in a real browser."""

import json

import pytest
from playwright.sync_api import expect

import workbench as wb
from tests.browsing import choose, download, open_tab, press, set_request, shown_script
from tests.remote.stand_ins import answering, rendering
from tests.servers import free_port
from tests.support import SMOL, user

pytestmark = [pytest.mark.browser, pytest.mark.model]

HOSTILE = "<img src=x onerror=window.pwned=1>"
TEMPLATE = f"{HOSTILE} User: {{{{ messages[0].content }}}}\nBot:"
QUESTION = {"messages": [user("When is high tide?")]}


def name_the_server(page, url):
    box = page.get_by_label("Model", exact=True)
    box.fill(url)
    box.press("Enter")


def test_a_server_generates_with_and_without_a_reference(page, app, tmp_path):
    view = page.locator("#trace-view")
    card = view.get_by_label("Server", exact=True)
    reference = page.get_by_label("Reference")
    page.goto(app)
    set_request(page, json.dumps(QUESTION))
    expect(reference).to_be_hidden()

    name_the_server(page, f"http://127.0.0.1:{free_port()}")
    press(page, "Run")
    expect(view).to_contain_text("Cannot reach the server")

    with answering(rendering(TEMPLATE)) as url:
        name_the_server(page, url)
        press(page, "Run")
        expect(view).to_contain_text(f"{url} (llama.cpp). The prompt here is the server's own.")
        expect(card).to_contain_text("POST /apply-template")
        card.get_by_text("The server's prompt").click()
        expect(card).to_contain_text(f"{HOSTILE} User: When is high tide?")
        assert wb.Trace.load(download(page, "Save", tmp_path)).server.raw_output == "Six."

        reference.fill(SMOL)
        press(page, "Run")
        expect(view.get_by_label("Findings").first).to_contain_text("other-template")
        expect(view).to_contain_text("The server's differs")
        names = {}
        exec(shown_script(page).input_value(), names)
        assert (names["trace"].server.reference, names["trace"].upstream) == (SMOL, url)

        open_tab(page, "Diff")
        choose(page, "Right side", "The server in the Model box")
        press(page, "Compare")
        expect(page.locator("#diff-view")).to_contain_text("uses another template than")

        page.reload()
        expect(page.get_by_label("Model", exact=True)).to_have_value(url)
        expect(reference).to_have_value(SMOL)
