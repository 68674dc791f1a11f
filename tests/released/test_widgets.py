"""The released notebook widgets, from Python."""

import pytest

import workbench as wb
from tests.released.samples import CASES
from workbench.widgets import (
    ParserWidget,
    ProfileWidget,
    TemplateWidget,
    TokenWidget,
    TraceWidget,
    link,
)


@pytest.fixture(scope="module")
def trace():
    return wb.Trace.load(CASES / "history-v1.json")


def test_each_widget_shows_its_own_part_of_a_trace(trace):
    assert TraceWidget(record=trace).record == trace
    assert TemplateWidget(record=trace).record == trace.prompt
    assert TokenWidget(record=trace).record == trace.tokens
    assert ParserWidget(record=trace).record == trace.parse
    profile = wb.Profile.load(CASES / "profile-v1.json")
    assert ProfileWidget(record=profile).record == profile
    with pytest.raises(wb.WorkbenchError):
        ProfileWidget(trace)


def test_assigning_a_record_shows_another(trace):
    widget = ParserWidget(trace.parse)
    widget.record = wb.parse("Lighthouse", "hermes")
    bundle, _ = widget._repr_mimebundle_()
    assert "application/vnd.jupyter.widget-view+json" in bundle
    assert "Lighthouse" in bundle["text/html"]
    assert "Lighthouse" in widget.payload


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("key", ["path", "line", "offset", "token", "step", "generated"])
def test_linked_widgets_share_their_selection(trace, key):
    selection = {key: "messages[0].content" if key == "path" else 1, "by": key}
    template = TemplateWidget(trace)
    tokens = TokenWidget(trace)
    (connection,) = link(template, tokens)
    template.selection = selection
    assert tokens.selection == selection
    connection.unlink()
    template.selection = {}
    assert tokens.selection == selection


def test_a_list_of_widgets_is_linked_too(trace):
    widgets = [TraceWidget(trace, selection={"line": 5}), TokenWidget(trace), ParserWidget(trace)]
    assert len(link(first=widgets)) == 2
    assert widgets[2].selection == {"line": 5}
