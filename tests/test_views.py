"""Which view a record gets, and what the view is sent. test_browser.py drives the views."""

import json

import workbench as wb
from tests.support import ROOT, user
from workbench.protocol.paths import follow
from workbench.protocol.read import read_request
from workbench.views.payloads import payload, shown_request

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
