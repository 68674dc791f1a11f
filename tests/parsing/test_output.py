"""How an output is read: as text, chunks, ids or a stream."""

import json
import sys

import pytest
from playwright.sync_api import expect

import workbench as wb
from tests.servers import workbench_process
from tests.support import ROOT
from workbench.cli import main
from workbench.parsing.output import in_pieces, read_output

CITIES = '["Paris", "Rome"]'
STREAM = 'data: {"choices": [{"delta": {"content": "Hi"}, "finish_reason": "stop"}]}\n\n'
NOT_A_STREAM = 'data: {"a": 1}'
MODES = [[], ["--check"], ["--parser", f"{__name__}:Echo"]]


class Echo:
    """A parser that sends everything as content."""

    def feed(self, text, token_ids):
        return [{"content": text}]

    def finish(self):
        return []


@pytest.fixture
def run_parse(tmp_path, capsys):
    def run(text, *flags):
        path = tmp_path / "output.txt"
        path.write_text(text)
        main(["parse", str(path), "--format", "hermes", "--json", *flags])
        return capsys.readouterr()

    return run


@pytest.mark.parametrize(
    ("text", "output", "note"),
    [
        (CITIES, ["Paris", "Rome"], "Read as a list of 2 chunks."),
        ("[7]", [7], "Read as a list of 1 token id."),
        (STREAM, STREAM, "Read as a captured OpenAI chat stream."),
        (NOT_A_STREAM, NOT_A_STREAM, None),
        ("Paris", "Paris", None),
        ("[]", "[]", None),
        ('["Paris", 7]', '["Paris", 7]', None),
        ("[true]", "[true]", None),
        ("[f(a=1)]", "[f(a=1)]", None),
    ],
)
def test_a_reading_says_how_the_input_was_read(text, output, note):
    assert read_output(text) == (output, note)
    assert read_output(text, as_text=True) == (text, None)


def test_text_that_only_looks_like_events_is_kept():
    assert wb.parse(NOT_A_STREAM, "hermes").message.content == NOT_A_STREAM
    assert wb.check_parser(NOT_A_STREAM, "hermes").message.content == NOT_A_STREAM
    assert wb.compare_parser(NOT_A_STREAM, "hermes", parser=Echo).ours.content == NOT_A_STREAM
    assert in_pieces(NOT_A_STREAM, None, None)[:2] == ["data", ":"]


@pytest.mark.parametrize("flags", MODES)
def test_the_command_says_how_it_read_a_list(run_parse, flags):
    note = "Read as a list of 2 chunks. To read it as plain text, add --text."
    assert note in run_parse(CITIES, *flags).err
    assert "--text" not in run_parse("Paris", *flags).err


@pytest.mark.parametrize("flags", MODES)
@pytest.mark.parametrize("text", [CITIES, "[1, 2]", STREAM])
def test_the_text_flag_keeps_every_character(run_parse, text, flags):
    printed = run_parse(text, "--text", *flags)
    result = json.loads(printed.out)
    message = result.get("message") or result["ours"]
    assert message["content"] == text
    assert "Read as" not in printed.err


@pytest.mark.browser
def test_the_app_says_how_it_read_a_list_and_can_read_it_as_text(page):
    with workbench_process(command=[sys.executable, ROOT / "apps/parser_app.py"]) as url:
        page.goto(url)
        view = page.locator("#parser-view")
        page.get_by_label("Model output: text").fill(CITIES)
        expect(view).to_contain_text("Read as a list of 2 chunks.")
        page.get_by_label("Plain text").check()
        expect(view.locator(".wb-message")).to_contain_text(CITIES)
        expect(view).not_to_contain_text("Read as")
