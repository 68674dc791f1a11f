"""What ended or re-encoded a server's answer, where that was neither the model nor a parser."""

import html
import json

import pytest

import workbench as wb
from tests.parsing.answers import BREST, TIDE, TOOLS, answer, body, under_curl
from tests.parsing.samples import hermes_call
from tests.support import user
from workbench.parsing.formats.load import load_format
from workbench.parsing.output import as_served
from workbench.parsing.pieces import Chunk
from workbench.parsing.served.answer import parse_against, parse_answer
from workbench.parsing.served.context import AnswerContext
from workbench.protocol.request import ChatRequest

CUT = TIDE[: TIDE.index("est")]
CUT_CALL = [("tide", '{"port": "Br')]
SCHEMA = {"type": "object", "required": ["port"]}
JSON_OBJECT = {"type": "json_object"}
JSON_SCHEMA = {"type": "json_schema", "json_schema": {"name": "a", "schema": SCHEMA}}


def traced(raw, served, fields=None, **known):
    """The parse as a trace makes it, which knows the request and some facts of the server."""
    request = ChatRequest(messages=[user("When?")], tools=TOOLS, **fields or {})
    context = AnswerContext(request, format=load_format("hermes"), **known)
    if raw is None:
        return parse_answer(as_served(served), 0, context)
    return parse_against([Chunk(raw, None)], as_served(served), 0, context)


def only_fault(parse):
    (finding,) = [finding for finding in parse.findings if finding.severity != "info"]
    return finding


@pytest.mark.parametrize("has_raw", [True, False])
@pytest.mark.parametrize(
    ("raw", "parts"),
    [
        (CUT, {"calls": CUT_CALL}),
        (CUT, {"content": CUT}),
        ('<tool_call>\n{"name', {}),
        ("High tide is at", {"content": "High tide is at"}),
    ],
)
@pytest.mark.parametrize(
    ("max_tokens", "context_length", "advice", "blame"),
    [
        (2000, 21, ["--ctx-size"], None),
        (None, 21, ["--ctx-size"], None),
        (40, 4096, ["--n-predict"], "server"),
        (None, 4096, ["--n-predict"], None),
        (40, None, ["--ctx-size", "--n-predict"], None),
    ],
)
def test_a_limit_that_is_not_the_requests(
    has_raw, raw, parts, max_tokens, context_length, advice, blame
):
    served = answer(**parts, reason="length", tokens=12)
    fields = {"max_tokens": max_tokens}
    finding = only_fault(
        traced(raw if has_raw else None, served, fields, context_length=context_length)
    )
    assert [flag for flag in ("--ctx-size", "--n-predict") if flag in finding.message] == advice
    assert "Raise max_tokens" not in finding.message
    assert finding.blame in (blame, None)


def test_the_requests_own_limit_is_named_and_cuts_prose_without_a_finding():
    served = answer(calls=CUT_CALL, reason="length", tokens=12)
    finding = only_fault(traced(CUT, served, {"max_tokens": 12}, context_length=21))
    assert finding.message.endswith("Raise max_tokens.")
    served = answer("At", reason="length", tokens=12)
    assert traced("At", served, {"max_tokens": 12}).findings == []


def test_what_our_parser_adds_to_a_cut_call_is_not_lost():
    raw = TIDE[: TIDE.index(BREST) - 1]
    assert traced(raw, answer(calls=[("tide", "{")], reason="length")).served.changes == []


@pytest.mark.parametrize("parts", [{"calls": CUT_CALL}, {"content": CUT}])
@pytest.mark.parametrize(
    ("raw", "stop", "last_token", "blame", "words"),
    [
        (TIDE, ["est"], None, "client", "stop string 'est' ended it"),
        (CUT, ["est"], None, None, "without stop"),
        (None, ["est"], None, None, "without stop"),
        (CUT, None, None, None, "--reverse-prompt"),
        (CUT + 'est"}', None, 'Brest"}', "server", "--reverse-prompt"),
        (CUT + "<|im_end|>", None, "<|im_end|>", "model", "tool_choice"),
    ],
)
def test_who_stopped_the_output_inside_a_call(parts, raw, stop, last_token, blame, words):
    finding = only_fault(traced(raw, answer(**parts), {"stop": stop}, last_token=last_token))
    assert (finding.blame, words in finding.message) == (blame, True)


def test_an_unstreamed_answer_is_not_told_to_try_without_streaming():
    call = {"id": "a", "function": {"name": "tide", "arguments": CUT_CALL[0][1]}}
    whole = body({"tool_calls": [call]}, "tool_calls")
    assert "streaming" not in only_fault(traced(None, whole)).message
    assert "streaming" in only_fault(traced(None, answer(calls=CUT_CALL))).message


@pytest.mark.parametrize("content", ["At six.", "At six"])
def test_a_stop_at_an_ordinary_token_is_no_leak(content):
    finding = only_fault(traced("At six.", answer(content), last_token=".", stop_tokens=["."]))
    assert (finding.code, finding.blame) == ("early-stop", "server")
    assert "stopped at '.'" in finding.message


@pytest.mark.parametrize(
    ("wanted", "content", "expected"),
    [
        (JSON_OBJECT, "Brest.", [("ignored-field", "error")]),
        (JSON_OBJECT, "[1]", [("ignored-field", "error")]),
        (JSON_SCHEMA, f"```json\n{BREST}\n```", [("ignored-field", "error")]),
        (JSON_SCHEMA, "{}", [("ignored-field", "warning")]),
        (JSON_SCHEMA, BREST, []),
        ({"type": "text"}, "Brest.", []),
    ],
)
def test_an_answer_is_held_to_its_response_format(wanted, content, expected):
    for raw in (content, None):
        findings = traced(raw, answer(content), {"response_format": wanted}).findings
        assert [(finding.code, finding.severity) for finding in findings] == expected


def test_json_that_was_cut_or_lost_on_its_way_was_enforced():
    fields = {"response_format": JSON_OBJECT, "max_tokens": 3}
    assert traced(None, answer('{"a', reason="length", tokens=3), fields).findings == []
    assert only_fault(traced(BREST, answer(BREST[:-1]), fields)).code == "lost-output"


@pytest.mark.parametrize(
    ("text", "codec"),
    [("Ærø 潮汐 🌊", "latin-1"), ("voilà", "latin-1"), ("It’s 5 €", "cp1252"), ("Брно", "cp1252")],
)
def test_utf8_that_was_read_as_latin_1(text, codec):
    served = answer(text.encode().decode(codec))
    assert only_fault(wb.parse(served)).code == "garbled-text"
    finding = only_fault(wb.parse(text, "think", served=served))
    assert (finding.code, finding.blame) == ("garbled-text", "server")


@pytest.mark.parametrize("text", ["un café\xa0»", "AMANHÃ”", "Spaß“", "Ærø", "UTF-8 gives Ã©"])
def test_text_that_is_utf8_by_chance_is_not_garbled(text):
    assert wb.parse(answer(text)).findings == []


def test_an_answer_that_was_escaped_for_html():
    raw = "if a < b && c"
    finding = only_fault(wb.parse(raw, "think", served=answer(html.escape(raw))))
    assert (finding.blame, "escaped for HTML" in finding.message) == ("server", True)


def test_calls_in_another_order():
    raw = TIDE + hermes_call("tide", {"port": "Cork"})
    served = answer(calls=[("tide", '{"port": "Cork"}'), ("tide", BREST)])
    assert "another order, as call 2, call 1" in only_fault(traced(raw, served)).message


def test_what_a_cut_capture_lacks_is_listed_and_blames_nobody():
    capture = answer(calls=[("tide", BREST)])
    capture = capture[: capture.rindex("data:", 0, capture.index("Bres"))]
    parse = wb.parse(TIDE, "hermes", tools=TOOLS, served=capture)
    assert [(change.kind, change.blame) for change in parse.served.changes] == [("lost", None)]
    assert only_fault(parse).code == "broken-stream"


def test_a_closing_tag_of_html_is_no_stop_token():
    parse = wb.parse("<s>old</s>", "hermes", served=answer("<s>old</s>"))
    assert (parse.message.content, parse.served.changes) == ("<s>old</s>", [])


@pytest.mark.parametrize(("content", "severity"), [("", "error"), ("At", "warning")])
def test_a_content_filter_is_named(content, severity):
    served = json.dumps(body({"content": content}, "content_filter"))
    for parse in (wb.parse(served), wb.parse("At six.", "think", served=served)):
        finding = only_fault(parse)
        assert (finding.severity, "content_filter" in finding.message) == (severity, True)


def test_a_call_whose_opener_the_wrong_parser_took_keeps_its_format():
    served = under_curl(answer(TIDE.removeprefix("<tool_call>\n")))
    message = only_fault(wb.parse(TIDE, "hermes", served=served)).message
    assert ("llama3_json" in message, "is the wrong one" in message) == (False, True)
