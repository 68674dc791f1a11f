"""The widgets' Python side. test_browser.py drives one in JupyterLab."""

import json
from dataclasses import replace

import pytest

import workbench as wb
from tests.support import ROOT, user
from workbench.widgets import ParserWidget, TemplateWidget, TokenWidget, link


@pytest.fixture(scope="module")
def trace():
    return wb.Trace.load(ROOT / "tests/cases/trace-v1.json")


def test_a_linked_template_view_learns_where_the_tokens_are(trace):
    template = TemplateWidget(trace.prompt)
    tokens = TokenWidget(trace.tokens)
    assert len(link([template, tokens])) == 1
    tokens.selection = {"token": 3}
    assert template.selection == {"token": 3}
    assert json.loads(template.payload)["starts"] == [start for start, _ in trace.tokens.offsets]
    template.record = wb.render([user("Other.")], "{{ messages[0].content }}")
    assert "starts" not in json.loads(template.payload)


def test_widgets_and_lists_of_findings_have_a_static_display(trace):
    data, _ = ParserWidget(trace)._repr_mimebundle_()
    assert "application/vnd.jupyter.widget-view+json" in data
    assert "get_weather" in data["text/html"]
    assert "dropped-tools" in wb.lint("{{ messages[0].content }}")._repr_html_()


def test_slips_are_pointed_out(trace):
    with pytest.raises(wb.WorkbenchError, match="stopped before its parse"):
        ParserWidget(replace(trace, choices=[]))
    with pytest.warns(UserWarning, match="Did you mean 'token'"):
        TokenWidget(trace, selection={"tokn": 3})
