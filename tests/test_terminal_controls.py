"""Invisible characters that reorder a line never reach a terminal as they are."""

import json

import pytest

from tests.support import user
from workbench.cli import main

CONTROLS = (
    "\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069\u200e\u200f\u061c\u2028\u2029\x9b"
)
JOINED = "👩\u200d🚀 می\u200cرود"


@pytest.fixture
def render_arguments(tmp_path):
    (tmp_path / "request.json").write_text(json.dumps([user(CONTROLS + JOINED)]))
    (tmp_path / "template.jinja").write_text("{{ messages[0].content }}")
    request = str(tmp_path / "request.json")
    return ["render", request, "--template", str(tmp_path / "template.jinja")]


def test_text_has_escapes_and_keeps_its_joiners(render_arguments, capsys):
    main(render_arguments)
    output = capsys.readouterr().out
    assert set(output).isdisjoint(CONTROLS)
    assert "\\u202e" in output
    assert JOINED in output


def test_json_has_escapes_and_the_same_value(render_arguments, capsys):
    main([*render_arguments, "--json"])
    output = capsys.readouterr().out
    assert set(output).isdisjoint(CONTROLS)
    assert json.loads(output)["text"] == CONTROLS + JOINED


def test_errors_have_escapes(tmp_path, capsys):
    main(["parse", str(tmp_path / f"missing{CONTROLS}")])
    error = capsys.readouterr().err
    assert "\\u202e" in error
    assert set(error).isdisjoint(CONTROLS)
