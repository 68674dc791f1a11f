"""Which view a record gets, and what the view is sent. test_browser.py drives the views."""

import json
import pkgutil
from dataclasses import fields
from importlib import import_module

import pytest

import workbench as wb
from tests.support import ROOT, SMOL, tool, user
from workbench import widgets
from workbench.core.record import Record, Stored
from workbench.protocol.paths import follow
from workbench.protocol.read import read_request
from workbench.views.payloads import payload, shown_request
from workbench.views.terminal import as_text

CASES = ROOT / "tests/cases"
LLAMA_STACK = {"messages": [user("Tide?")], "sampling_params": {"max_tokens": 3}}


def test_a_converted_trace_shows_the_request_as_it_was_sent():
    request, conversion = read_request(LLAMA_STACK)
    trace = wb.Trace(model="any", request=request, conversion=conversion)
    shown = json.loads(payload(trace))["data"]["request"]
    assert json.loads(shown) == LLAMA_STACK


def test_an_old_stored_trace_shows_the_request_that_its_spans_point_into():
    trace = wb.Trace.load(CASES / "trace-v1-llama-stack.json")
    shown = json.loads(shown_request(trace))
    assert "sampling_params" in trace.conversion.original
    assert "sampling_params" not in shown
    paths = {span.path for span in trace.prompt.spans if span.path}
    assert paths
    assert {follow(shown, path)[0] for path in paths} == paths


def subclasses_of(kind):
    for subclass in kind.__subclasses__():
        yield subclass
        yield from subclasses_of(subclass)


def test_every_record_names_a_view_of_its_own():
    folder = ROOT / "workbench"
    for module in pkgutil.walk_packages([str(folder)], "workbench."):
        path = folder.parent / f"{module.name.replace('.', '/')}.py"
        # The other modules have no record, and some of them are slow to import.
        if not module.ispkg and "workbench.core.record" in path.read_text("utf-8"):
            import_module(module.name)
    kinds = {kind for kind in subclasses_of(Record) if kind.__module__.startswith("workbench.")}
    kinds.remove(Stored)
    assert wb.Profile in kinds
    assert [kind for kind in kinds if "view" not in vars(kind)] == []
    assert len({kind.view for kind in kinds}) == len(kinds)


def renamed(record):
    """The same record, as an instance of a subclass with another name."""
    kind = type("Renamed", (type(record),), {})
    return kind(**{field.name: getattr(record, field.name) for field in fields(record)})


@pytest.mark.parametrize(
    ("file", "part", "widget", "heading"),
    [
        ("trace-v1.json", None, widgets.TraceWidget, "Request"),
        ("trace-v1.json", "prompt", widgets.TemplateWidget, "request text is blue"),
        ("trace-v1.json", "tokens", widgets.TokenWidget, "in the assistant mask"),
        ("trace-v1.json", "parse", widgets.ParserWidget, "states: "),
        ("profile-v1.json", None, widgets.ProfileWidget, "Time to first token"),
    ],
)
def test_a_class_of_another_name_keeps_its_view(file, part, widget, heading):
    kind = wb.Trace if file.startswith("trace") else wb.Profile
    record = kind.load(CASES / file)
    if part is not None:
        record = getattr(record, part)
    other = renamed(record)
    assert other.to_html() == record.to_html()
    assert widget(other).payload == widget(record).payload
    assert json.loads(widget(other).payload)["kind"] == record.view
    assert as_text(other) == as_text(record)
    assert heading in as_text(other)


def test_the_terminal_says_who_is_at_fault():
    request = {"messages": [user("Tide?")], "tools": [tool("tide")]}
    text = as_text(wb.render(request, "{{ messages[0].content }}"))
    assert "error dropped-tools line 1, tools[0]; at fault: template" in text


def test_the_terminal_blames_nobody_where_the_finding_does_not():
    text = as_text(wb.render(LLAMA_STACK, "{{ messages[0].content[0].text }}", adapt=False))
    (title,) = [line for line in text.splitlines() if "converted-request" in line]
    assert "at fault" not in title


@pytest.mark.model
def test_the_terminal_says_who_is_at_fault_for_an_audits_cause():
    row = {"messages": [user("Tide?")], "tools": [tool("tide")]}
    text = as_text(wb.audit([row], SMOL, workers=1))
    (title,) = [line for line in text.splitlines() if line.startswith("error dropped-tools")]
    assert title.endswith("at fault: template")
